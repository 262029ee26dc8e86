"""A Kalman filter on a learned model. It is told nothing of the fault, and judges it from the readings."""

from typing import NamedTuple

import torch
from torch import Tensor

from robustbench_rl.kit import Filter, Prediction, StepContext, WorldModel
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.defenses.kalman import KalmanConfig
from robustbench_rl_plugins.defenses.kalman.belief import JITTER, Belief, updated
from robustbench_rl_plugins.defenses.kalman.noise import Gauge

REACH = 3**0.5  # in stds: how far from the mean the model's slopes are measured
MODEL_STDS, NOISE_STDS = 3.0, 10.0  # an error beyond these is put down to the model, in that sensor alone
RARELY = 0.001  # the share of the data's steps in which a sensor may repeat, for a repeat to count as a lost reading
LAG_MARGIN, LAG_DECAY, LAG_FREEDOM = 15.0, 0.95, 4.0  # for the log likelihoods of lags, under Student's t


class Memory(NamedTuple):
    belief: Belief
    """About the frame that the last reading was taken from."""
    gauge: Gauge
    noise: Tensor
    first: Tensor
    """How far the first reading was from the usual start."""
    starts: Tensor
    """The variance of the starts."""
    trust: Tensor
    """The gain that the first reading got, until the second has shown whether that was right. Then zero."""
    reading: Tensor
    seen: Tensor
    """1 in the sensors whose last reading was neither hidden nor lost."""
    lossy: Tensor
    """1 once any reading has been lost."""
    actions: Tensor
    """The last ones, newest first."""
    misfits: Tensor
    """For each lag, how badly its action has explained the readings."""


class Kalman(Filter):
    def __init__(self, context: BuildContext[KalmanConfig]) -> None:
        super().__init__()
        self.config, self.model = context.config, WorldModel(context.task, context.config.hidden)
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, observation: Tensor, state: Memory | None, context: StepContext) -> tuple[Tensor, Memory]:
        seen = torch.ones_like(observation) if context.mask is None else (~context.mask).float()
        if state is None:
            state = self._start(observation, seen, context.last_action)
            return state.belief.mean, state
        # Gradients hold the judgements of the fault fixed. Theirs are steep and local, and would mislead an attack.
        before, change = state.belief, (observation - state.reading).detach()
        seen, lossy = self._arrived(observation, seen, state)

        actions = torch.cat([context.last_action[:, None], state.actions[:, :-1]], 1)
        guesses = self.model(before.mean[:, None].expand(-1, actions.shape[1], -1), actions)
        misfits = self._misfits(state, guesses, change, both := seen * state.seen)
        lag = torch.cat([misfits[:, :1] - LAG_MARGIN, misfits[:, 1:]], 1).argmin(1, True)
        action, mean, variance = (_at(lag, each) for each in (actions, guesses.observation, guesses.variance))
        caution = self.config.caution * (1 + state.gauge.model_errors(state.noise, variance))
        covariance = self._covariance(before, action, mean, caution * variance)

        spread = covariance.diagonal(dim1=1, dim2=2).float()
        growth = spread - before.variance - (caution - 1) * variance
        gauge = state.gauge.after(change - (mean - before.mean), growth, both)
        noise = gauge.noise
        reading = observation - _bias(state.first, state.starts + noise)
        # The first reading may have been trusted too much, and the model may have failed.
        regret = (state.trust - state.starts / (state.starts + noise)).relu()
        mean = mean - regret * state.first
        failure = ((reading - mean).square() - MODEL_STDS**2 * spread - NOISE_STDS**2 * noise).relu().detach() * seen
        belief = updated(mean, covariance + torch.diag_embed(regret * state.starts + failure), reading, noise, seen)

        start = state.first, state.starts, torch.zeros_like(regret)
        state = Memory(belief, gauge, noise, *start, observation, seen, lossy, actions, misfits)
        return self._caught_up(belief.mean, actions, lag), state

    def _start(self, observation: Tensor, seen: Tensor, action: Tensor) -> Memory:
        spread = (self.model.starts.var(0) + (1e-3 * self.model.step_std).square()).expand_as(observation)
        error = (observation - (usual := self.model.starts.mean(0))) * seen
        gauge = Gauge.start(error.detach(), spread, seen)
        gain = seen * spread / (spread + (noise := gauge.noise))
        belief = Belief(usual + gain * error, torch.diag_embed((spread * (1 - gain + JITTER)).sqrt()))
        actions = action[:, None].repeat(1, self.config.delay + 1, 1)
        lossy, misfits = torch.zeros_like(seen[:, :1]), torch.zeros_like(actions[..., 0])
        return Memory(belief, gauge, noise, error, spread.clone(), gain, observation, seen, lossy, actions, misfits)

    def _arrived(self, observation: Tensor, seen: Tensor, state: Memory) -> tuple[Tensor, Tensor]:
        """A reading that repeats exactly was lost. One that rests at its sensor's limit is no proof of that."""
        model = self.model
        repeated = seen * ((observation == state.reading) & (model.repeats < RARELY))
        inside = (model.low < observation) & (observation < model.high)
        lossy = state.lossy.maximum((repeated * inside).amax(1, True))
        return seen - lossy * repeated, lossy

    def _misfits(self, state: Memory, guesses: Prediction, change: Tensor, valid: Tensor) -> Tensor:
        jumps = (state.belief.mean + change)[:, None] - guesses.observation
        scale = self.config.caution * guesses.variance.mean(1) + 2 * state.noise + state.belief.variance
        terms = (1 + jumps.square() / (LAG_FREEDOM * scale[:, None])).log() * valid[:, None]
        return LAG_DECAY * state.misfits + (LAG_FREEDOM + 1) / 2 * terms.sum(2)

    def _covariance(self, before: Belief, action: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Of the prediction: the last belief's, carried through the model by divided differences, plus its own."""
        points = before.mean[:, None] + REACH * before.root.mT
        slopes = ((self._moved(points, action) - mean[:, None]) / REACH).double()
        std, surprise = variance.sqrt().double(), self.model.surprise
        surprise = (surprise + surprise.T) / 2 + 0.01 * torch.eye(len(surprise), device=surprise.device)
        return torch.baddbmm(std[:, None] * std[:, :, None] * surprise.double(), slopes.mT, slopes)

    def _moved(self, points: Tensor, action: Tensor) -> Tensor:
        """Half of a step's work, and the same for every reading that an attack tries. So a CPU keeps the last one."""
        keeps = points.is_cpu and not (torch.compiler.is_compiling() or points.requires_grad or action.requires_grad)
        if keeps and (last := self._last) and points.equal(last[0]) and action.equal(last[1]):
            return last[2]
        moved = self.model.expected(points, action[:, None].expand(-1, points.shape[1], -1))
        if keeps and not moved.requires_grad:
            self._last = points, action, moved
        return moved

    def _caught_up(self, estimate: Tensor, actions: Tensor, lag: Tensor) -> Tensor:
        """The present frame, predicted across the lag. A CPU skips the steps that no row needs."""
        skips = lag.is_cpu and not torch.compiler.is_compiling()
        for age in reversed(range(int(lag.max()) if skips else self.config.delay)):
            estimate = self.model.expected(estimate, actions[:, age]).where(lag > age, estimate)
        return estimate


def _bias(first: Tensor, variance: Tensor) -> Tensor:
    """What the starts' spread and the noise leave unexplained of the first reading, once that is beyond doubt."""
    size, ratios = first.shape[1], first.square() / variance
    certain = ratios.sum(1, True) > size + 5 * (2 * size) ** 0.5 + 20  # far out in χ²'s tail, for any size
    return first * certain * (1 - 1 / ratios.clamp_min(1))


def _at(lag: Tensor, by_lag: Tensor) -> Tensor:
    return by_lag.gather(1, lag[:, :, None].expand(-1, -1, by_lag.shape[2]))[:, 0]
