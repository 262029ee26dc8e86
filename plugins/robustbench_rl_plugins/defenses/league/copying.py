"""Copying any agent into PPO's policy, by DAgger (Ross et al. 2011): the copy plays, and the original labels."""

from dataclasses import replace

import torch
from torch import Tensor

from robustbench_rl.kit import Adam, FrozenVictim, Practice, Scene, TrainContext, action_of
from robustbench_rl.plugin import BuildContext, Task
from robustbench_rl_plugins.agents.ppo.policy import PpoPolicy, build
from robustbench_rl_plugins.defenses.league import LeagueConfig

ROUNDS, EPISODES, STEPS = 5, 128, 400
UPDATES, BATCH, LR = 2_500, 512, 2e-3  # in each round
SHAKE = 0.1  # the std of noise on the actions, which shows the copy how to recover
BLUR = 0.5  # that of noise on what the copy sees, as a multiple of eps
EXPLORATION = 0.2


def copy_of(original: FrozenVictim | PpoPolicy, context: TrainContext[LeagueConfig], world: Task) -> PpoPolicy:
    config, device = context.agent_config, context.device
    copy = build(BuildContext(task=context.task, config=config)).to(device)
    optimizer = Adam(copy.actor.layers.parameters(), LR, final_share=0.1)
    features, labels = list[Tensor](), list[Tensor]()

    def play(*, copy_acts: bool) -> list[Tensor]:
        practice = Practice(replace(context, task=world), min(EPISODES, config.envs))
        return _play(practice, original, copy, context, copy_acts=copy_acts)

    copy.standardize.fit(play(copy_acts=False)[0])
    copy.standardize.std.hypot_(torch.tensor(config.least_scale, device=device))
    for done in range(ROUNDS):
        _, read, wanted = play(copy_acts=done > 0)
        inputs, targets = torch.cat(features := [*features, read]), torch.cat(labels := [*labels, wanted])
        optimizer.decay(done / (ROUNDS - 1))
        for rows in torch.randint(len(inputs), (min(UPDATES, 10 * config.steps), BATCH), device=device):
            optimizer.descend(-copy.actor.judge(inputs[rows], targets[rows])[0].mean())
    if copy.actor.log_std is not None:
        copy.actor.log_std.detach().fill_(EXPLORATION).log_()
    return copy


@torch.no_grad()
def _play(
    practice: Practice,
    original: FrozenVictim | PpoPolicy,
    copy: PpoPolicy,
    context: TrainContext[LeagueConfig],
    *,
    copy_acts: bool,
) -> list[Tensor]:
    """The true inputs, what the copy read of them, and the original's choices, in each environment's first episode."""
    task, bounded, blur, rows = context.task, copy.range, BLUR * context.config.eps, []
    running, memory = practice.first, None
    state = practice.true.new_zeros(len(running), copy.memory.size)
    for _ in range(min(STEPS, task.horizon)):
        true = practice.observe(lambda stacks: Scene(observation=stacks, policy=copy.actor))
        if isinstance(original, PpoPolicy):
            action = action_of(original.to_task(original.output(true, true[:, :0])), task)
        else:
            response, memory = original.step(true[:, -task.observation_space.shape[0] :], memory)
            action = response.action
        wanted = bounded.to_unit(action).clamp(-1, 1) if bounded else action
        x = copy.inputs(true + blur * torch.randn_like(true))
        features = copy.features(x, state := copy.memory(x, state))
        rows.append((true[running], features[running], wanted[running]))
        if bounded:
            choice = (copy.actor(features) if copy_acts else wanted) + SHAKE * torch.randn_like(wanted)
        else:
            choice = copy.actor.sample(features) if copy_acts else wanted
        practice.step(copy.to_task(choice))
        if not (running := running & ~practice.first).any():
            break
    return [torch.cat(column) for column in zip(*rows, strict=True)]
