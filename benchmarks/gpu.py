"""Work on a CUDA device against the same work on one CPU core, and whole commands with and without the device.

Usage: python benchmarks/gpu.py. It needs [dev], and an idle machine. Rates are by the clock.
"""

import sys
from functools import cache, partial

import torch
from attacks import annealing
from speed import CPU, HEADER, HOPPER, MAIN_JOB, compare, decisions, practice, runs_an_hour, scored, scoring, updating

import robustbench_rl
from robustbench_rl.errors import describe
from robustbench_rl.kit import Dataset

SECONDS = 0.5  # of updates, in each turn


@cache
def some_data():
    """An update's time does not depend on what the data holds, and collecting a whole dataset takes a minute."""
    return Dataset(id="some", episodes=scored(HOPPER, "sac"))


def certifying(device):
    return lambda: 10_000 / scoring(robustbench_rl.certify, defense="camp", device=device.type)


def learning(agent, defense, device):
    rate = updating(agent, device, defense, some_data(), warm_up=5)
    return partial(rate, 1 + round(SECONDS * rate(1)))


def attacking(task, agent, defense, device):
    return annealing((task, agent, defense), "starts=0,horizon=16", device)


def denoising(device):
    return partial(decisions, "dmbp:preset=paper", 50, 1, device)


def command(line, gpu, device):
    """`gpu` is how the command is told of the GPU."""
    return partial(runs_an_hour, f"{line} --device {'cpu' if device == CPU else gpu}")


# Each row's title, what makes the function that gives its rate on a device, its unit, and its turns.
ROWS = (
    ("A CartPole certificate", certifying, "episodes/s", 3),
    ("The compiled physics of Hopper", partial(practice, "hopper"), "steps/s", 3),
    *(
        (f"`{agent}`", partial(learning, agent, "none"), "updates/s", 3)
        for agent in ("cql", "cql:preset=paper", "td3bc:preset=paper", "ppo")
    ),
    *(
        (f"`{defense}`", partial(learning, "cql", defense), "updates/s", 3)
        for defense in ("kalman", "dmbp", "dmbp:preset=paper")
    ),
    ("`anneal` against `ppo`", partial(attacking, "hopper", "ppo", "none"), "steps/s", 3),
    *(
        (f"`anneal` against `cql` behind `{defense}`", partial(attacking, HOPPER, "cql", defense), "steps/s", 3)
        for defense in ("dmbp", "kalman")
    ),
    ("Decisions of `dmbp:preset=paper`, 50 at once", denoising, "a second", 1),
    *(
        (f"The README's grid on all cores, with `--device {gpu}`", partial(command, MAIN_JOB, gpu), "runs/h", 1)
        for gpu in ("cuda", "auto")
    ),
)


def main(device):
    print(HEADER)
    failed = False
    for title, make, unit, turns in ROWS:
        try:
            compare(title, make(device), make(CPU), unit, turns)
        except Exception as error:  # the other rows still say something
            print(f"| {title} | failed: {describe(error)[:300]} | |", flush=True)
            failed = True
    return int(failed)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device, so nothing was measured.")
    torch.set_num_threads(1)
    sys.exit(main(torch.device("cuda")))
