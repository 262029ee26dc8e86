"""PPO for the attacker's network, on episodes that restart as they end, while the budget keeps the victim near half."""

from typing import Any

import torch
from torch import Tensor

from robustbench_rl.kit import (
    AttackTrainContext,
    Ppo,
    PpoSettings,
    Stream,
    Stretch,
    TanhNetwork,
    generalised_advantages,
)
from robustbench_rl_plugins.attacks.trained import AnnealConfig
from robustbench_rl_plugins.attacks.trained.anneal.baseline import Baseline
from robustbench_rl_plugins.attacks.trained.anneal.policy import Anneal

SETTINGS = PpoSettings(lr=3e-3, final_lr=0.3, gamma=0.98, lam=0.9, clip=0.25, epochs=3, minibatches=8, entropy=0.002)
"""Its discounts are for each choice. The final rate is for an attacker that has already been trained."""
CHOICES, FEWEST_SAMPLES = 16, 1_024  # between lessons: in each row, and in all
STEPS, SHORT_EPISODES = 768, 8  # in an update: this many steps or, if that is less, so many whole episodes
KEPT, GAIN = 0.6, 0.05  # the budget moves to leave the victim this share, which is more than the mean choice leaves
JITTER = 0.1  # of each row's budget
WAIT = 0.75  # of a training episode
UNIT_RATE = 0.3


class Descent:
    def __init__(self, context: AttackTrainContext[AnnealConfig], baseline: Baseline, model: Anneal) -> None:
        config, device = context.config, context.device
        self._context, self._baseline, self._model = context, baseline, model
        critic = TanhNetwork.through([model.inputs + 2, 64, 64, 1]).to(device)
        [*critic.parameters()][-2].detach().mul_(0.1)  # the last weights, so that it starts by expecting little
        self.ppo = Ppo(model.actor, SETTINGS, critic=critic)
        self.unit = torch.tensor(0.1, device=device)
        """The size of the critic's targets."""
        self.felled = torch.tensor(False)
        self._shares = torch.linspace(-1, 1, max(32, config.episodes // 2), device=device)

    def advance(self, budget: float, *, trained: bool, first: bool) -> float:
        """Train on one stream of episodes, and return the budget that this has led to.

        A `trained` attacker has a way of winning to lose. So in its `first` update it waits for the critic, it learns
        more slowly, and once it has felled the victim it is paid for nothing else.
        """
        self.ppo.decay(trained)
        model, config, baseline, rows = self._model, self._context.config, self._baseline, len(self._shares)
        least, most, choices = config.eps, config.eps * config.ceiling, max(CHOICES, FEWEST_SAMPLES // rows)
        lesson = choices * model.hold
        with self._context.stream(model, rows, horizon=baseline.cut) as stream:
            model.radius = torch.full_like(self._shares, budget)
            self._play(stream)  # the paper protocol does not ask the attacker about the first step
            lessons = range(0, min(STEPS, SHORT_EPISODES * baseline.cut), lesson)
            for begun in lessons:
                model.radius = (budget * (1 + JITTER * self._shares)).clamp(least, most)
                steps = [self._play(stream) for _ in range(choices)]
                features, outputs, drawn, *columns = map(torch.stack, zip(*steps, strict=True))
                played = Stretch(*columns)
                falls = bool(played.terminated.any())
                self.felled |= falls and trained
                # On the way down, slowing the victim would distract from felling it.
                harm = baseline.harm(played, only_ends=bool(self.felled) or (falls and least < budget < most))
                self._learn(
                    features, outputs, drawn, played, harm, waits=trained and first and begun < WAIT * baseline.cut
                )
                if begun >= min(baseline.cut / 2, lessons[-1]):  # until then, no episode has got far
                    kept = min(max(baseline.kept_overall(played), 0.02), 1)
                    budget = min(max(budget * (kept / KEPT) ** (GAIN * lesson / 64), least / (1 + JITTER)), most)
        model.radius = None
        return budget

    def _play(self, stream: Stream) -> tuple[Tensor, ...]:
        """One choice, and then what came of it."""
        self._model.chosen = None
        played = stream.play(self._model.hold)
        return *(self._model.chosen or ()), *played

    def state_dict(self) -> dict[str, Any]:
        return {"ppo": self.ppo.state_dict(), "unit": self.unit, "felled": self.felled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ppo.load_state_dict(state["ppo"])
        self.unit.copy_(state["unit"])
        self.felled.copy_(state["felled"])

    @torch.no_grad()
    def _learn(
        self, features: Tensor, outputs: Tensor, drawn: Tensor, played: Stretch, harm: Tensor, *, waits: bool
    ) -> None:
        """The critic is also told each row's budget and its episode's age. The last choice only gives a value."""
        told = torch.stack([2 * played.age / self._baseline.cut - 1, self._shares.expand_as(harm)], -1)
        situations = torch.cat([features, told], -1)
        values = self.unit * self.ppo.critic(situations)[..., 0]
        ends = played.terminated[:-1], played.ended[:-1]
        gains = generalised_advantages(harm[:-1], values, *ends, SETTINGS.gamma, SETTINGS.lam)
        targets = gains + values[:-1]
        self.unit.lerp_(targets.square().mean().sqrt() + 1e-9, UNIT_RATE)
        before = self.ppo.actor.judge_output(outputs, drawn)[0]
        columns = features, drawn, before, self.ppo.standardised(gains) * (not waits), situations, targets / self.unit
        self.ppo.study(*(x[: len(gains)].flatten(0, 1) for x in columns))
