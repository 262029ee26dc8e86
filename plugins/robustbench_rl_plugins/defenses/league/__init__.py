"""Training against several kinds of attacker at once."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from robustbench_rl.plugin import BuildContext, DefensePlugin, PresetConfig, Task, Trainer, hookimpl
from robustbench_rl_plugins.defenses.ramp_config import RampConfig

KINDS = ("clean", "noise", "offsets", "pushes", "director", "greedy")
ROUND_SHARE = 0.25  # of the first training's updates
TRAINING = {"steps": 1_600, "envs": 256, "gather": 64, "epochs": 3, "batch": 1_024, "hold": 0.5}
FORESIGHT = {"gamma": 0.995}  # a fall is prepared long before
CAUTION = {**FORESIGHT, "end_penalty": 1_500}  # only where an early end is known to be a fall, and not a success
BY_FAMILY: dict[str | None, dict[str, float]] = {
    "hopper": CAUTION,
    "walker2d": {**CAUTION, "steps": 1_200},
    "halfcheetah": {"steps": 600},
}
OWN_BY_FAMILY: dict[str | None, dict[str, float]] = {
    "walker2d": {"margin": 2.3, "rounds": 4, "pushes": 26, "offsets": 26, "director": 10, "greedy": 4, "hold": 4},
    "halfcheetah": {"margin": 2.3, "noise": 16},
}
LEAST_SCALE = 7  # in radii, so that an error in a sensor which varies little is not magnified


def _share(default: float, description: str) -> Any:
    return Field(default=default, ge=0, le=1_000, description=f"the weight of environments with {description}")


class LeagueConfig(RampConfig):
    eps: float = Field(default=0.05, ge=0, le=1e6, description="the ℓ∞ radius at each step that it should withstand")
    margin: float = Field(default=1.8, gt=0, le=100, description="its attackers' final radius, as a multiple of eps")
    units: Literal["raw", "policy-std"] = Field(
        default="raw", description="raw, or policy-std: multiples of the policy's own std of each dimension"
    )
    ramp: float = Field(default=0.33, ge=0, le=1, description="the share of training over which the radius rises")
    memory: Literal["none", "averages", "lstm"] = Field(default="averages", description="what the policy remembers")
    clean: float = _share(2, "no attack")
    noise: float = _share(4, "Gaussian noise, of twice the radius")
    offsets: float = _share(38, "an evolved error that follows the state")
    pushes: float = _share(0, "an evolved direction in which to push the action")
    director: float = _share(12, "a learned direction in which to push the action")
    greedy: float = _share(8, "one sign step away from the clean action")
    hold: int = Field(default=1, ge=1, le=1_000, description="steps for which the director keeps its exploring noise")
    rounds: int = Field(default=2, ge=0, le=20, description="the most times that auto attacks it, and it trains on")
    effort: Literal["low", "standard", "high"] = Field(default="standard", description="that of auto in those rounds")
    keep: float = Field(default=0.85, ge=0, le=1, description="an attack joins if it leaves less than this share")
    rivals: float = _share(24, "an attack that joined in a round")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """The papers' radii, which the other coaches take from the task, do not apply."""
        return PresetConfig.defaults(task, given) | OWN_BY_FAMILY.get(task.family, {})

    def after(self, rounds: int) -> str:
        """This defense's spec, with another number of rounds."""
        keys = self.model_dump(exclude={"preset", "seed"}) | {"rounds": rounds}
        if not rounds:
            keys = {name: value for name, value in keys.items() if name not in ("effort", "keep", "rivals")}
        return "league:" + ",".join(f"{name}={value}" for name, value in keys.items())

    @property
    def search(self) -> str:
        """The spec of the attack that looks for weaknesses before each round."""
        return f"auto:eps={self.eps},units={self.units},norm=linf,per=step,effort={self.effort}"

    @model_validator(mode="after")
    def _has_members(self) -> Self:
        if not any(getattr(self, kind) for kind in KINDS):
            raise ValueError(f"one of {', '.join(KINDS)} must be above zero")
        return self


def agent_defaults(context: BuildContext[LeagueConfig]) -> dict[str, Any]:
    config = context.config
    scale = round(LEAST_SCALE * config.margin * config.eps * (config.units == "raw"), 12)
    return {**TRAINING, **BY_FAMILY.get(context.task.family, FORESIGHT), "memory": config.memory, "least_scale": scale}


def teachers(context: BuildContext[LeagueConfig]) -> list[dict[str, str]]:
    """The agent of each earlier round, and the search against it. The rounds stop early once no attack hurts."""
    config = context.config
    return [{"defense": config.after(done), "attack": config.search} for done in range(config.rounds)]


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="league",
            summary="PPO with a memory, trained against several kinds of attacker at once",
            config=LeagueConfig,
            needs=lambda config: config.needs("vector-observations", "policy-gradient"),
            agent_trainer=Trainer(
                coach=f"{__name__}.method:League",
                share=lambda c: ROUND_SHARE if c.config.rounds else 1,
                teachers=teachers,
            ),
            agent_defaults=agent_defaults,
            usual_agent="ppo",
        )
    ]
