"""The bundled attacks: their keys and threat models. The modules beside this one carry them out."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from robustbench_rl.plugin import PLAIN_ACTIONS, AttackPlugin, Config, SensorConfig, Task, Threat, hookimpl
from robustbench_rl_plugins.attacks.faults import FAULTS, NOISE
from robustbench_rl_plugins.attacks.units import Units


class SizedConfig(Config):
    eps: float = Field(ge=0, le=1e6, description="the size: a std for gaussian, and otherwise a radius")
    units: Units = "raw"


class NormedConfig(SizedConfig):
    norm: Literal["linf", "l2"] = Field(default="linf", description="linf or l2; the task sets the default")
    per: Literal["step", "episode"] = Field(
        default="step", description="step or, with l2, episode; the task sets the default"
    )

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        norm = given.get("norm", "l2" if given.get("per") == "episode" else task.defaults.get("norm", "linf"))
        return {"norm": norm, "per": task.defaults.get("per", "step") if norm == "l2" else "step"}

    @model_validator(mode="after")
    def _episode_budgets_are_l2(self) -> Self:
        if self.per == "episode" and self.norm != "l2":
            raise ValueError("per=episode works only with norm=l2")
        return self

    def perturbed_shape(self, task: Task) -> tuple[int, ...]:
        """Of what the attack perturbs in one episode."""
        return task.observation_space.shape


class OnConfig(NormedConfig):
    """For an attack that can perturb continuous actions as well."""

    on: Literal["observations", "actions"] = Field(default="observations", description="observations or actions")

    def perturbed_shape(self, task: Task) -> tuple[int, ...]:
        return (task.action_size,) if self.on == "actions" else super().perturbed_shape(task)


class SearchConfig(SizedConfig):
    candidates: int = Field(default=20, ge=1, le=10_000, description="uniform points tried at each step")


class MinQConfig(SearchConfig):
    state: Literal["perturbed", "true"] = Field(
        default="perturbed", description="where Q is read: the perturbed state, as DMBP does, or the true, as RORL does"
    )


class MaskConfig(SensorConfig):
    dims: int = Field(ge=0, le=1_000_000, description="dimensions that read zero, drawn once for each episode")


class GradientConfig(NormedConfig):
    steps: int = Field(default=10, ge=1, le=10_000, description="gradient steps for each observation")
    objective: Literal["action", "q"] = Field(
        default="action", description="move the action away from the clean one, or lower its Q at the true state"
    )
    samples: int = Field(default=8, ge=1, le=1_000, description="draws averaged, if the victim is random")
    threshold: float = Field(
        default=0.5,
        ge=0,
        description="discrete actions, per episode: attack only where the Q gap is this many times its mean so far",
    )
    lean: int = Field(
        default=0,
        ge=0,
        description="discrete actions, per episode: in place of flips, a steady bias over this many steps",
    )
    stride: Literal["adaptive", "fixed"] = Field(
        default="adaptive",
        description="discrete actions, per episode: steps sized to reach the flip, or CAMP's many small ones",
    )
    prune: float = Field(
        default=0.0,
        ge=0,
        description="discrete actions, per episode: skip a flip that would cost this many times the budget left, if "
        "the victim were linear; 0 tries every one",
    )
    unmask: bool = Field(default=False, description="estimate gradients where the victim hides or distorts its own")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        chosen = {key: task.defaults[key] for key in ("threshold", "prune") if key in task.defaults}
        return super().defaults(task, given) | chosen


class ApgdConfig(GradientConfig):
    steps: int = Field(default=20, ge=1, le=10_000, description="gradient steps for each observation")


def _bounded(config: SizedConfig, *, adaptive: bool) -> Threat:
    norm, per = (config.norm, config.per) if isinstance(config, NormedConfig) else ("linf", "step")
    on = config.on if isinstance(config, OnConfig) else "observations"
    return Threat(kind="bounded", on=on, eps=config.eps, units=config.units, norm=norm, per=per, adaptive=adaptive)


def adaptive_threat(config: SizedConfig) -> Threat:
    return _bounded(config, adaptive=True)


def _gradient_needs(config: GradientConfig) -> list[str]:
    return ["critic", PLAIN_ACTIONS] if config.objective == "q" else []


@hookimpl
def register_attacks() -> list[AttackPlugin]:
    return [
        AttackPlugin(
            name="none",
            summary="The true observations",
            threat=lambda config: Threat(kind="none"),
            takes_sensors=False,
            factory=f"{__name__}.noise:Clean",
        ),
        AttackPlugin(
            name="gaussian",
            summary="Independent Gaussian noise of std eps",
            config=SizedConfig,
            threat=lambda config: Threat(kind="gaussian", eps=config.eps, units=config.units),
            sizes=[NOISE],
            factory=f"{__name__}.noise:Gaussian",
        ),
        AttackPlugin(
            name="uniform",
            summary="Uniform noise within eps",
            config=OnConfig,
            threat=lambda config: _bounded(config, adaptive=False),
            factory=f"{__name__}.noise:Uniform",
        ),
        AttackPlugin(
            name="mad",
            summary="Of random candidates, the one that changes the action most",
            config=SearchConfig,
            threat=adaptive_threat,
            factory=f"{__name__}.search:Mad",
        ),
        AttackPlugin(
            name="minq",
            summary="Of random candidates, the one with the lowest Q",
            config=MinQConfig,
            needs=["critic"],
            threat=adaptive_threat,
            factory=f"{__name__}.search:MinQ",
        ),
        AttackPlugin(
            name="mask",
            summary="Some dimensions read zero for a whole episode, and the victim is told which",
            config=MaskConfig,
            needs=["vector-observations"],
            threat=lambda config: Threat(kind="mask", dims=config.dims),
            factory=f"{__name__}.mask:Mask",
        ),
        AttackPlugin(
            name="pgd",
            summary="Projected gradient steps through the defense and the policy",
            config=GradientConfig,
            needs=_gradient_needs,
            threat=adaptive_threat,
            factory=f"{__name__}.gradient:Pgd",
        ),
        AttackPlugin(
            name="apgd",
            citation="Croce and Hein. Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse "
            "Parameter-free Attacks. ICML 2020.",
            summary="AutoPGD: the same with momentum and a step that adapts (Croce and Hein 2020)",
            config=ApgdConfig,
            needs=_gradient_needs,
            threat=adaptive_threat,
            factory=f"{__name__}.gradient:Apgd",
        ),
        *FAULTS,
    ]
