"""Where DMBP's error on clean observations comes from. Usage: python benchmarks/dmbp_bias.py [AGENT] [DEFENSE]

Each row is DMBP's error on Hopper's five positions, in the dataset's stds, over validation episodes with no attack.
DEFENSE needs a fixed k. The rows add one cause at a time.
"Steady" is the size of the mean error, and "in all" is the root mean square.
"""

import sys
from itertools import islice

import numpy as np
import torch

import robustbench_rl
from robustbench_rl import seeds
from robustbench_rl.sim.rollout import rollout
from robustbench_rl_plugins.defenses.dmbp.network import remember

TASK, EPISODES, STEPS, POSITIONS = "hopper-medium-replay", 10, 250, 5


def play(victim):
    """The true states and the actions, by step and episode, until the first episode ends."""
    steps = []
    where = {"seed": seeds.VALIDATION, "shard": 0, "device": torch.device("cpu")}
    rollout(victim, episodes=EPISODES, horizon=STEPS, observer=steps.append, **where)
    whole = [step for step in steps if len(step.rows) == EPISODES]
    return (torch.tensor(np.array([getattr(s, name) for s in whole])).float() for name in ("observation", "action"))


@torch.no_grad()
def errors(dmbp, states, actions, *, own_history):
    length, found = dmbp.config.history, []
    history = states[:length].transpose(0, 1)
    for state, action in islice(zip(states[1:], actions, strict=False), length - 1, None):
        estimate = dmbp.reverse(state, history, action.clamp(*dmbp.bounds), dmbp.config.k, None)
        history = remember(history, estimate if own_history else state)
        found.append(estimate - state)
    return (torch.cat(found) / dmbp.network.standardize.std)[:, :POSITIONS]


def main(agent="bcq", defense="dmbp:k=3"):
    plain, defended = (robustbench_rl.load_victim(task=TASK, agent=agent, defense=d)._victim for d in ("none", defense))
    dmbp, own, closed = defended.filters[0], [*play(plain)], [*play(defended)]
    rows = {
        "true history, actions from true states": errors(dmbp, *own, own_history=False),
        "its own history, actions from true states": errors(dmbp, *own, own_history=True),
        "its own history, actions from its estimates": errors(dmbp, *closed, own_history=True),
    }
    for name, error in rows.items():
        steady, whole = error.mean(0).square().mean().sqrt(), error.square().mean().sqrt()
        print(f"{name:<46}steady {steady:.3f}, in all {whole:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
