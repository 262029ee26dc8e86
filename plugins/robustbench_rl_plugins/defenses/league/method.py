"""A league of attackers, each kind in environments of its own, so that the agent cannot fit itself to one of them.

The critic is told the kind and the offset or push, which the policy never sees. So a hard attacker is not blamed on
the actions that were taken under it.

Each round is a training of its own. It carries on from the round before, with every attack that has hurt so far.
"""

from itertools import accumulate, pairwise

import torch
from torch import Tensor

from robustbench_rl.kit import (
    Ball,
    Policy,
    Ppo,
    PpoActor,
    PpoSettings,
    Rival,
    Scene,
    Segment,
    Standardizer,
    TrainContext,
)
from robustbench_rl_plugins.defenses.league import KINDS, LeagueConfig
from robustbench_rl_plugins.defenses.league.offsets import Offsets
from robustbench_rl_plugins.defenses.ramp import RampCoach

LIMIT = 5.0  # in stds
NOISE = 2.0  # in radii
STATISTICS_RATE = 0.05
NEWCOMERS = 3  # the most attacks that join in one round
WARM_UP = 0.08  # the share of a round in which the policy waits for its new critic
KEEP_FROM = 0.9
DIRECTOR = PpoSettings(lr=1e-3, epochs=3, minibatches=4, entropy=0.001)


def seats(weights: list[float], envs: int) -> list[slice]:
    """The environments of each kind, in proportion to its weight."""
    edges = [round(envs * total / sum(weights)) for total in accumulate(weights, initial=0)]
    return [slice(*pair) for pair in pairwise(edges)]


def recruit(context: TrainContext[LeagueConfig]) -> tuple[int, list[Rival]]:
    """The rounds that the agent to start from has had, and the rivals to train with. It needs none once none hurts."""
    config, rivals = context.config, []
    for done in range(config.rounds):
        found = context.challenge(config.search, defense=config.after(done))
        if not (hurting := [rival for rival in found if rival.kept < config.keep]):
            return done, []
        rivals += hurting[:NEWCOMERS]
    return config.rounds - 1, rivals


class League(RampCoach):
    def __init__(self, context: TrainContext[LeagueConfig]) -> None:
        super().__init__(context)
        (size,), envs, device = context.task.observation_space.shape, context.agent_config.envs, context.device
        self.done, rivals = recruit(context)
        self.satisfied, self.keep_from = bool(self.config.rounds) and not rivals, max(self.keep_from, KEEP_FROM)
        weights = [getattr(self.config, kind) for kind in KINDS] + [self.config.rivals / len(rivals) for _ in rivals]
        places = seats(weights, envs)
        self.seats = dict(zip(KINDS, places, strict=False))
        self.rivals = [pair for pair in zip(rivals, places[len(KINDS) :], strict=True) if pair[1].start < pair[1].stop]
        self.kinds = torch.zeros(envs, len(places), device=device)
        for column, seat in enumerate(places):
            self.kinds[seat, column] = 1
        self.standardize, self.offsets = Standardizer(size).to(device), Offsets(envs, size, size).to(device)
        self.pushes = Offsets(envs, size, context.task.action_size).to(device)
        self.director = PpoActor(size, context.task.action_size, discrete=False).to(device)
        self.ppo = Ppo(self.director, DIRECTOR)
        self.log: list[tuple[Tensor, Tensor]] = []
        self._exploring = torch.zeros(envs, context.task.action_size, device=device)[self.seats["director"]]

    def starting_policy(self) -> Policy | None:
        return self.context.load_agent(defense=self.config.after(self.done)) if self.config.rounds else None

    @property
    def risen(self) -> Tensor | float:
        return 1.0 if self.config.rounds else super().risen

    def privileged(self, observation: Tensor) -> Tensor:
        features = self._features(observation)
        evolved = self.pushes(features) * self._is("pushes"), self.offsets(features) * self._is("offsets")
        return torch.cat([self.kinds, *evolved], 1) * self.risen

    def perturb(self, scene: Scene, step: Tensor) -> Tensor:
        ball = self.ball(scene, self.config.margin * self.config.eps * self.risen, self.config.units)
        features = self._features(scene.observation)
        units = self.offsets(features) * self._is("offsets")
        if self.config.pushes or self.config.director or self.config.greedy:
            units += self._signs(scene, ball, features)
        noise = NOISE * torch.randn_like(units) * ball.radius[:, None] * ball.scale
        frames = ball.at(units) + noise * self._is("noise")
        for rival, seat in self.rivals:  # within the ball in which they found their weaknesses
            frames[seat] = rival.perturb(scene, step, self.grown(scene), seat)
        return frames

    def episodes_ended(self, envs: Tensor, returns: Tensor) -> None:
        self.offsets.renew(envs, returns, self._is("offsets")[envs, 0] > 0)
        self.pushes.renew(envs, returns, self._is("pushes")[envs, 0] > 0)

    def review(self, segment: Segment) -> Tensor:
        seat = self.seats["director"]
        if self.log and seat.start < seat.stop:
            features, choices = (torch.stack(column) for column in zip(*self.log, strict=True))
            episodes = segment.by_episode(features, choices, -segment.reward[:, seat], envs=seat)
            features, choices, rewards, lengths, finished = episodes
            self.ppo.update(features, choices, rewards, lengths, finished)
        self.log.clear()
        frames = segment.observation.flatten(0, 1)[:, -len(self.standardize.mean) :]
        self.standardize.fit(frames, STATISTICS_RATE if self.progress else 1)
        return segment.advantage * (self.progress >= WARM_UP) if self.config.rounds else segment.advantage

    def _signs(self, scene: Scene, ball: Ball, features: Tensor) -> Tensor:
        """Those that move the action as a push or the director asks, or further than a random error moves it."""
        seat, greedy = self.seats["director"], self._is("greedy")
        aim = self.director(features[seat])
        if len(self.log) % self.config.hold == 0:  # a push that changes at every step is averaged away by the memory
            choice = self.director.sample(features[seat])
            self._exploring = choice - aim
        else:
            choice = aim + self._exploring
        self.log.append((features[seat], choice))
        with torch.enable_grad():
            start = ball.at(greedy * (2 * torch.rand_like(features) - 1)).requires_grad_()
            output = scene.policy(start)
        direction = greedy * (output - scene.policy(ball.center)) + self._is("pushes") * self.pushes(features)
        direction[seat] = choice
        if self.context.task.discrete:  # raising every action's score alike changes nothing
            direction -= direction.mean(1, keepdim=True)
        return torch.autograd.grad(output, start, direction)[0].sign()

    def _features(self, observation: Tensor) -> Tensor:
        return self.standardize(observation).clamp(-LIMIT, LIMIT)

    def _is(self, kind: str) -> Tensor:
        return self.kinds[:, KINDS.index(kind), None]
