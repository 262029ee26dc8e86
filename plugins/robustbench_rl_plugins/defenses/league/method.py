"""A league of attackers, each kind in environments of its own, so that the agent cannot fit itself to one of them.

The critic is told the kind, the radius and the attacker's choice, which the policy never sees. So a hard attacker is
not blamed on the actions that were taken under it.
"""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Policy, Scene, Segment, Standardizer, TrainContext
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.agents.ppo.policy import build
from robustbench_rl_plugins.defenses.league import KINDS, LeagueConfig, models, plain_agent
from robustbench_rl_plugins.defenses.league.copying import copy_of
from robustbench_rl_plugins.defenses.league.seats import BoutOutcome, Network, Rules, Seat
from robustbench_rl_plugins.defenses.league.world import modelled
from robustbench_rl_plugins.defenses.ramp import RampCoach

STEERING = {"pushes", "director"}  # these choose a way to move the action, and the others choose the error itself
LIMIT = 6.0  # in stds
SHARPNESS = 1.5  # the best error is mostly a corner of the ball
NOISE = 3.0  # the std of the Gaussian noise, as a multiple of eps
BOUT = 384  # steps, after which rules breed and radii move. Some falls take that long to bring about
RESTARTS = 0.5
STATISTICS_RATE = 0.05
KEEP_FROM = 0.9
WARM_UP = 0.03  # the share of training in which a copy waits for its new critic


def policy(context: BuildContext[LeagueConfig]) -> Policy:
    """It keeps the noise that it trained with, since the league's attackers have tested it only with that noise."""
    made = build(BuildContext(task=context.task, config=context.agent_config))
    made.dither = context.config.dither
    return made


def places(weights: list[float], envs: int) -> list[slice]:
    """The environments of each kind, in proportion to its weight."""
    edges = [round(envs * total / sum(weights)) for total in accumulate(weights, initial=0)]
    return [slice(*pair) for pair in pairwise(edges)]


class League(RampCoach):
    pace = 0.6  # a copy must change much, and explores enough to bear it

    def __init__(self, context: TrainContext[LeagueConfig]) -> None:
        super().__init__(context)
        (size,), envs, device = context.task.observation_space.shape, context.agent_config.envs, context.device
        self.keep_from, actions = max(self.keep_from, KEEP_FROM), context.task.action_size
        if specs := models(context):
            learned = [context.load_filter(spec).model for spec in specs]
            self.world = modelled(context.task, learned, self.config.caution)
        self._places = dict(zip(KINDS, places([getattr(self.config, kind) for kind in KINDS], envs), strict=True))
        makers: dict[str, Callable[[slice], Seat]] = {
            "offsets": lambda place: Rules(place, size, size),
            "pushes": lambda place: Rules(place, size, actions),
            "director": lambda place: Network(place, size, actions, device),
            "forger": lambda place: Network(place, size, size, device),
        }
        taken = {kind: place for kind, place in self._places.items() if kind in makers and place.start < place.stop}
        self._seats = {kind: makers[kind](place) for kind, place in taken.items()}
        self.attackers = nn.ModuleDict(self._seats).to(device)
        self._kinds = torch.zeros(envs, len(KINDS), device=device)
        for column, place in enumerate(self._places.values()):
            self._kinds[place, column] = 1
        self.standardize = Standardizer(size).to(device)
        self._bout: list[Tensor] = []
        self._copied, self._played, gather = False, 0, context.agent_config.gather
        self._bout_length = gather * math.ceil(min(BOUT, context.task.horizon) / gather)

    def starting_policy(self) -> Policy | None:
        plain = plain_agent(self.context)
        original = self.context.load_agent(agent=plain) if plain else self.context.original
        self._copied = original is not None
        return None if original is None else copy_of(original, self.context, self.world or self.context.task)

    def privileged(self, observation: Tensor) -> Tensor:
        radius, errors, aims = self._choices(observation, None)
        size = radius[:, None] / (self.config.margin * self.config.eps or 1)
        return torch.cat([self._kinds, size, size * errors, size * aims.clamp(-1, 1)], 1)

    def perturb(self, scene: Scene, step: Tensor) -> Tensor:
        radius, errors, aims = self._choices(scene.observation, step == 0)
        if self._seats.keys() & STEERING:
            with torch.enable_grad():
                output = scene.policy(start := scene.observation.detach().requires_grad_())
            if self.context.task.discrete:  # raising every action's score alike changes nothing
                aims -= aims.mean(1, keepdim=True)
            errors += torch.autograd.grad(output, start, aims)[0].sign()
        ball, noisy = self.ball(scene, radius, self.config.units), self._places["noise"]
        frames = ball.at(errors)
        frames[noisy] += NOISE * self.config.eps * self.risen * ball.scale * torch.randn_like(frames[noisy])
        return frames

    def interrupts(self) -> Tensor | None:
        """An agent is often weakest as it sets off, so half of the episodes start again with each bout."""
        self._played += 1
        return None if self._played % self._bout_length else torch.rand(len(self._kinds)) < RESTARTS

    def review(self, segment: Segment) -> Tensor:
        for seat in self._seats.values():
            seat.learn(segment)
        foresight = min(1 / (1 - segment.gamma + 1e-9), self.context.task.horizon)
        going_on = foresight * (segment.reward * ~segment.terminated).mean()
        self._bout.append(torch.stack([segment.terminated & (segment.reward < going_on), -segment.advantage]))
        if len(self._bout) * len(segment.reward) >= self._bout_length:
            falls, harm = torch.cat(self._bout, 1).sum(1)
            eps, margin = self.config.eps * float(self.risen), self.config.margin
            bout = BoutOutcome(felled=falls > 0, harm=harm, least=min(1, margin) * eps, most=margin * eps)
            for seat in self._seats.values():
                seat.conclude(bout)
            self._bout.clear()
        frames = segment.observation.flatten(0, 1)[:, -len(self.standardize.mean) :]
        self.standardize.fit(frames, STATISTICS_RATE if self.progress else 1)
        return segment.advantage * (self.progress >= WARM_UP) if self._copied else segment.advantage

    def _choices(self, observation: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        """Each environment's radius, error within it, and aim for the action. Only with `first` is a step taken."""
        state = self.standardize(observation).clamp_(-LIMIT, LIMIT)
        radius, errors = state.new_zeros(len(state)), torch.zeros_like(state)
        aims = state.new_zeros(len(state), self.context.task.action_size)
        for kind, seat in self._seats.items():
            envs = seat.envs
            choice = seat(state[envs]) if first is None else seat.act(state[envs], first[envs])
            radius[envs], (aims if kind in STEERING else errors)[envs] = seat.radius, choice
        return radius, errors.mul_(SHARPNESS).clamp_(-1, 1), aims
