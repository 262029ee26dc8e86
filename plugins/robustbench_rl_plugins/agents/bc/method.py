"""Behaviour cloning (Pomerleau 1988): the actor minimises (π(s) − a)². It has no critic."""

from functools import partial

from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.kit import TrainContext, Transitions
from robustbench_rl_plugins.agents.actor_critic import Deterministic
from robustbench_rl_plugins.agents.bc import BcConfig
from robustbench_rl_plugins.agents.offline import OfflineLearner

build = partial(Deterministic, critics=False)


class BcLearner(OfflineLearner):
    model: Deterministic

    def __init__(self, context: TrainContext[BcConfig]) -> None:
        super().__init__(context, build(context))
        self.optimizer = self.adam(self.model.actor.parameters())

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        loss = F.mse_loss(self.model.actor(batch.observation), batch.action)
        self.optimizer.descend(loss)
        return {"actor": loss}
