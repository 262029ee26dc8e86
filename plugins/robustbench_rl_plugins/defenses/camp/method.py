"""CAMP (Wang et al., USENIX Security 2025).

A *reference* network is DQN on noisy frames. The *primary* network, which is deployed, never sees a reward. It
imitates the reference's actions, and a hinge λ·max(0, η − (Q(a₁) − Q(a₂))) widens the gap between its best two.
The two take turns to act, so that together they use DQN's budget of environment steps, and keep a buffer each.
"""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from robustbench_rl.kit import Adam, Graphed, TrainContext
from robustbench_rl_plugins.agents.dqn.method import MAX_GRADIENT_NORM, Dqn
from robustbench_rl_plugins.agents.dqn.network import QNetwork
from robustbench_rl_plugins.defenses.camp import CampConfig, share


def primary_loss(primary: Tensor, reference: Tensor, config: CampConfig) -> Tensor:
    """From the two networks' Q-values, each of shape (batch, actions).

    `slides` imitates the reference's softmax, and counts the hinge where the reference ranks the primary's best
    two actions the same way. `released` imitates its argmax, averages the hinge over the rows where both choose
    the same action, and lets gradients flow through a ranged η.
    """
    top, actions = primary.topk(2)
    eta = primary.max() - primary.min() if config.eta == "range" else primary.new_full((), config.eta)
    if config.form == "released":
        chosen = reference.argmax(1)
        agree = actions[:, 0] == chosen
        hinge = (F.relu(eta - top[:, 0] + top[:, 1]) * agree).sum() / agree.sum().clamp_min(1)
        return F.cross_entropy(primary, chosen) + config.lam * hinge
    first, second = reference.gather(1, actions).T
    hinge = (F.relu(eta.detach() - top[:, 0] + top[:, 1]) * (first >= second)).mean()
    return F.cross_entropy(primary, reference.softmax(1)) + config.lam * hinge


class Camp(Dqn):
    def __init__(self, context: TrainContext[CampConfig]) -> None:
        self.camp, config, sigma = context.config, context.agent_config, context.config.sigma
        if self.camp.distill:
            reference = context.load_agent(defense=f"gaussian-aug:sigma={sigma}")
            primary = copy.deepcopy(reference).requires_grad_(True)
        else:
            reference, primary = QNetwork(context.task, config), QNetwork(context.task, config)
        super().__init__(context, reference)
        self.model = primary.to(context.device)
        self.primary_optimizer = Adam(primary.parameters(), config.lr, final_share=config.final_lr)
        self.updates = config.steps * share(context)
        # A finished reference gathers nothing, so its buffer is free.
        self.own_experience = None if self.camp.distill else self.new_experience(context)
        self._imitate = Graphed(self.imitate, context.device)

    def update(self, step: int) -> Mapping[str, Tensor]:
        config, experience, losses = self.config, self.own_experience or self.experience, {}
        turn, within = divmod(step, config.burst)
        if self.camp.distill:
            if within == 0:
                self.gather(experience, self.model, config.final_exploration)
        else:
            if within == 0 and turn % 2 == 0:
                self.gather(self.experience, self.network, self.epsilon(step))
            if within == 0 and (turn % 2 == 1 or turn == 0):
                self.gather(experience, self.model, self.epsilon(step))
            losses["reference"] = self.learn(step)
        self.primary_optimizer.decay(step / self.updates)
        return losses | {"primary": self._imitate(experience.sample(config.batch, config.gamma).observation)}

    def imitate(self, observation: Tensor) -> Tensor:
        with torch.no_grad():
            reference = self.network(observation)
        loss = primary_loss(self.model(observation), reference, self.camp)
        self.primary_optimizer.descend(loss, MAX_GRADIENT_NORM)
        return loss

    def budget(self) -> Mapping[str, int]:
        return {"env_steps": sum(each.steps for each in (self.experience, self.own_experience) if each)}
