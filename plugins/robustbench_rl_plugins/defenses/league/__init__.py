"""Training against several kinds of attacker at once, from any agent, in the simulator or in a model of the data."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from robustbench_rl.plugin import TEST_TIME, BuildContext, DefensePlugin, PresetConfig, Task, Trainer, hookimpl
from robustbench_rl_plugins.defenses.ramp_config import RampConfig

KINDS = ("clean", "noise", "offsets", "pushes", "director", "forger")
TRAINING = {"envs": 512, "gather": 24, "epochs": 3, "batch": 1_024, "hold": 0.5, "gamma": 0.995}
FALLS = {"hopper": 1_500, "walker2d": 1_500}  # the end_penalty, where an early end is known to be a fall
HOPPER_STEPS = 4_500  # in its simulator. After fewer, a search finds falls that the league has not yet met
LEAST_SCALE = 12  # as a multiple of eps, so that an error in a sensor which varies little is not magnified


def _share(default: float, description: str) -> Any:
    return Field(default=default, ge=0, le=1_000, description=f"the weight of environments with {description}")


class LeagueConfig(RampConfig):
    eps: float = Field(default=0.05, ge=0, le=1e6, description="the ℓ∞ radius at each step that it should withstand")
    margin: float = Field(default=2.5, gt=0, le=100, description="its attackers' largest radius, as a multiple of eps")
    units: Literal["raw", "policy-std"] = Field(
        default="raw", description="raw, or policy-std: multiples of the policy's own std of each dimension"
    )
    ramp: float = Field(default=0.33, ge=0, le=1, description="the share of training over which that limit rises")
    world: Literal["simulator", "model"] = Field(
        default="simulator",
        description="where it trains. For an agent that learns from a dataset, the default is model",
    )
    caution: float = Field(
        default=1.5, ge=0, le=1e6, description="the cost of the models' disagreement, in reward stds"
    )
    steps: int = Field(default=1_500, ge=1, le=10**9, description="PPO's iterations, each of 12,288 steps")
    end_penalty: float = Field(default=0.0, ge=0, le=1e9, description="what a fall costs in training")
    memory: Literal["none", "averages", "lstm"] = Field(default="averages", description="what the policy remembers")
    dither: Annotated[float, TEST_TIME] = Field(
        default=1.0, ge=0, le=10, description="the share of its exploring noise that the policy keeps when it is used"
    )
    clean: float = _share(1, "no attack")
    noise: float = _share(1, "Gaussian noise")
    offsets: float = _share(2, "an evolved error that follows the state")
    pushes: float = _share(7, "an evolved direction in which to push the action")
    director: float = _share(2.5, "a learned direction in which to push the action")
    forger: float = _share(2.5, "a learned error")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        """The papers' radii, which the other coaches take from the task, do not apply."""
        longer = {"steps": HOPPER_STEPS} if task.family == "hopper" and given.get("world") != "model" else {}
        return PresetConfig.defaults(task, given) | {"end_penalty": FALLS.get(task.family or "", 0.0)} | longer

    @model_validator(mode="after")
    def _has_members(self) -> Self:
        if not any(getattr(self, kind) for kind in KINDS):
            raise ValueError(f"one of {', '.join(KINDS)} must be above zero")
        return self


def agent_defaults(context: BuildContext[LeagueConfig]) -> dict[str, Any]:
    config = context.config
    scale = round(LEAST_SCALE * config.eps * (config.units == "raw"), 12)
    return {**TRAINING, **config.model_dump(include={"steps", "memory", "end_penalty"}), "least_scale": scale}


def models(context: BuildContext[LeagueConfig]) -> list[str]:
    """The specs of the filters whose models make the world."""
    seed = context.agent_config.seed
    return [f"kalman:seed={each}" for each in (seed, seed ^ 1)] if context.config.world == "model" else []


def plain_agent(context: BuildContext[LeagueConfig]) -> str | None:
    """The undefended agent to copy, where the agent is `ppo`. From scratch, the league often settles on a poor gait."""
    if context.replaces or context.config.world == "model":
        return None
    return f"ppo:seed={context.agent_config.seed},steps={max(1, context.agent_config.steps // 3)}"


def teachers(context: BuildContext[LeagueConfig]) -> list[dict[str, str]]:
    return [{"agent": plain}] if (plain := plain_agent(context)) else [{"filter": spec} for spec in models(context)]


def seconds(context: BuildContext[LeagueConfig]) -> float:
    agent = context.agent_config
    simulator = 2e-6 if context.task.make_practice_envs else 1e-4
    world = 8e-6 if context.config.world == "model" else simulator
    learning = 5e-6 * agent.epochs * (agent.hidden / 64) ** 2 * (4 if agent.memory == "lstm" else 1)
    return agent.steps * agent.gather * (1e-3 + agent.envs * (world + learning))


def checks(context: BuildContext[LeagueConfig]) -> list[str]:
    config = context.config
    return [f"gaussian:eps={2 * config.eps},units={config.units}", f"pgd:eps={config.eps},units={config.units}"]


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="league",
            title="League",
            summary="Trains any agent against several kinds of attacker at once",
            revision=2,
            config=LeagueConfig,
            needs=lambda config: config.needs(
                "vector-observations", "policy-gradient", *["dataset"] * (config.world == "model")
            ),
            agent_trainer=Trainer(
                coach=f"{__name__}.method:League",
                teachers=teachers,
                seconds=seconds,
                checks=checks,
            ),
            agent_factory=f"{__name__}.method:policy",
            agent_defaults=agent_defaults,
            pupil="ppo",
            defaults_beside=lambda needs, _: {"world": "model"} if "dataset" in needs else {},
            usual_agent="ppo",
        )
    ]
