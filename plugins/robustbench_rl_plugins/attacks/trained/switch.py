"""An error whose signs follow the state, ε·sign(b + Wz), so that it can keep time with a gait.

z holds the state's first principal components. Under an episode's budget, one more such function of z and the time
decides what share of the budget that is left to spend now.
"""

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, AttackTrainContext, Standardizer
from robustbench_rl.plugin import BuildContext
from robustbench_rl_plugins.attacks.trained import SwitchConfig
from robustbench_rl_plugins.attacks.trained.evolution import Evolution, Evolved
from robustbench_rl_plugins.attacks.trained.offset import on_surface
from robustbench_rl_plugins.attacks.trained.watching import clean_sample

LIMIT = 5.0  # in stds: an attacked victim goes where a clean one never does


class Switch(Evolved):
    axes: Tensor

    def __init__(self, context: BuildContext[SwitchConfig]) -> None:
        (size,), self.gated = context.task.observation_space.shape, context.config.per == "episode"
        features = min(size, context.config.features)
        self.layout = (size + self.gated, 1 + features + self.gated)
        super().__init__(self.layout[0] * self.layout[1])
        self.standardize = Standardizer(size)
        self.register_buffer("axes", torch.zeros(size, features))

    def perturb(self, observation: Tensor, context: AttackContext) -> Tensor:
        z, ball = (self.standardize(observation) @ self.axes).clamp(-LIMIT, LIMIT), context.ball
        one = torch.ones_like(z[:, :1])
        time = [one * (4 * context.step / context.task.horizon)] if self.gated else []
        output = (self.own_genes(context).unflatten(1, self.layout) @ torch.cat([one, z, *time], 1)[..., None])[..., 0]
        if self.gated:
            output, gate = output[:, :-1], output[:, -1]
            ball = ball.with_radius(ball.radius * (gate - 2).sigmoid())
        return on_surface(ball, output)


class SwitchSearch(Evolution):
    def __init__(self, context: AttackTrainContext[SwitchConfig]) -> None:
        model = Switch(context).to(context.device)
        frames = clean_sample(context, lambda observation, _: observation)
        model.standardize.fit(frames)
        standard = model.standardize(frames)
        variances, axes = torch.linalg.eigh(standard.T @ standard / len(standard))
        count = model.axes.shape[1]
        model.axes.copy_((axes / variances.clamp_min(0.01).sqrt())[:, -count:])
        direction = context.load_attack(f"offset:effort={context.config.effort}").direction
        model.genes.view(model.layout)[: len(direction), 0] = direction.clamp(-1, 1)
        std = torch.full(model.layout, 0.5)
        std[:, 0] = 0.7
        super().__init__(context, model, std.flatten())
