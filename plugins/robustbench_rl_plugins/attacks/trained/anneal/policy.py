"""The attacker: a linear rule of the true state, to which a network adds.

Their sum is the way in which to move the victim's action, and one gradient step then gives the errors. Where the victim
has no gradient, it is the errors themselves. The network also sees two fading traces of the attacker's own choices,
which are what a victim's memory holds of them.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from robustbench_rl.kit import Attack, AttackContext, Ball, PpoActor, Standardizer
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.slopes import Slopes
from robustbench_rl_plugins.attacks.trained import AnnealConfig
from robustbench_rl_plugins.attacks.trained.offset import on_surface

LIMIT = 6.0  # in stds
RATES = {"fast": 0.2, "slow": 0.05}  # at which the traces follow the choices, at each step
SHARPNESS = 1.5  # the best error is mostly a corner of the ball
SAMPLES = 4  # draws averaged, if the victim is random
TIMED = 500  # in a task no longer than this, the network is told the time
SETTLING = 0.08  # the share of a training episode in which any victim is far from its usual states


class Anneal(Attack, nn.Module):
    reads_unattacked = False
    rule: Tensor

    def __init__(self, context: BuildContext[AnnealConfig]) -> None:
        super().__init__()
        self.task, self.config = context.task, context.config
        self.timed = self.task.horizon <= TIMED
        self.standardize = Standardizer(self.task.input_shape[0])
        self.slopes = Slopes(SAMPLES, count_zeros=False)
        self.fit_to(steers=False, hold=1)
        self.radius: Tensor | None = None
        """While it trains: each row's budget."""
        self.rules: Tensor | None = None
        """While rules race: each row's own."""
        self.farthest = torch.zeros(())
        """While rules race: how far each row's state has been from the usual ones."""
        self.chosen: tuple[Tensor, Tensor, Tensor] | None = None
        """While the network trains: what it saw, what it gave, and what was drawn. None asks for the next choice."""

    def fit_to(self, *, steers: bool, hold: int) -> None:
        """Start afresh, in the form that suits a victim. The network's choice is kept for `hold` steps."""
        (states,), (size,) = self.task.input_shape, self.config.perturbed_shape(self.task)
        self.probes, self.hold, self.outputs = steers, hold, self.task.action_size if steers else size
        self.inputs = states + len(RATES) * self.outputs + self.timed
        self.actor = PpoActor(self.inputs, self.outputs, discrete=False)
        self.register_buffer("rule", torch.zeros(self.outputs, 1 + states))
        self.register_buffer("form", torch.tensor([steers, hold]))

    def load_state_dict(self, state_dict: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
        steers, hold = state_dict["form"].tolist()
        if steers != self.probes:
            self.fit_to(steers=bool(steers), hold=hold)
        self.hold = hold
        return super().load_state_dict(state_dict, *arguments, **keywords)

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        with torch.no_grad():
            choice = self._choose(self.standardize(context.true_input).clamp_(-LIMIT, LIMIT), context)
        ball = context.ball if self.radius is None else context.ball.with_radius(self.radius)
        if self.probes:
            return self._steer(choice, ball, context)
        return on_surface(ball, choice) if ball.norm == "l2" else ball.at(SHARPNESS * choice)

    def _choose(self, state: Tensor, context: AttackContext) -> Tensor:
        memory = context.memory
        if self.rules is None:
            ruled = nn.functional.linear(state, self.rule[:, 1:], self.rule[:, 0])
        else:
            ruled = self.rules[..., 0] + (self.rules[..., 1:] * state[:, None]).sum(2)
            if context.step >= SETTLING * min(self.config.horizon, self.task.horizon) - 1:
                self.farthest = self.farthest.maximum(state.norm(dim=1))
        learning = self.radius is not None and self.rules is None
        if "added" not in memory or (self.chosen is None if learning else context.step % self.hold == 0):
            traces = [memory.get(name, torch.zeros_like(ruled)) for name in RATES]
            time = [2 * context.elapsed[:, None] / self.task.horizon - 1] if self.timed else []
            features = torch.cat([state, *traces, *time], 1)
            added = output = self.actor(features)
            if learning:
                added = self.actor.sample_output(output)
                self.chosen = features, output, added
            made = (SHARPNESS * (ruled + added)).clamp(-1, 1)
            memory["added"] = added
            for (name, rate), trace in zip(RATES.items(), traces, strict=True):
                memory[name] = trace.lerp(made, 1 - (1 - rate) ** self.hold)
        return ruled + memory["added"]

    def _steer(self, aim: Tensor, ball: Ball, context: AttackContext) -> Tensor:
        self.slopes.samples = SAMPLES if self.radius is None else 1  # training has noise enough of its own
        self.slopes.begin(ball.center, context)

        def gain(x: Tensor) -> Tensor:
            return (context.victim(self.slopes.draws(x, context)).output.mean(0).nan_to_num(0, 0, 0) * aim).sum(1)

        gradient = self.slopes.at(gain, ball.center, context, first=False)[1]
        if self.radius is None:
            self.slopes.finish(context)
        else:  # nobody reads a training's flags, and raising them makes a GPU wait
            self.slopes.faults.clear()
        return ball.project(ball.center + ball.step(gradient, ball.radius))
