"""What every offline learner does around its losses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from robustbench_rl.kit import Adam, Graphed, Learner, ReplayBuffer, TrainContext, Transitions
from robustbench_rl_plugins.agents.actor_critic import Continuous


class OfflineLearner(Learner):
    """A subclass gives `learn`, whose batches have standardised observations and actions in [−1, 1]."""

    def __init__(self, context: TrainContext[Any], model: Continuous) -> None:
        self.config = config = context.config
        if config.standardize:
            model.standardize.fit(context.dataset.observations.tile(context.task.frames))
        self.model = model.to(context.device)
        buffer = ReplayBuffer.from_episodes(context.task, context.dataset.episodes, context.device)
        raw = buffer.transitions(getattr(config, "gamma", 0.0), getattr(config, "n_step", 1))
        self.data = replace(
            raw,
            observation=model.standardize(raw.observation),
            next_observation=model.standardize(raw.next_observation),
            action=model.range.to_unit(raw.action),
        )
        self._optimizers: list[Adam] = []
        self._learn = Graphed(lambda phase: self.learn(self.data.sample(config.batch), phase), context.device)

    def adam(self, parameters: Iterable[Tensor], lr: float | None = None) -> Adam:
        """An optimizer whose rate falls as `final_lr` says."""
        self._optimizers.append(Adam(parameters, lr or self.config.lr, final_share=self.config.final_lr))
        return self._optimizers[-1]

    def update(self, step: int) -> Mapping[str, Tensor]:
        for optimizer in self._optimizers:
            optimizer.decay(step / self.config.steps)
        return self._learn(self.prepare(step))

    def prepare(self, step: int) -> bool:
        """Whatever depends on the step's number, which a CUDA graph cannot see. `learn` gets the result."""
        return True

    def learn(self, batch: Transitions, periodic: bool) -> dict[str, Tensor]:
        raise NotImplementedError


def critic_loss(values: Tensor, batch: Transitions, following: Tensor) -> Tensor:
    """Σᵢ mean(Qᵢ(s, a) − y)², where y = r + γ(1 − d)·B and `following` is B."""
    return (values - (batch.reward + batch.discount * following.detach())).square().mean(1).sum()
