"""A Kalman filter on a learned model of the task."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, BuildContext, DefensePlugin, Task, TrainConfig, Trainer, hookimpl
from robustbench_rl_plugins.agents.dqn import DqnConfig
from robustbench_rl_plugins.agents.ppo import PpoAgentConfig
from robustbench_rl_plugins.defenses.smoothing import TRACKING

# By the most dimensions that a frame has: the network's width, and its updates.
SIZES = {6: (32, 3_000), 12: (128, 16_000)}
# A certificate turns on a few falls in a thousand episodes. Validation cannot count those, so the last update is kept.
ON_CARTPOLE: dict[type, dict[str, Any]] = {
    PpoAgentConfig: {"steps": 150, "envs": 256, "batch": 1_024, "gamma": 0.985, "end_penalty": 50.0},
    DqnConfig: {
        "steps": 15_000,
        "envs": 256,
        "batch": 512,
        "buffer": 1_000_000,
        "gamma": 0.98,
        "final_exploration": 0.02,
        "final_lr": 0.02,
        "dueling": True,
        "standardize": True,
    },
}


class KalmanConfig(TrainConfig):
    steps: int = Field(default=16_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=4, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    validation_episodes: int = Field(default=50, ge=1, le=10_000, description="episodes held out, up to a tenth of all")
    data: Literal["dataset", "play"] = Field(
        default="dataset", description="what the model learns from: the task's dataset, or the agent's own play"
    )
    play: int = Field(default=100_000, ge=1, le=10**7, description="steps of play, with data=play")
    hidden: int = Field(default=160, ge=1, le=2048, description="units in each of the model's three layers")
    batch: int = Field(default=512, ge=1, le=65_536, description="transitions per update")
    lr: float = Field(default=0.02, gt=0, description="the peak learning rate")
    caution: Annotated[float, TEST_TIME] = Field(
        default=2.0, gt=0, le=1e6, description="the factor on the variance that the model predicts"
    )
    delay: Annotated[int, TEST_TIME] = Field(default=3, ge=0, le=32, description="the longest delay that it looks for")
    retrain: Annotated[bool, TEST_TIME] = Field(
        default=True, description="behind smoothing, train an agent that learns online on the filter's estimates"
    )

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = super().defaults(task, given) | {"data": "dataset" if task.dataset else "play"}
        for most, (hidden, steps) in SIZES.items():
            if task.observation_space.shape[0] <= most:
                return own | {"hidden": hidden, "steps": steps}
        return own


def _needs(config: KalmanConfig) -> list[str]:
    return ["vector-observations", *["dataset"] * (config.data == "dataset")]


def _play(context: BuildContext[KalmanConfig]) -> int:
    return context.config.play if context.config.data == "play" else 0


def _agent_defaults(context: BuildContext[KalmanConfig]) -> dict[str, Any]:
    own = ON_CARTPOLE.get(type(context.agent_config))
    if not own or context.task.env_id != "CartPole-v1" or context.agent_config.preset != "compact":
        return {}
    return own | {"validations": 1}


def _seconds(context: BuildContext[KalmanConfig]) -> float:
    config = context.config
    return config.steps * (0.002 + 0.003 * (config.hidden / 128) ** 2 * config.batch / 512)


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="kalman",
            title="Kalman filter",
            citation="Kalman. A New Approach to Linear Filtering and Prediction Problems. Journal of Basic "
            "Engineering, 1960.",
            summary="Weighs each reading against a learned model's prediction (Kalman 1960)",
            config=KalmanConfig,
            needs=_needs,
            offers=[TRACKING],
            factory=f"{__name__}.method:Kalman",
            trainer=Trainer(learner=f"{__name__}.training:KalmanLearner", seconds=_seconds, play=_play),
            trains_behind=lambda config: config.retrain,
            agent_defaults=_agent_defaults,
            usual_agent="cql",
        )
    ]
