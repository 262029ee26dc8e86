"""Training against several kinds of attacker at once."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from robustbench_rl.plugin import BuildContext, DefensePlugin, PresetConfig, Task, Trainer, hookimpl
from robustbench_rl_plugins.defenses.ramp_config import RampConfig

KINDS = ("clean", "noise", "offsets", "director", "greedy")


def _share(default: float, description: str) -> Any:
    return Field(default=default, ge=0, le=1_000, description=f"the weight of environments with {description}")


class LeagueConfig(RampConfig):
    eps: float = Field(default=0.05, ge=0, le=1e6, description="the attackers' final ℓ∞ radius at each step")
    units: Literal["raw", "policy-std"] = Field(
        default="raw", description="raw, or policy-std: multiples of the policy's own std of each dimension"
    )
    ramp: float = Field(default=0.33, ge=0, le=1, description="the share of training over which the radius rises")
    memory: Literal["none", "averages", "lstm"] = Field(default="averages", description="what the policy remembers")
    clean: float = _share(2, "no attack")
    noise: float = _share(4, "Gaussian noise, of twice the radius")
    offsets: float = _share(38, "an evolved error whose signs follow the state")
    director: float = _share(12, "a learned direction in which to push the action")
    greedy: float = _share(8, "one sign step away from the clean action")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """The papers' radii, which the other coaches take from the task, do not apply."""
        return PresetConfig.defaults(task, given)

    @model_validator(mode="after")
    def _has_members(self) -> Self:
        if not any(getattr(self, kind) for kind in KINDS):
            raise ValueError(f"one of {', '.join(KINDS)} must be above zero")
        return self


def agent_defaults(context: BuildContext[LeagueConfig]) -> dict[str, Any]:
    longer = {"steps": 800, "gather": 128, "epochs": 5} if context.config.preset == "compact" else {}
    falls = {} if context.task.family == "halfcheetah" else {"gamma": 0.995}  # a fall is prepared long before
    return {"memory": context.config.memory, **longer, **falls}


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="league",
            summary="PPO with a memory, trained against several kinds of attacker at once",
            config=LeagueConfig,
            needs=lambda config: config.needs("vector-observations", "policy-gradient"),
            agent_trainer=Trainer(coach=f"{__name__}.method:League"),
            agent_defaults=agent_defaults,
            usual_agent="ppo",
        )
    ]
