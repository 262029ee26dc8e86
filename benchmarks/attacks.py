"""What the search costs against the bundled `ppo` on Hopper, in CPU time on one core.

Usage: python benchmarks/attacks.py [anneal] [ladder] [--release FOLDER]. It needs [dev]. `ladder` is compared with
the checkout of another release, if one is given.
"""

import argparse
import itertools
import resource
from functools import partial
from pathlib import Path

import speed
import torch
from speed import CPU, HEADER, compare, entry, physics, runs_an_hour, scored, seconds

from robustbench_rl.building.assets import Assets
from robustbench_rl.building.attack_training import Spent
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.catalog import Catalog

# This filter changes nothing, but it makes a victim for which no release has bundled attackers.
LADDER = "run --task hopper --agent ppo --defense ema:alpha=1 --no-baseline --track adversary --device cpu --jobs 1"


def annealing(victim, keys, device=CPU):
    """A function that gives the steps a second of `anneal`'s next update, with its learning."""
    spec, assets = entry(*victim), Assets(reporter=Reporter(True), device=device)
    (attack,) = Catalog().attacks(f"anneal:eps=0.001,{keys}", spec.task.built)
    spent, updates = Spent(), itertools.count()
    learner = assets.workshop(assets.attacker(spec, attack, "strict"), None).learner(spent)

    def rate():
        spent.take_steps()
        taken = seconds(lambda: learner.update(next(updates)))
        return spent.take_steps() / taken

    return rate


def anneal(_):
    bare = partial(physics, "Hopper-v5", [scored("hopper", "ppo")])
    for phase, keys in (("its race", "race=1"), ("its PPO", "starts=0")):
        compare(f"`anneal` in {phase}, against bare `mj_step`", annealing(("hopper", "ppo"), keys), bare, "steps/s", 5)


def ladder(options):
    """The whole command from an empty cache, with the scoring of its cells."""
    ours = runs_an_hour(LADDER)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"| A whole ladder | {3600 / ours:.0f} s, and {peak:.2f} GB in its largest process | |", flush=True)
    if options.release:
        compare(
            "The same, against another release",
            lambda: ours,
            lambda: runs_an_hour(LADDER, options.release),
            "runs/h",
            1,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="FOLDER", type=Path)
    parser.add_argument("names", nargs="*", choices=["anneal", "ladder", []])
    asked = parser.parse_args()
    speed.clock = speed.cpu_time
    torch.set_num_threads(1)
    print(HEADER)
    for name in asked.names or ["anneal", "ladder"]:
        {"anneal": anneal, "ladder": ladder}[name](asked)
