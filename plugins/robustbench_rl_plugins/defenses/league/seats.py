"""The league's attackers. Each has environments of its own, and a radius that follows the agent's breaking point.

At a radius that the agent withstands, an attacker never wins, and so learns nothing. As in `anneal`, its radius
therefore rises until it wins now and then, and falls for as long as it keeps winning.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Ppo, PpoActor, PpoSettings, Segment, generalised_advantages
from robustbench_rl_plugins.attacks.trained.anneal.rules import mutated, random_rules

WINS, GAIN, MOST_CHANGE = 0.12, 0.6, 0.12  # a radius moves to keep this share of its environments winning in a bout
JITTER = 0.1  # of each environment's radius
POPULATION, PARENTS = 56, 0.15
RENEWAL = 6  # bouts, after which the population that is furthest behind starts again
CHAMPIONS = 256

HOLD = 4  # steps. A push that changes at every step is averaged away by the agent's memory
TRACES = (0.6, 0.2)  # the rates at which a network's two traces follow its choices
CHOICES = 16  # between its lessons
EXPLORATION = 0.5
SETTINGS = PpoSettings(lr=3e-3, gamma=0.98, lam=0.9, clip=0.25, epochs=2, minibatches=4)


@dataclass(frozen=True)
class BoutOutcome:
    """What came of some steps, in each environment, and the limits on the next radii."""

    felled: Tensor
    harm: Tensor
    """How far the agent fell short of what its critic expected."""
    least: float
    most: float


class Seat(nn.Module):
    """Some environments, in groups that share a radius. By itself, it adds no error."""

    radii: Tensor
    shares: Tensor

    def __init__(self, envs: slice, groups: int = 1) -> None:
        super().__init__()
        self.envs = envs
        self.register_buffer("radii", torch.zeros(groups, 1))
        self.register_buffer("shares", torch.ones(groups, (envs.stop - envs.start) // groups))

    @property
    def radius(self) -> Tensor:
        return (self.radii * self.shares).flatten()

    def act(self, state: Tensor, first: Tensor) -> Tensor:
        """Its choice at each standardised state. `first` marks the episodes that start."""
        return self(state)

    def learn(self, segment: Segment) -> None:
        """Called with all that was played since the last call."""

    def conclude(self, bout: BoutOutcome) -> None:
        wins = bout.felled[self.envs].view_as(self.shares).float().mean(1, keepdim=True)
        self.radii *= (GAIN * (WINS - wins)).clamp_min(-MOST_CHANGE).exp()
        self.radii.clamp_(bout.least, bout.most)
        self.shares = (JITTER * torch.randn_like(self.shares)).exp()


class Rules(Seat):
    """Populations of linear rules of the state, with one rule in each environment. Those that do most harm breed."""

    rules: Tensor
    champions: Tensor
    bouts: Tensor

    def __init__(self, envs: slice, states: int, outputs: int) -> None:
        groups = max(1, (envs.stop - envs.start) // POPULATION)
        super().__init__(slice(envs.start, envs.stop - (envs.stop - envs.start) % groups), groups)
        self.register_buffer("rules", random_rules(torch.empty(self.shares.numel(), outputs, 1 + states)))
        self.register_buffer("champions", random_rules(torch.empty(CHAMPIONS, outputs, 1 + states)))
        self.register_buffer("bouts", torch.zeros((), dtype=torch.long))

    def forward(self, state: Tensor) -> Tensor:
        return self.rules[..., 0] + (self.rules[..., 1:] * state[:, None]).sum(2)

    def conclude(self, bout: BoutOutcome) -> None:
        (groups, size), device = self.shares.shape, self.rules.device
        felled, harm = (each[self.envs].view(groups, size) for each in (bout.felled, bout.harm))
        merit = torch.where(felled, 1e6 * (10 - self.shares), harm)  # the thriftiest winners come first
        parents = (
            merit.topk(max(1, round(PARENTS * size))).indices + size * torch.arange(groups, device=device)[:, None]
        )
        self.champions[torch.randint(CHAMPIONS, (groups,), device=device)] = self.rules[parents[:, 0]]
        picks = torch.randint(parents.shape[1], (groups, size), device=device)
        self.rules = mutated(self.rules[parents.gather(1, picks).flatten()])
        super().conclude(bout)
        self.bouts += 1
        if self.bouts % RENEWAL == 0 and (groups > 1 or not felled.any()):
            self._renew(int((self.radii[:, 0].log() - felled.float().mean(1)).argmax()), bout.most)

    def _renew(self, group: int, radius: float) -> None:
        """By turns from new rules, to find other weaknesses, and from old winners, in case theirs have come back."""
        rules = self.rules.unflatten(0, self.shares.shape)[group]
        veterans = self.champions[torch.randint(CHAMPIONS, (len(rules),), device=rules.device)]
        rules.copy_(veterans if self.bouts // RENEWAL % 2 else random_rules(rules))
        self.radii[group] = min(radius, 1.5 * float(self.radii.median()))


class Network(Seat):
    """A network that PPO trains against the agent. Like the agent's memory, it has traces of its own choices."""

    traces: Tensor
    choice: Tensor

    def __init__(self, envs: slice, states: int, outputs: int, device: torch.device) -> None:
        super().__init__(envs)
        self.actor = PpoActor(states + len(TRACES) * outputs, outputs, discrete=False, std=EXPLORATION).to(device)
        self.ppo = Ppo(self.actor, SETTINGS)
        self.register_buffer("traces", torch.zeros(len(TRACES), self.shares.numel(), outputs))
        self.register_buffer("choice", torch.zeros_like(self.traces[0]))
        self._chosen: list[tuple[Tensor, Tensor]] = []
        self._outcomes: list[Tensor] = []
        self._clock = 0

    def forward(self, state: Tensor) -> Tensor:
        return self.choice

    def act(self, state: Tensor, first: Tensor) -> Tensor:
        self.traces *= ~first[:, None]
        if self._clock % HOLD == 0:
            features = torch.cat([state, *self.traces], 1)
            self.choice = self.actor.sample(features)
            self._chosen.append((features, self.choice))
            for trace, rate in zip(self.traces, TRACES, strict=True):
                trace.lerp_(self.choice.clamp(-1, 1), rate)
        self._clock += 1
        return self.choice

    @torch.no_grad()
    def learn(self, segment: Segment) -> None:
        self._outcomes.append(torch.stack([-segment.reward, segment.terminated, segment.ended])[..., self.envs])
        if (count := self._clock // HOLD) < CHOICES:
            return
        harm, terminated, ended = torch.cat(self._outcomes, 1)[:, : (count - 1) * HOLD].unflatten(1, (-1, HOLD)).sum(2)
        features, choices = (torch.stack(column[:count]) for column in zip(*self._chosen, strict=True))
        values = self.ppo.critic(features)[..., 0]
        gains = generalised_advantages(harm, values, terminated > 0, ended > 0, SETTINGS.gamma, SETTINGS.lam)
        features, choices = features[:-1], choices[:-1]
        before, targets = self.actor.judge(features, choices)[0], gains + values[:-1]
        columns = features, choices, before, self.ppo.standardised(gains), features, targets
        self.ppo.study(*(x.flatten(0, 1) for x in columns))
        assert self.actor.log_std is not None
        self.actor.log_std.fill_(EXPLORATION).log_()  # the agent keeps changing, so it never stops exploring
        self._chosen, self._outcomes, self._clock = [], [], 0

    def get_extra_state(self) -> dict[str, Any]:
        return self.ppo.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.ppo.load_state_dict(state)
