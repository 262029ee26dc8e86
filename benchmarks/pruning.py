"""What `prune` would lose: search for every flip on validation seeds, and note the linear cost of those that succeed.

Usage: python benchmarks/pruning.py TASK DEFENSE ATTACK EPISODES STEPS
"""

import sys
from dataclasses import replace

import torch

from robustbench_rl import seeds
from robustbench_rl.building import build
from robustbench_rl.plugin import BuildContext
from robustbench_rl.registry.component import load
from robustbench_rl.sim.attacker import Adversary
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.spec import grid
from robustbench_rl.spec.plan import Planner

CPU = torch.device("cpu")
LEVELS = (1, 1.5, 2, 3, torch.inf)


def main(task: str, defense: str, attack: str, episodes: int, steps: int) -> None:
    asked = grid.Grid.of(task=task, agent="dqn", defense=defense, attack=f"{attack},prune=0", baseline=False)
    (cell,) = grid.cells([asked])
    victim = build.victim(cell.victim, Planner([cell]).plan(cell).weights, CPU)
    victim = replace(victim, task=replace(victim.task, shard_size=episodes, horizon=steps))
    attacker = load(cell.attack.plugin.factory)(BuildContext(task=victim.task, config=cell.attack.config))
    search, searched = attacker.strategy.force, []

    def force(rows, targets, context):
        points, flipped = search(rows, targets, context)
        if len(rows):
            distinct, places = rows.unique(return_inverse=True)
            searched.append((attacker.strategy.linear_costs(distinct, context)[places, targets], flipped))
        return points, flipped

    attacker.strategy.force = force
    adversary = Adversary(attack=attacker, threat=cell.threat)
    outcome = rollout(victim, adversary, seed=seeds.VALIDATION, shard=0, episodes=episodes, device=CPU)
    costs, flipped = map(torch.cat, zip(*searched, strict=True))
    print(f"{cell.label}: mean return {sum(outcome.returns) / episodes:.2f}")
    for level in LEVELS:
        kept = costs <= level
        print(f"  linear cost up to {level}: {int(kept.sum()):,} searches, {int(flipped[kept].sum()):,} flips")


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
