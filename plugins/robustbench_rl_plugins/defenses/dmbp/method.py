"""DMBP (Yang and Xu, ICLR 2024): the schedule, the reverse chain and the non-Markovian loss.

An observation is taken for a state after k steps of diffusion, and the reverse chain, conditioned on the last
action and the last N estimates, takes it back to step 0.
"""

import copy
import math
from bisect import bisect_left
from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import (
    Filter,
    Learner,
    ReplayBuffer,
    Rng,
    State,
    StepContext,
    TrainContext,
    Windows,
    polyak,
    set_lr,
)
from robustbench_rl.plugin import BuildContext, Threat
from robustbench_rl_plugins.defenses.dmbp import DmbpConfig
from robustbench_rl_plugins.defenses.dmbp.network import NoisePredictor, Predictor

# Table 5: the largest attack size for k = 1, 2, ..., but for the last k, which serves all larger ones.
GAUSSIAN_SIZES = (0.03, 0.06, 0.09, 0.12)
UNIFORM_SIZES = (0.05, 0.10)
ADVERSARIAL_SIZES = (0.04, 0.08, 0.12)

START_SHARE = 16  # one training window in this many begins at an episode's first observation
AVERAGE_EVERY = 5
TRACKING_STEPS = 300
TRACKING_NOISE = 0.1


def schedule(steps: int) -> tuple[list[float], list[float]]:
    """βᵢ = exp(c − b / (i + a)) with Table 3's constants, and ᾱᵢ, for i from 0."""
    betas = [0.0] + [math.exp(-3.170 - 24.552 / (i + 3.065)) for i in range(1, steps + 1)]
    return betas, [math.prod(1 - beta for beta in betas[: i + 1]) for i in range(steps + 1)]


def table_start(threat: Threat) -> int:
    bounded = ADVERSARIAL_SIZES if threat.adaptive else UNIFORM_SIZES
    return 1 + bisect_left(GAUSSIAN_SIZES if threat.kind == "gaussian" else bounded, threat.eps or 0)


def remember(history: Tensor, estimate: Tensor) -> Tensor:
    return torch.cat([history[:, 1:], estimate[:, None]], 1)


class Dmbp(Filter):
    """Its state is the last N estimates. The first observation stands in for its own history, noisy as it is."""

    def __init__(self, context: BuildContext[DmbpConfig]) -> None:
        super().__init__()
        self.config = context.config
        self.network = NoisePredictor(context.task.observation_space.shape[0], context.task.action_size, self.config)
        self.betas, self.alpha_bars = schedule(self.config.diffusion_steps)

    @cached_property
    def predict(self) -> Predictor:
        """Bound on first use, by when the weights are loaded and frozen."""
        return self.network.bind()

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        config = self.config
        start = table_start(context.threat or Threat(kind="none")) if config.k == "table" else config.k
        history = observation[:, None].expand(-1, config.history, -1) if state is None else state
        inputs = (observation, history, context.last_action)
        if config.samples:
            noisy, past, action = (torch.cat([x] * config.samples) for x in inputs)
            chains = self.reverse(noisy, past, action, start, context.rng.repeat(config.samples))
            estimate = chains.unflatten(0, (config.samples, -1)).mean(0)
        else:
            estimate = self.reverse(*inputs, start, None)
        return estimate, estimate[:, None].expand_as(history) if state is None else remember(history, estimate)

    def reverse(self, observation: Tensor, history: Tensor, action: Tensor, start: int, rng: Rng | None) -> Tensor:
        """The DDPM posterior from step `start` down: sampled, or without a generator its mean."""
        x = math.sqrt(self.alpha_bars[start]) * observation
        for i in range(start, 0, -1):
            beta, variance = self.betas[i], 1 - self.alpha_bars[i]
            x = (x - beta / math.sqrt(variance) * self.predict(x, history, action, i)) / math.sqrt(1 - beta)
            if rng and i > 1:
                x = x + math.sqrt(beta * (1 - self.alpha_bars[i - 1]) / variance) * rng.normal(x.shape)
        return x


class DmbpLearner(Learner):
    model: Dmbp
    selection = (
        f"negative RMS error, in dataset stds, when it tracks {TRACKING_STEPS} steps of the dataset "
        f"from its own estimates under Gaussian noise of {TRACKING_NOISE}"
    )

    def __init__(self, context: TrainContext[DmbpConfig]) -> None:
        self.config, self.task = config, task = context.config, context.task
        observations, device = context.dataset.observations, context.device
        self.model = Dmbp(context)
        if config.standardize:
            self.model.network.standardize.fit(observations)
        self.model.to(device)
        self.network = copy.deepcopy(self.model.network)  # the model holds this one's moving average
        self.optimizer = torch.optim.Adam(self.network.parameters(), config.lr, fused=True)
        self.alpha_bars = torch.tensor(self.model.alpha_bars, dtype=torch.float64, device=device)
        self.windows = ReplayBuffer.from_episodes(task, context.dataset.episodes, device).windows
        self.tracked = self.windows(config.validation_episodes, config.history, TRACKING_STEPS - 1)
        self.tracked_noise = TRACKING_NOISE * torch.randn_like(self.tracked.observation)
        self.std = (observations.std(0) + 1e-3).to(device)

    def update(self, step: int) -> Mapping[str, Tensor]:
        config = self.config
        starts = -(-config.batch // START_SHARE)
        parts = [
            vars(self.windows(count, config.history, config.unroll - 1, starts=count_starts))
            for count, count_starts in ((starts, True), (config.batch - starts, False))
        ]
        loss = self.loss(Windows(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]}))
        set_lr(self.optimizer, config.lr, config.final_lr, step / config.steps)
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 10, foreach=True)
        self.optimizer.step()
        if step % AVERAGE_EVERY == 0:
            # Early on, a plain mean of the weights so far, so that the random start is soon forgotten.
            polyak(self.model.network, self.network, max(1 - config.average, 1 / (1 + step / AVERAGE_EVERY)))
        return {"noise": loss}

    def loss(self, windows: Windows) -> Tensor:
        """Eq. 7, in which term m has weight m. One diffusion step serves all of a window's terms."""
        config, predict = self.config, self.network.bind()
        history = windows.observation[:, : config.history]
        level = torch.randint(1, config.diffusion_steps + 1, (len(history),), device=history.device)
        signal, spread = (x.sqrt().float()[:, None] for x in (self.alpha_bars[level], 1 - self.alpha_bars[level]))
        first = (windows.step[:, config.history] == 0)[:, None, None]
        terms = []
        for m in range(1, config.unroll + 1):
            at = config.history + m - 1
            state, noise = windows.observation[:, at], torch.randn_like(history[:, 0])
            noisy = signal * state + spread * noise
            if m == 1:
                history = torch.where(first, (noisy / signal)[:, None], history)
            predicted = predict(noisy, history, self._last_action(windows, at), level)
            terms.append(m * ((predicted - noise).square().mean(1) * windows.inside[:, at]).mean())
            estimate = ((noisy if config.feedback == "eq7" else state) - spread * predicted) / signal
            history = remember(history, estimate)
            if m == 1:
                history = torch.where(first, estimate[:, None], history)
        return torch.stack(terms).sum()

    @torch.no_grad()
    def validate(self, model: Dmbp) -> float:
        """Training loss does not show drift, and a return would tie the denoiser to one agent. This does neither."""
        tracked, length = self.tracked, self.config.history
        start = min(4, self.config.diffusion_steps)
        history, errors = tracked.observation[:, :length], []
        for at in range(length, length + TRACKING_STEPS):
            state, action = tracked.observation[:, at], self._last_action(tracked, at)
            estimate = model.reverse(state + self.tracked_noise[:, at], history, action, start, None)
            history = remember(history, estimate)
            errors.append(((estimate - state) / self.std)[tracked.inside[:, at]])
        return -float(torch.cat(errors).square().mean().sqrt())

    def _last_action(self, windows: Windows, at: int) -> Tensor:
        """As the runner gives it: one-hot if discrete, and zeros at an episode's start."""
        action = windows.last_action[:, at]
        if not self.task.discrete:
            return action
        return F.one_hot(action, self.task.action_size).float() * (windows.step[:, at, None] > 0)
