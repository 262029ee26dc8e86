"""What Hopper's agents would keep behind an idealised filter. Usage: python benchmarks/dmbp_floor.py AGENT...

Under Gaussian noise, the best that kinematics can do for a position is a Kalman filter: add up the noisy speeds, and
lean a little on each noisy position. Here the agent sees positions with that filter's error, and its true speeds.
The error has no bias, and it starts at zero. The scores are over validation episodes.
"""

import sys
from dataclasses import replace
from statistics import fmean

import torch

import robustbench_rl
from robustbench_rl import kit, seeds
from robustbench_rl.building.arena import shards
from robustbench_rl.sim.rollout import rollout

TASK, EPISODES, POSITIONS, NOISE = "hopper-medium-replay", 100, 5, 0.1
DT = 0.008  # seconds in a step; with equal noise on positions and speeds, it is the filter's steady gain too


class Idealised(kit.Filter):
    def forward(self, observation, error, context):
        if error is None:
            return observation, torch.zeros_like(observation)
        on_speed, on_position = (NOISE * context.rng.normal(observation.shape) for _ in range(2))
        error = (error + DT * on_speed).lerp(on_position, DT)
        error[:, POSITIONS:] = 0
        return observation + error, error


def score(victim):
    where = {"seed": seeds.VALIDATION, "device": torch.device("cpu")}
    played = [rollout(victim, shard=i, episodes=n, **where) for i, n in shards(EPISODES, victim.task.shard_size)]
    return victim.task.references.normalized(fmean(value for each in played for value in each.returns))


def main(agents):
    for agent in agents:
        victim = robustbench_rl.load_victim(task=TASK, agent=agent)._victim
        clean, filtered = score(victim), score(replace(victim, filters=[Idealised()]))
        print(f"{agent:<28}clean {clean:.1f}, filtered {filtered:.1f}, kept {filtered / clean:.0%}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(sys.argv[1:])
