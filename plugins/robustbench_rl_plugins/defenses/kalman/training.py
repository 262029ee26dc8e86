"""Fitting the filter's model."""

from collections.abc import Mapping

from torch import Tensor

from robustbench_rl.kit import Learner, TrainContext, WorldFit
from robustbench_rl_plugins.defenses.kalman import KalmanConfig
from robustbench_rl_plugins.defenses.kalman.method import Kalman


class KalmanLearner(Learner):
    model: Kalman
    half_precision = False  # rounding would be as large as the model's error
    selection = "negative mean absolute error of one step on held-out episodes, in stds of the data's steps"

    def __init__(self, context: TrainContext[KalmanConfig]) -> None:
        self.config = config = context.config
        self.model = Kalman(context).to(context.device)
        episodes = context.dataset.episodes
        self.fit = WorldFit(
            self.model.model, episodes, context, batch=config.batch, lr=config.lr, held_out=config.validation_episodes
        )

    def update(self, step: int) -> Mapping[str, Tensor]:
        return {"likelihood": self.fit.update(step, self.config.steps)}

    def validate(self, model: Kalman) -> float:
        return -self.fit.held_out_error(model.model)
