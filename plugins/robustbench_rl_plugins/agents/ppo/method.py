"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347).

The loss is `kit.Ppo`'s, whose critic here reads the true state. A second critic Q(s, a) is fitted to the same
returns. It has no part in training, and is there for attacks to use.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.kit import (
    Adam,
    Coach,
    Graphed,
    Learner,
    Lesson,
    Ppo,
    PpoSettings,
    Practice,
    Segment,
    TanhNetwork,
    TrainContext,
    generalised_advantages,
)
from robustbench_rl_plugins.agents.ppo import PpoAgentConfig
from robustbench_rl_plugins.agents.ppo.moments import RunningMoments
from robustbench_rl_plugins.agents.ppo.policy import PpoPolicy, build

# An agent that fears a fall from the start learns only to stand. So between these shares of training, its end_penalty
# rises from zero, and its discount from this.
CAUTION_RISES, FIRST_GAMMA = (0.2, 0.6), 0.99


@dataclass(frozen=True, kw_only=True)
class PlayedSteps:
    """Tensors that lead with the axes (steps, environments), or (runs of consecutive steps, steps)."""

    seen: Tensor
    first: Tensor
    state: Tensor
    """The policy's memory before each step."""
    features: Tensor
    """What the actor read."""
    choice: Tensor
    log_density: Tensor
    advantage: Tensor
    situation: Tensor
    """What the value network reads: the standardised true state, the policy's memory and a coach's additions."""
    target: Tensor

    def runs(self, length: int) -> "PlayedSteps":
        """Steps that are left over at the start of each environment are dropped."""
        whole = {name: x[len(x) % length :].unflatten(0, (-1, length)) for name, x in vars(self).items()}
        return PlayedSteps(**{name: x.movedim(2, 1).flatten(0, 1).contiguous() for name, x in whole.items()})

    def shuffled(self, batches: int) -> Iterator["PlayedSteps"]:
        order = torch.randperm(len(self.first), device=self.first.device)
        for parts in zip(*(x.index_select(0, order).tensor_split(batches) for x in vars(self).values()), strict=True):
            yield PlayedSteps(**dict(zip(vars(self), parts, strict=True)))


class PpoLearner(Learner):
    model: PpoPolicy

    def __init__(self, context: TrainContext[PpoAgentConfig]) -> None:
        self.config = config = context.config
        self.device, self.coach = context.device, context.coach
        self.model = model = build(context).to(self.device)
        start = self.coach and self.coach.starting_policy()
        self._fresh = start is None
        self._penalises = self.coach is not None and type(self.coach).penalty is not Coach.penalty
        if start is not None:
            model.load_state_dict(start.state_dict())
        self.practice = Practice(context, config.envs)
        self.state = torch.zeros(config.envs, model.memory.size, device=self.device)
        self.discounted = torch.zeros(config.envs, device=self.device)
        self.observed = RunningMoments(*context.task.input_shape).to(self.device)
        self.earned = RunningMoments().to(self.device)
        inputs = sum(part.shape[1] for part in self._situation())
        value = TanhNetwork.through([inputs, *[config.hidden] * config.layers, 1]).to(self.device)
        lr = config.lr * (self.coach.pace if self.coach and not self._fresh else 1)
        settings = PpoSettings(lr=lr, critic_lr=config.lr, **config.model_dump(include={"final_lr", "clip", "entropy"}))
        self.ppo = Ppo(model.actor, settings, critic=value, memory=model.memory.parameters())
        self.q_optimizer = Adam(model.critic.parameters(), config.lr, final_share=config.final_lr)
        self._descend = Graphed(self.descend, self.device)

    def update(self, step: int) -> Mapping[str, Tensor]:
        config, model = self.config, self.model
        if step and self._fresh:  # the statistics then hold still from playing to learning
            model.standardize.mean.copy_(self.observed.mean)
            model.standardize.std.copy_(self.observed.std.hypot(self.observed.std.new_tensor(config.least_scale)))
        for optimizer in (self.ppo, self.q_optimizer):
            optimizer.decay(max(0, (step / config.steps - config.hold) / (1 - config.hold)))
        length = min(model.memory.unroll, config.gather)
        risen = float(np.interp(step / config.steps, CAUTION_RISES, (0, 1)))
        runs = self.play(risen).runs(length)
        for epoch in range(config.epochs):
            for batch in runs.shuffled(max(1, len(runs.first) // max(1, config.batch // length))):
                losses = self._descend(batch, epoch == config.epochs - 1)
        return losses

    def play(self, caution: float = 1.0) -> PlayedSteps:
        config, model = self.config, self.model
        gamma = config.gamma - (1 - caution) * max(0, config.gamma - FIRST_GAMMA)
        with torch.no_grad():
            (true, memory, privileged), (seen, first, state, features, output, choice), outcomes = self._gather()
            reward, terminated, ended = outcomes
            self.observed.add(true[:-1].flatten(0, 1))
            reward = self._scaled(reward - caution * config.end_penalty * terminated, gamma * ~first)
            situation = torch.cat([model.inputs(true), memory, privileged], 2)
            values = self.ppo.critic(situation)[..., 0]
            advantage = generalised_advantages(reward, values, terminated, ended, gamma, config.lam)
            target, log_density = advantage + values[:-1], model.actor.judge_output(output, choice)[0]
        if self.coach:
            segment = Segment(
                observation=true[:-1],
                action=choice,
                reward=reward,
                terminated=terminated,
                ended=ended,
                advantage=advantage,
                gamma=gamma,
                scene=model.scene(seen.flatten(0, 1), state.flatten(0, 1)),
            )
            advantage = self.coach.review(segment).detach()
        return PlayedSteps(
            seen=seen,
            first=first,
            state=state,
            features=features,
            choice=choice,
            log_density=log_density,
            advantage=self.ppo.standardised(advantage),
            situation=situation[:-1],
            target=target,
        )

    def descend(self, runs: PlayedSteps, with_q: bool) -> dict[str, Tensor]:
        model, ppo = self.model, self.ppo
        columns = runs.features, runs.choice, runs.log_density, runs.advantage, runs.situation, runs.target
        features, choice, before, advantage, situation, target = (x.flatten(0, 1) for x in columns)
        surrogate, remembers = ppo.surrogate(before, advantage), model.memory.unroll > 1
        penalty: Tensor | float = 0.0
        if self._penalises or remembers:
            output, states = self._unrolled(runs)
        if self.coach and self._penalises:
            lesson = Lesson(
                **vars(model.scene(runs.seen.flatten(0, 1), states)),
                output=output,
                action=choice,
                std=None if model.actor.log_std is None else model.actor.log_std.exp(),
                advantage=advantage,
                surrogate=surrogate,
            )
            penalty = self.coach.penalty(lesson)
        if remembers or isinstance(penalty, Tensor) or penalty:
            losses = ppo.descend(output, choice, surrogate, situation, target, penalty)
        else:
            losses = ppo.learn(features, choice, before, advantage, situation, target)
        if with_q:
            inputs = model.with_action(situation[:, : runs.seen.shape[2]], choice)
            losses["q"] = model.critic.regress(self.q_optimizer, inputs, target, max_norm=1.0)
        return losses

    def _unrolled(self, runs: PlayedSteps) -> tuple[Tensor, Tensor]:
        """The actor's output at each step, with gradients through the memory, and that memory before each step."""
        model = self.model
        x, states, following = model.inputs(runs.seen), [runs.state[:, 0]], []
        for step in range(x.shape[1]):
            following.append(model.memory(x[:, step], states[-1]))
            if step + 1 < x.shape[1]:
                states.append(following[-1] * ~runs.first[:, step + 1, None])
        features = model.features(x, torch.stack(following, 1))
        return model.actor(features.flatten(0, 1)), torch.stack(states, 1).flatten(0, 1)

    def budget(self) -> Mapping[str, int]:
        return self.practice.budget()

    def _gather(self) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """The situations, including the one that follows the last step; what the policy did; and what came of it."""
        model, practice = self.model, self.practice
        actor, memory, bounded = model.actor, model.memory, model.range
        situations, decisions, outcomes = [self._situation()], [], []
        for _ in range(self.config.gather):
            state = self.state
            seen = practice.observe(partial(model.scene, state=state))
            x = model.inputs(seen)
            self.state = memory.forward(x, state)
            features = model.features(x, self.state)
            choice = actor.sample_output(output := actor.forward(features))
            decisions.append((seen, practice.first, state, features, output, choice))
            outcomes.append(practice.step(bounded.to_task(choice.clamp(-1, 1)) if bounded else choice))
            situations.append(self._situation())
        return (
            [torch.stack(column) for column in zip(*situations, strict=True)],
            [torch.stack(column) for column in zip(*decisions, strict=True)],
            [torch.from_numpy(np.stack(column)).to(self.device) for column in zip(*outcomes, strict=True)],
        )

    def _situation(self) -> tuple[Tensor, Tensor, Tensor]:
        """Clear the memory of episodes that start, and return all that the value network will read."""
        true, memory = self.practice.true, self.model.memory
        if memory.size:
            self.state = self.state * ~self.practice.first[:, None]
        added = self.coach.privileged(true[:, -len(self.model.obs_std) :]).clone() if self.coach else true[:, :0]
        return true, self.state[:, : memory.shown], added

    def _scaled(self, reward: Tensor, discounts: Tensor) -> Tensor:
        sums = []
        for each, kept in zip(reward, discounts, strict=True):
            self.discounted = each.addcmul(kept, self.discounted)
            sums.append(self.discounted)
        self.earned.add(torch.cat(sums))
        self.model.reward_unit.copy_(self.earned.std)
        return reward / self.model.reward_unit
