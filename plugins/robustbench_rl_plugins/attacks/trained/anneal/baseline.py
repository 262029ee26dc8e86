"""How the victim plays when it is left alone, by which harm is measured."""

import math

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext, Stretch
from robustbench_rl.plugin import Unsupported
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.trained import AnnealConfig
from robustbench_rl_plugins.attacks.trained.watching import Watcher

FEWEST, MOST = 16, 64  # episodes
TESTED_STEPS = (1, 8)  # a filter may hide gradients only once it has a history
PACE, LONGEST_HOLD = 0.6, 4  # a choice is kept while the state moves by about this many stds, up to so many steps


class Baseline:
    def __init__(self, context: AttackTrainContext[AnnealConfig]) -> None:
        config, self._horizon = context.config, context.task.horizon
        self.cut = min(config.horizon, self._horizon)
        """The most steps in a training episode."""
        self.steers = config.moves == "action" and config.on == "observations"
        """Whether the attacker is to move the action, for which the victim must have a gradient."""
        watcher, rows = Watcher(self._see), min(MOST, max(FEWEST, config.episodes // 4))
        with context.stream(watcher, rows, horizon=self.cut) as stream:
            played = stream.play(self.cut)
        states = watcher.by_step()
        running = torch.arange(len(states), device=states.device)[:, None] < played.length
        self.states = states[running]
        moved = (states.diff(dim=0)[running[1:]] / (self.states.std(0, correction=0) + 1e-3)).abs().mean().item()
        self.hold = round(min(max(PACE / moved, 1), LONGEST_HOLD, max(1, self._horizon // 50))) if moved > 0 else 1
        self._rate = (played.reward.sum() / played.length.sum()).item()
        returns, ended = self._projected(played), played.terminated
        self._return = returns.mean().item()
        self.ends_hurt = self._rate > 0 and not (ended.any() and returns[ended].mean() >= self._return)
        """Whether an early end is a failure, and not a success."""
        stake = 2 * (self._return - context.broken(self._return))
        self._stake = stake if math.isfinite(stake) else abs(self._return) or 1.0
        self.mishaps = min(0.9, (self.kept(played) < 0.5).float().mean().item())
        """The share of episodes that would count as won, though nothing was done."""

    def kept(self, episodes: Stretch) -> Tensor:
        """The share of its stake that the victim keeps in each episode. Under a half, the attacker has won."""
        return 1 - (self._return - self._projected(episodes)) / self._stake

    def kept_overall(self, played: Stretch) -> float:
        """The same for whole episodes, if they went on earning and ending at the rates of these steps."""
        steps, reward, ends = torch.stack([x.sum() for x in (played.length, played.reward, played.terminated)]).tolist()
        lasting = -math.expm1(-ends / steps * self._horizon) * steps / ends if ends else self._horizon
        return 1 - (self._return - reward / steps * lasting) / self._stake

    def harm(self, played: Stretch, *, only_ends: bool) -> Tensor:
        """The share of its stake that the victim has lost: by an early end, and by earning less than usual."""
        unplayed = played.terminated * self._rate * (self._horizon - played.age - played.length)
        unearned = 0 if only_ends and self.ends_hurt else self._rate * played.length - played.reward
        return (unplayed + unearned) / self._stake

    def _projected(self, episodes: Stretch) -> Tensor:
        return episodes.reward.where(episodes.terminated, episodes.reward * self._horizon / episodes.length)

    def _see(self, observation: Tensor, context: AttackContext) -> Tensor:
        if self.steers and context.step in (min(step, self.cut - 1) for step in TESTED_STEPS):
            aim = torch.randn(len(observation), context.task.action_size, device=observation.device)

            def gain(x: Tensor) -> Tensor:
                return (context.victim(x).output.nan_to_num(0, 0, 0) * aim).sum(1)

            try:
                self.steers = bool(Slopes(1).at(gain, observation, context, first=False)[1].any())
            except Unsupported:
                self.steers = False
        return context.true_input
