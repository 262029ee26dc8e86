"""The diffusion model-based predictor."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from robustbench_rl.plugin import (
    TEST_TIME,
    Before,
    BuildContext,
    DefensePlugin,
    Task,
    Threat,
    TrainConfig,
    Trainer,
    hookimpl,
)

# The paper's Table 4, by task family: the embedding width ζ, and the loss's length M.
TABLE_4 = {
    "hopper": (64, 6),
    "halfcheetah": (64, 2),
    "walker2d": (64, 4),
    "pen": (128, 6),
    "hammer": (128, 6),
    "door": (128, 6),
    "relocate": (128, 4),
    "kitchen": (256, 4),
}
# For k=auto: the largest noise for each start of the chain but the last.
JUDGED_SIZES, JUDGED_STARTS = (0.015, 0.045), (0, 3, 4)
# The agents of hopper-medium-replay fall under the slightest bias, and its data has every gait that they have.
HOPPER_REPLAY = {"shift": 0.04, "final_lr": 0.02, "first_estimate": "prior"}
JUDGING_ELSEWHERE = {"highest_k": 3, "trust_smooth": True}
INFILLING_KEYS = ("infill", "infill_steps", "resamples", "infill_from")


def is_hopper_replay(task: Task) -> bool:
    return (task.family, task.defaults.get("grade")) == ("hopper", "medium-replay")


class DmbpConfig(TrainConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        "steps": 300_000,
        "validations": 30,
        "batch": 64,
        "blocks": 2,
        "hidden": 512,
        "activation": "mish",
        "lr": 3e-4,
        "final_lr": 1.0,
        "average": 0.995,
        "standardize": False,
        "linear": False,
        "start_prior": False,
        "samples": 50,
        "infiller": 100,
        "infill_steps": 100,
        "infill_from": "noise",
    }
    full: ClassVar[Mapping[str, Any]] = {"steps": 12_000, "validations": 12, "hidden": 128, "direct": 160}

    steps: int = Field(default=4_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=4, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    validation_episodes: int = Field(default=64, ge=1, le=10_000, description="stretches of data tracked")
    k: Annotated[Annotated[int, Field(ge=1)] | Literal["auto", "table"], TEST_TIME] = Field(
        default="auto",
        description="the step at which the chain starts; auto judges it from the observations, and table reads it off "
        "the attack (--protocol paper)",
    )
    highest_k: Annotated[int, TEST_TIME, Before(4)] = Field(
        default=4, ge=1, le=max(JUDGED_STARTS), description="the highest step at which k=auto starts the chain"
    )
    trust_smooth: Annotated[bool, TEST_TIME, Before(False)] = Field(
        default=False, description="k=auto passes observations on while any dimension is too smooth to hold noise"
    )
    samples: Annotated[int, TEST_TIME] = Field(
        default=0, ge=0, le=1_000, description="random chains averaged; 0 follows the posterior mean"
    )
    first_estimate: Annotated[Literal["chain", "prior"], TEST_TIME, Before("chain")] = Field(
        default="chain", description="whether the chain runs at an episode's first step, or start_prior acts alone"
    )
    infill: Annotated[Literal["chain", "direct"], TEST_TIME] = Field(
        default="chain", description="what fills in hidden dimensions: the paper's chain, or the direct network"
    )
    infill_steps: Annotated[int, TEST_TIME] = Field(
        default=10, ge=1, le=100, description="steps of the schedule that infilling visits, evenly spaced"
    )
    resamples: Annotated[int, TEST_TIME] = Field(default=2, ge=1, le=100, description="U: passes at each of them")
    infill_from: Annotated[Literal["last", "noise"], TEST_TIME] = Field(
        default="last", description="where infilling starts: the last estimate, or pure noise as in the paper"
    )
    infiller: int = Field(
        default=0, ge=0, le=100, description="noise levels of a second network for infilling; 0 shares the denoiser"
    )
    direct: Annotated[int, Before(0)] = Field(
        default=0, ge=0, le=4096, description="units in each layer of the direct network; 0 has none"
    )
    network: Literal["unet", "mlp"] = Field(default="unet", description="mlp feeds the raw inputs to the head alone")
    width: int = Field(default=64, ge=4, le=512, multiple_of=4, description="the embedding width ζ")
    unet: int = Field(default=8, ge=4, le=512, multiple_of=4, description="the U-net's base width; the paper's is ζ")
    blocks: int = Field(default=1, ge=1, le=8, description="residual blocks in each level of the U-net")
    hidden: int = Field(default=192, ge=1, le=4096, description="units in each of the head's three layers")
    activation: Literal["silu", "mish"] = Field(default="silu", description="mish is far slower on a CPU")
    history: int = Field(default=4, ge=1, le=32, description="N: past estimates that the network sees")
    unroll: int = Field(default=6, ge=1, le=32, description="M: steps in the non-Markovian loss")
    diffusion_steps: int = Field(default=10, ge=1, le=100, description="K: noise levels trained on")
    feedback: Literal["released", "eq7"] = Field(
        default="released", description="what training feeds back: as the authors' code does, or as Eq. 7 says"
    )
    shift: Annotated[float, Before(0.0)] = Field(
        default=0.0, ge=0, le=1e6, description="std of an offset to all of a training window's states, not its actions"
    )
    batch: int = Field(default=128, ge=2, le=65_536, description="windows per update")
    lr: float = Field(default=2e-3, gt=0, description="Adam's learning rate")
    final_lr: float = Field(default=0.1, ge=0, le=1, description="the share of lr that is left, falling linearly")
    average: float = Field(default=0.98, ge=0, lt=1, description="decay of the weights' average, every 5 updates")
    standardize: bool = Field(default=True, description="standardise the network's inputs")
    linear: bool = Field(default=True, description="the network corrects a least-squares prediction of the noise")
    start_prior: bool = Field(default=True, description="the first history leans on how the dataset's episodes start")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        width, unroll = TABLE_4.get(task.family or "", (64, 6))
        own = super().defaults(task, given) | {"width": width, "unroll": unroll}
        paper, levels = given.get("preset") == "paper", given.get("diffusion_steps", 10)
        if paper:
            own["unet"] = given.get("width", width)
        elif is_hopper_replay(task):
            own |= HOPPER_REPLAY
        if paper or given.get("linear") is False or levels < max(JUDGED_STARTS):  # k=auto cannot work
            own["k"] = min(4 if paper else 3, levels)
        elif given.get("k", "auto") == "auto" and not is_hopper_replay(task):
            own |= JUDGING_ELSEWHERE
        return own

    @classmethod
    def prefers_full(cls, task: Task) -> bool:
        return is_hopper_replay(task)

    def unused(self, threat: Threat) -> Collection[str]:
        return () if threat.perturbation.masks else INFILLING_KEYS

    @model_validator(mode="after")
    def _trained_on_k(self) -> Self:
        highest = {"auto": self.highest_k, "table": 5}[self.k] if isinstance(self.k, str) else self.k
        if highest > self.diffusion_steps:
            raise ValueError(f"k={self.k} is past the {self.diffusion_steps} diffusion steps that are trained")
        if self.k == "auto" and not self.linear:
            raise ValueError("k=auto judges the noise by the least-squares prediction, so it needs linear=true")
        if self.infill == "direct" and not self.direct:
            raise ValueError("infill=direct needs the direct network, which preset=full or direct=160 trains")
        return self


def _needs(config: DmbpConfig) -> list[str]:
    return ["dataset", "vector-observations", *(["paper-protocol"] if config.k == "table" else [])]


def _seconds(context: BuildContext[DmbpConfig]) -> float:
    config = context.config
    denoiser = config.unroll * (0.006 + 0.25 * (config.unet / 64) ** 2 * config.batch / 64)
    return config.steps * ((2 if config.infiller else 1) * denoiser + 0.015 * (config.direct / 160) ** 2)


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="dmbp",
            title="DMBP",
            citation="Yang and Xu. DMBP: Diffusion Model-Based Predictor for Robust Offline Reinforcement Learning "
            "against State Observation Perturbations. ICLR 2024.",
            summary="A diffusion model that denoises or infills each state from the last few (Yang and Xu 2024)",
            config=DmbpConfig,
            needs=_needs,
            factory=f"{__name__}.method:Dmbp",
            trainer=Trainer(learner=f"{__name__}.training:DmbpLearner", seconds=_seconds),
            usual_agent="cql",
        )
    ]
