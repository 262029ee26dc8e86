"""A Kalman filter on a learned model of the task."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, BuildContext, DefensePlugin, Task, TrainConfig, Trainer, hookimpl

# By the most dimensions that a frame has: the network's width, and its updates.
SIZES = {6: (32, 3_000), 12: (128, 16_000)}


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

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = super().defaults(task, given) | {"data": "dataset" if task.dataset else "play"}
        for most, (hidden, steps) in SIZES.items():
            if task.observation_space.shape[0] <= most:
                return own | {"hidden": hidden, "steps": steps}
        return own


def _needs(config: KalmanConfig) -> list[str]:
    return ["vector-observations", "dataset"]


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
            summary="Weighs each reading against what a learned model of the task predicts (Kalman 1960)",
            config=KalmanConfig,
            needs=_needs,
            factory=f"{__name__}.method:Kalman",
            trainer=Trainer(learner=f"{__name__}.training:KalmanLearner", seconds=_seconds),
            usual_agent="cql",
        )
    ]
