"""DMBP (Yang and Xu, ICLR 2024) at test time: the schedule, denoising and infilling.

An observation is taken for a state after k steps of diffusion, and the reverse chain, conditioned on the last
action and the last N estimates, takes it back to step 0. Under a mask, the chain fills in the hidden dimensions.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import Filter, Graphed, State, StepContext
from robustbench_rl.plugin import BuildContext, Threat
from robustbench_rl_plugins.defenses.dmbp import JUDGED_SIZES, JUDGED_STARTS, DmbpConfig, gauge
from robustbench_rl_plugins.defenses.dmbp.direct import DirectInfiller
from robustbench_rl_plugins.defenses.dmbp.network import Conditioner, NoisePredictor, remember

# Table 5: the largest attack size for k = 1, 2, ..., but for the last k, which serves all larger ones.
GAUSSIAN_SIZES = (0.03, 0.06, 0.09, 0.12)
UNIFORM_SIZES = (0.05, 0.10)
ADVERSARIAL_SIZES = (0.04, 0.08, 0.12)


def schedule(steps: int) -> tuple[list[float], list[float]]:
    """βᵢ = exp(c − b / (i + a)) with Table 3's constants, and ᾱᵢ, for i from 0."""
    betas = [0.0] + [math.exp(-3.170 - 24.552 / (i + 3.065)) for i in range(1, steps + 1)]
    return betas, [math.prod(1 - beta for beta in betas[: i + 1]) for i in range(steps + 1)]


def table_start(threat: Threat) -> int:
    bounded = ADVERSARIAL_SIZES if threat.adaptive else UNIFORM_SIZES
    return 1 + bisect_left(bounded if threat.perturbation.limited else GAUSSIAN_SIZES, threat.eps or 0)


def _readable(values: Tensor) -> bool:
    """Whether what is done may depend on them. A GPU would have to wait, and an exported function cannot choose."""
    return values.is_cpu and not torch.compiler.is_compiling()


class Dmbp(Filter):
    """Its state is the last N estimates, and under `k=auto` a reading of the noise too.

    At first there are no estimates, and `opening` stands in for them.
    """

    first: Tensor
    """The mean of the dataset's first observations, from which an episode's first infilling starts."""
    first_variance: Tensor
    safe: Tensor
    """True in the dimensions that no attack may change."""
    judged_sizes: Tensor
    judged_starts: Tensor
    judged_bars: Tensor
    bounds: Tensor
    """Of the actions. Environments clip a policy's action to them, so the network must see it clipped."""

    def __init__(self, context: BuildContext[DmbpConfig]) -> None:
        super().__init__()
        self.config = config = context.config
        sizes = context.task.observation_space.shape[0], context.task.action_size
        self.network = NoisePredictor(*sizes, config, config.diffusion_steps)
        self.infiller = NoisePredictor(*sizes, config, config.infiller) if config.infiller else None
        self.direct = DirectInfiller(*sizes, config.history, config.direct) if config.direct else None
        self.register_buffer("first", torch.zeros(sizes[0]))
        self.register_buffer("first_variance", torch.ones(sizes[0]))
        space: Any = context.task.action_space
        bounds = [0, 1] if context.task.discrete else [space.low.tolist(), space.high.tolist()]
        self.register_buffer("bounds", torch.tensor(bounds).float(), persistent=False)
        attackable = context.task.attackable
        safe = torch.zeros(sizes[0], dtype=torch.bool) if attackable is None else ~torch.tensor(attackable)
        self.register_buffer("safe", safe, persistent=False)
        self.register_buffer("judged_sizes", torch.tensor(JUDGED_SIZES), persistent=False)
        self.register_buffer("judged_starts", torch.tensor(JUDGED_STARTS).clamp_max(config.highest_k), persistent=False)
        self.betas, self.alpha_bars = schedule(max(config.diffusion_steps, config.infiller))
        self.register_buffer("judged_bars", torch.tensor(schedule(max(JUDGED_STARTS))[1]), persistent=False)
        top = config.infiller or config.diffusion_steps
        count = min(config.infill_steps, top)
        self.infill_levels = [-(-top * i // count) for i in range(count, -1, -1)]

    # These are made on first use, by when the weights are loaded, frozen and on their device.
    @cached_property
    def condition(self) -> Conditioner:
        return self.network.bind()

    @cached_property
    def condition_hidden(self) -> Conditioner:
        return self.infiller.bind() if self.infiller else self.condition

    @cached_property
    def _chains(self) -> tuple[Graphed, Graphed]:
        device = self.network.sinusoids.device
        return Graphed(self.reverse, device), Graphed(self.infill, device)

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        config, action, mask = self.config, context.last_action.clamp(*self.bounds), context.mask
        reverse, infill = self._chains
        history, reading = state if config.k == "auto" and state else (state, None)

        def average(chain: Callable[..., Tensor], draws: int, *inputs: Tensor | int | None) -> Tensor:
            if not config.samples:
                return chain(*inputs, None)
            copies = [torch.cat([x] * config.samples) if isinstance(x, Tensor) else x for x in inputs]
            shape = (config.samples * len(observation), draws, observation.shape[1])
            noise = context.rng.repeat(config.samples).normal(shape)
            return chain(*copies, noise).unflatten(0, (config.samples, -1)).mean(0)

        if mask is None:
            start: int | Tensor
            if config.k == "auto":
                reading = self._read(reading, observation, action, context.step)
                start = self._judge(reading)
            else:
                start = table_start(context.threat or Threat(kind="none")) if config.k == "table" else config.k
            chain = self.reverse if history is None else reverse  # a first step is too rare to be worth preparing
            estimate = average(chain, self._highest(start), observation, history, action, start)
        elif self.direct and config.infill == "direct":
            first = torch.where(mask, self.first, observation)
            estimate = first if history is None else self.direct(observation, history, action, mask)
        else:
            draws = 3 * config.resamples * len(self.infill_levels)
            estimate = average(infill, draws, observation, history, action, mask)
        history = self._alone(estimate) if history is None else remember(history, estimate)
        return estimate, (history, reading) if config.k == "auto" else history

    def _read(self, last: gauge.Reading | None, observation: Tensor, action: Tensor, step: int) -> gauge.Reading:
        assert self.network.linear
        if last is None:
            return gauge.first_reading(observation.detach(), self.config.history, self.first, self.first_variance)
        return gauge.next_reading(last, observation.detach(), action, step, self.network.linear)

    def _judge(self, reading: gauge.Reading) -> Tensor:
        """Each episode's start.

        Noise makes every dimension rough or, if it is on some sensors only, one that the dataset shows to be smooth. An
        unfamiliar motion does neither.
        """
        start = self.judged_starts[torch.bucketize(reading.variance.sqrt(), self.judged_sizes)]
        if not self.config.trust_smooth:
            return start
        assert self.network.linear
        (slight, plain), size = JUDGED_SIZES, len(self.safe)
        # A dimension's own weight in the prediction of its noise is inverse to its variance, given all else.
        own = self.network.linear.weight[1, self.config.history * size :][:size].diagonal()
        smooth = math.sqrt(1 - self.alpha_bars[1]) < slight**2 * own
        everywhere = ((reading.roughness > slight**2) | self.safe).all(1)
        return start * (everywhere | ((reading.roughness > plain**2) & smooth).any(1))

    def opening(self, observation: Tensor, variance: Tensor | float) -> Tensor:
        """The first state, from an observation with noise of this variance: its posterior mean, or the observation.

        The chain trusts its history, so noise that is let in here lasts for dozens of steps.
        """
        if not self.config.start_prior:
            return observation
        return self.first + (observation - self.first) * self.first_variance / (self.first_variance + variance)

    def reverse(
        self, observation: Tensor, history: Tensor | None, action: Tensor, start: int | Tensor, noise: Tensor | None
    ) -> Tensor:
        """The DDPM posterior from step `start` down: its mean, or a sample from noise of shape (batch, start, size).

        A tensor gives each episode a start of its own. From step 0, the observation is returned as it is.
        """
        kept = self.alpha_bars[start] if isinstance(start, int) else self.judged_bars[start, None]
        if history is None:
            tiny = 0 if isinstance(start, int) else 1e-12  # from step 0, a dimension that never varies would be 0/0
            first = self.opening(observation, 1 / kept - 1 + tiny)
            if self.config.first_estimate == "prior":
                return first if isinstance(start, int) else first.where(start[:, None] > 0, observation)
            history = self._alone(first)
        lowest, highest = self._span(start)
        if not highest:
            return observation
        if not lowest and isinstance(start, Tensor) and _readable(start):  # most rows are clean under a small attack
            rows = start.nonzero()[:, 0]
            inputs: Any = [
                x if x is None else x.index_select(0, rows) for x in (observation, history, action, start, noise)
            ]
            return observation.index_copy(0, rows, self.reverse(*inputs))
        x, predict = kept**0.5 * observation, self.condition(history, action)
        for i in range(highest, 0, -1):
            stepped = self._step(x, predict(x, i), i, i - 1, None if noise is None else noise[:, i - 1])
            x = stepped if isinstance(start, int) or i <= lowest else stepped.where(start[:, None] >= i, x)
        return x

    def infill(
        self, observation: Tensor, history: Tensor | None, action: Tensor, mask: Tensor, noise: Tensor | None
    ) -> Tensor:
        """Algorithm 1. Each step takes the hidden dimensions down the chain, and noises the known ones to match."""
        config, bars, top = self.config, self.alpha_bars, self.infill_levels[0]
        draws = iter(() if noise is None else noise.unbind(1))

        def diffuse(x: Tensor, kept: float) -> Tensor:
            return math.sqrt(kept) * x if noise is None else math.sqrt(kept) * x + math.sqrt(1 - kept) * next(draws)

        guess = self.first if history is None else history[:, -1]
        x = diffuse(torch.where(mask, guess, observation), bars[top] if config.infill_from == "last" else 0)
        predict = None if history is None else self.condition_hidden(history, action)
        for i, j in pairwise(self.infill_levels):
            for turn in range(config.resamples if j else 1):
                if turn:
                    x = diffuse(x, bars[i] / bars[j])
                if history is None or predict is None:
                    opening = self.opening(x / math.sqrt(bars[i]), 1 / bars[i] - 1)
                    predict = self.condition_hidden(self._alone(opening), action)
                hidden = self._step(x, predict(x, i), i, j, next(draws, None))
                x = torch.where(mask, hidden, diffuse(observation, bars[j]))
        return x

    def _step(self, x: Tensor, predicted: Tensor, i: int, j: int, noise: Tensor | None) -> Tensor:
        """From step i to an earlier step j."""
        alpha, variance = self.alpha_bars[i] / self.alpha_bars[j], 1 - self.alpha_bars[i]
        x = x.sub(predicted, alpha=(1 - alpha) / math.sqrt(variance)) / math.sqrt(alpha)
        return x if noise is None else x.add(noise, alpha=math.sqrt((1 - alpha) * (1 - self.alpha_bars[j]) / variance))

    def _highest(self, start: int | Tensor) -> int:
        return start if isinstance(start, int) else self.config.highest_k

    def _span(self, start: int | Tensor) -> tuple[int, int]:
        """Bounds on the starts."""
        if isinstance(start, int):
            return start, start
        if not _readable(start):
            return 0, self.config.highest_k
        starts = start.tolist() or [0]
        return min(starts), max(starts)

    def _alone(self, state: Tensor) -> Tensor:
        return state[:, None].expand(-1, self.config.history, -1)
