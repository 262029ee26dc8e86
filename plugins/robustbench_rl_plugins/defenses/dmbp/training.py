"""DMBP's non-Markovian loss: the network learns from a history that holds its own estimates."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Adam, Graphed, Learner, ReplayBuffer, TrainContext, Windows, polyak
from robustbench_rl_plugins.defenses.dmbp import DmbpConfig
from robustbench_rl_plugins.defenses.dmbp.direct import DirectInfiller, Stretches
from robustbench_rl_plugins.defenses.dmbp.method import Dmbp
from robustbench_rl_plugins.defenses.dmbp.network import NoisePredictor, remember

START_SHARE = 16  # one training window in this many begins at an episode's first observation
AVERAGE_EVERY = 5
LINEAR_WINDOWS = 50_000
MAX_GRADIENT_NORM = 10
TRACKING_STEPS = 300
TRACKING_NOISE = 0.1


class DmbpLearner(Learner):
    model: Dmbp
    selection = (
        f"negative RMS error, in dataset stds, when it tracks {TRACKING_STEPS} steps of the dataset "
        f"from its own estimates under Gaussian noise of {TRACKING_NOISE}"
    )

    def __init__(self, context: TrainContext[DmbpConfig]) -> None:
        self.config, self.task = config, task = context.config, context.task
        episodes, observations, device = context.dataset.episodes, context.dataset.observations, context.device
        self.model = Dmbp(context)
        self.windows = ReplayBuffer.from_episodes(task, episodes, device).windows
        if self.model.direct:
            self.model.direct.fit(episodes)
            self.streams = Stretches(task, episodes, config.shift).to(device)
        for network in filter(None, (self.model.network, self.model.infiller)):
            if config.standardize:
                network.standardize.fit(observations)
            if network.linear:
                some = self.shifted(self.windows(LINEAR_WINDOWS, config.history, 0))
                network.linear.fit(some.observation, self._last_action(some, config.history), self.model.alpha_bars)
        firsts = torch.stack([torch.tensor(episode.observations[0]).float() for episode in episodes])
        self.model.first_variance, self.model.first = torch.var_mean(firsts, 0, correction=0)
        self.model.to(device)
        self.networks = copy.deepcopy(nn.ModuleList(self.model.children()))  # the model holds their moving average
        self.optimizer = Adam(self.networks.parameters(), config.lr, final_share=config.final_lr)
        self._learn = Graphed(self.learn, device)
        self.alpha_bars = torch.tensor(self.model.alpha_bars, dtype=torch.float64, device=device)
        self.tracked = self.shifted(self.windows(config.validation_episodes, config.history, TRACKING_STEPS - 1))
        self.tracked_noise = TRACKING_NOISE * torch.randn_like(self.tracked.observation)
        self.std = (observations.std(0) + 1e-3).to(device)

    def update(self, step: int) -> Mapping[str, Tensor]:
        config = self.config
        starts = -(-config.batch // START_SHARE)
        parts = [
            vars(self.windows(count, config.history, config.unroll - 1, starts=count_starts))
            for count, count_starts in ((starts, True), (config.batch - starts, False))
        ]
        self.optimizer.decay(step / config.steps)
        loss = self._learn(Windows(**{name: torch.cat([part[name] for part in parts]) for name in parts[0]}))
        if step % AVERAGE_EVERY == 0:
            # Early on, a plain mean of the weights so far, so that the random start is soon forgotten.
            polyak(self.model, self.networks, max(1 - config.average, 1 / (1 + step / AVERAGE_EVERY)))
        return {"noise": loss}

    def learn(self, windows: Windows) -> Tensor:
        windows = self.shifted(windows)
        terms = [self.loss(each, windows) for each in self.networks if isinstance(each, NoisePredictor)]
        terms += [self.streams.loss(each) for each in self.networks if isinstance(each, DirectInfiller)]
        loss = torch.stack(terms).sum()
        self.optimizer.descend(loss, MAX_GRADIENT_NORM)
        return loss

    def shifted(self, windows: Windows) -> Windows:
        """Each window moved as a whole, so that neither its actions nor the data's usual states give away where it is.

        An episode's opening stays in place, because in use, too, episodes start where the dataset's do.
        """
        if not self.config.shift:
            return windows
        moves = (windows.step[:, self.config.history] > 0)[:, None, None]
        offset = self.config.shift * torch.randn_like(windows.observation[:, :1])
        return replace(windows, observation=windows.observation + offset * moves)

    def loss(self, network: NoisePredictor, windows: Windows) -> Tensor:
        """Eq. 7, in which term m has weight m. One diffusion step serves all of a window's terms."""
        config, condition = self.config, network.bind()
        history = windows.observation[:, : config.history]
        level = torch.randint(1, len(network.sinusoids), (len(history),), device=history.device)
        signal, spread = (x.sqrt().float()[:, None] for x in (self.alpha_bars[level], 1 - self.alpha_bars[level]))
        first = (windows.step[:, config.history] == 0)[:, None, None]
        terms = []
        for m in range(1, config.unroll + 1):
            at = config.history + m - 1
            state, noise = windows.observation[:, at], torch.randn_like(history[:, 0])
            noisy = signal * state + spread * noise
            if m == 1:
                opening = self.model.opening(noisy / signal, (spread / signal).square())
                history = torch.where(first, opening[:, None], history)
            predicted = condition(history, self._last_action(windows, at))(noisy, level)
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
