"""A few steps of a victim, which show a change in whatever its code or its environment reads."""

import math

import torch

from robustbench_rl import seeds
from robustbench_rl.sim.rollout import Step, rollout
from robustbench_rl.sim.victim import Victim

REPLAY_EPISODES, REPLAY_STEPS = 2, 30


def replay(victim: Victim) -> list[float]:
    """Sums over the first observations, actions and rewards on validation seeds. Empty where they do not repeat."""

    def sums() -> list[float]:
        steps, count = list[Step](), min(REPLAY_EPISODES, victim.task.shard_size)
        rollout(
            victim,
            seed=seeds.VALIDATION,
            shard=0,
            episodes=count,
            device=torch.device("cpu"),
            horizon=REPLAY_STEPS,
            observer=steps.append,
        )
        columns = zip(*((step.next_observation, step.action, step.reward) for step in steps), strict=True)
        totals = [[part.sum(dtype=float) for part in column] for column in columns]
        return [float(f"{sum(place * each for place, each in enumerate(column, 1)):.9g}") for column in totals]

    return first if (first := sums()) == sums() and all(map(math.isfinite, first)) else []
