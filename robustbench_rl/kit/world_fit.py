"""Training a `WorldModel` on episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.errors import InputError
from robustbench_rl.kit.choices import output_of
from robustbench_rl.kit.graphs import Graphed
from robustbench_rl.kit.learner import TrainContext
from robustbench_rl.kit.soap import Soap
from robustbench_rl.kit.world import STARTS, WorldModel
from robustbench_rl.plugin import Episode, Task

MIN_EPISODES = 5
MIN_STEPS_PER_INPUT = 40
MAX_HELD_OUT = 0.1  # of the episodes
MAX_MEASURED = 20_000
MEASURE_EVERY = 250
MAX_SURPRISE = 10.0  # in stds, so that a few wild errors do not set the whole covariance
ENDINGS = 32  # of each kind, in a batch
TINY = 1e-6


class _Steps(NamedTuple):
    observation: Tensor
    action: Tensor
    following: Tensor
    reward: Tensor
    terminated: Tensor

    @classmethod
    def of(cls, episodes: Sequence[Episode], task: Task, device: torch.device) -> "_Steps":
        def joined(parts: list[Any], kind: Any = np.float32) -> Tensor:
            return torch.from_numpy(np.concatenate(parts).astype(kind)).to(device)

        return cls(
            joined([each.observations[:-1] for each in episodes]),
            output_of(joined([each.actions for each in episodes], np.int64 if task.choices else np.float32), task),
            joined([each.observations[1:] for each in episodes]),
            joined([each.rewards for each in episodes]),
            joined([[False] * (len(each.rewards) - 1) + [each.terminated] for each in episodes], bool),
        )


class WorldFit:
    """It fills in the model's statistics, moves it to the context's device, and trains it with each `update`.

    The loss is the Gaussian likelihood, with each term weighted by its std (Seitzer et al. 2022), so that the steps
    which are hard to predict are not given up on.
    """

    def __init__(
        self,
        model: WorldModel,
        episodes: Sequence[Episode],
        context: TrainContext[Any],
        *,
        batch: int,
        lr: float,
        held_out: int,
    ) -> None:
        """`held_out` is the number of episodes that only measure the error. They are at most a tenth of them all."""
        task, device = context.task, context.device
        episodes = [episodes[i] for i in torch.randperm(len(episodes)) if len(episodes[i].rewards)]
        _require_enough(episodes, task)
        count = min(held_out, max(1, int(MAX_HELD_OUT * len(episodes))))
        self.model, self._batch = model.to(device), batch
        held, steps = _Steps.of(episodes[:count], task, device), _Steps.of(episodes[count:], task, device)
        self._held = _Steps(*(column[:: -(-len(column) // MAX_MEASURED)] for column in held))
        model.starts[:] = torch.tensor(np.array([episodes[i % len(episodes)].observations[0] for i in range(STARTS)]))
        _describe(model, _Steps(*map(torch.cat, zip(held, steps, strict=True))))
        self._inputs = model.inputs(steps.observation, steps.action)
        changes = (steps.following - steps.observation - model.step_mean) / model.step_std
        self._targets = torch.cat([changes, (steps.reward[:, None] - model.reward_mean) / model.reward_std], 1)
        trained = [*model.network.parameters(), *model.linear.parameters()]
        self._ends: list[Tensor] = []
        if not model.rule and (last := steps.terminated).any() and not last.all():
            self._ends = [*map(model.scaled, (steps.following[last], steps.observation[last], steps.following[~last]))]
            trained += model.ending.parameters()
        self._optimizer = Soap(trained, lr)
        self._learn = Graphed(self._descend, device)

    def update(self, step: int, steps: int) -> Tensor:
        """Update number `step` of `steps`. It returns the loss."""
        self._optimizer.prepare(step, steps)
        loss = self._learn()
        if (steps - 1 - step) % MEASURE_EVERY == 0:
            self._measure()
        return loss

    @torch.no_grad()
    def held_out_error(self, model: WorldModel) -> float:
        """Its mean absolute error of one step, in stds of the data's steps."""
        held = self._held
        error = model(held.observation, held.action).observation - held.following
        return float((error / model.step_std).abs().mean())

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state)

    def _descend(self) -> Tensor:
        rows = _some_rows(self._inputs, self._batch)
        mean, log_variance = self.model.standardized(self._inputs[rows])
        terms = (mean - self._targets[rows]).square() * (-log_variance).exp() + log_variance
        loss = (terms * (log_variance.detach() / 2).exp()).mean()
        if self._ends:  # last observations, those just before them, and any others, in equal numbers
            logits = self.model.ending(torch.cat([each[_some_rows(each, ENDINGS)] for each in self._ends]))
            loss = loss + F.softplus(torch.cat([-logits[:ENDINGS], logits[ENDINGS:]])).mean()
        self._optimizer.descend(loss)
        return loss.detach()

    @torch.no_grad()
    def _measure(self) -> None:
        model, held = self.model, self._held
        predicted = model(held.observation, held.action)
        error = held.following - predicted.observation
        model.error[:] = error.square().mean(0).sqrt()
        model.reward_error.copy_((held.reward - predicted.reward).square().mean().sqrt())
        surprise = (error * predicted.variance.rsqrt()).clamp(-MAX_SURPRISE, MAX_SURPRISE)
        model.surprise[:] = surprise.T @ surprise / len(surprise)
        if self._ends:  # the level that ends as many episodes as the data does
            last, _, others = self._ends
            logits = torch.cat([model.ending(each)[:, 0] for each in (last, others)])
            model.ending_level.copy_(logits.topk(len(last) + 1).values[-2:].mean())


def _some_rows(table: Tensor, count: int) -> Tensor:
    return torch.randint(len(table), (count,), device=table.device)


def _require_enough(episodes: Sequence[Episode], task: Task) -> None:
    steps = sum(len(each.rewards) for each in episodes)
    least = MIN_STEPS_PER_INPUT * (task.observation_space.shape[0] + task.action_size)
    if steps < least or len(episodes) < MIN_EPISODES:
        raise InputError(
            f"the data is too thin to model {task.env_id}: it has {steps:,} steps in {len(episodes):,} episodes, "
            f"and a model needs at least {least:,} steps in {MIN_EPISODES}. Give it more episodes"
        )


def _describe(model: WorldModel, steps: _Steps) -> None:
    frames, changes = torch.cat([steps.observation, steps.following]), steps.following - steps.observation
    model.low[:], model.high[:] = frames.aminmax(dim=0)
    inside = (model.low < steps.following) & (steps.following < model.high)
    model.repeats[:] = ((changes == 0) & inside).sum(0) / inside.sum(0).clamp_min(1) + ~inside.any(0)
    model.transitions.fill_(len(changes))
    actions = steps.action.clamp(*model.action_bounds)
    for values, mean, std, constant in (
        (frames, model.mean, model.std, 1.0),
        (actions, model.action_mean, model.action_std, 1.0),
        (changes, model.step_mean, model.step_std, TINY),
        (steps.reward, model.reward_mean, model.reward_std, TINY),
    ):
        mean.copy_(values.mean(0))
        std.copy_(values.std(0).where(values.std(0) > TINY, constant))
