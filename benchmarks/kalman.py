"""What a decision costs behind `kalman` and behind DMBP. Usage: python benchmarks/kalman.py

It times `cql` on noisy frames of its own episodes, in CPU time on one thread, with the two defenses taking turns. It
exits with 1 if `kalman` costs more than twice as much anywhere.
"""

import sys
import time
from statistics import median

import numpy as np
import torch

import robustbench_rl

TARGET, NOISE, STEPS, ROUNDS = 2, 0.1, 30, 5
ROBOTS, BATCHES = ("hopper", "walker2d", "halfcheetah"), (1, 50)


@torch.no_grad()
def milliseconds(victim, frames):
    memory = victim.step(frames[0])[1]
    started = time.process_time()
    for frame in frames[1:]:
        memory = victim.step(frame, memory)[1]
    return 1_000 * (time.process_time() - started) / (len(frames) - 1)


def main():
    torch.set_num_threads(1)
    worst, rng = 0, np.random.default_rng(0)
    print("| Task | Episodes | DMBP, ms | `kalman`, ms | Ratio |\n|---|---|---|---|---|")
    for robot in ROBOTS:
        asked = {"task": f"{robot}-medium-replay", "agent": "cql", "device": "cpu", "train": False}
        (episode,) = robustbench_rl.load_victim(**asked).rollout(episodes=1, seed=1)
        victims = [robustbench_rl.load_victim(**asked, defense=name) for name in ("dmbp", "kalman")]
        for batch in BATCHES:
            frames = rng.normal(episode.observations[:STEPS, None].repeat(batch, 1), NOISE)
            rounds = [[milliseconds(victim, frames) for victim in victims] for _ in range(ROUNDS)]
            dmbp, kalman = map(median, zip(*rounds, strict=True))
            worst = max(worst, kalman / dmbp)
            print(f"| `{robot}` | {batch} | {dmbp:.2f} | {kalman:.2f} | {kalman / dmbp:.2f} |", flush=True)
    return worst > TARGET


if __name__ == "__main__":
    sys.exit(main())
