"""The gradient attack against noise of the same budget, on every CartPole agent in the zoo.

Usage: python benchmarks/cartpole_attacks.py RESULTS_FOLDER
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

import robustbench_rl

SUITE = Path(__file__).parents[1] / "leaderboards/suites/cartpole-zoo.toml"

if __name__ == "__main__":
    victims = defaultdict(dict)
    for result in robustbench_rl.run(suite=SUITE, episodes=200, out=sys.argv[1]):
        victims[result.task, result.agent, result.defense][result.attack] = result.returns
    print("| Task | Agent | Defense | none | uniform | pgd | p that pgd is weaker |\n" + "|---" * 7 + "|")
    for victim, returns in victims.items():
        pgd, uniform = returns["pgd:eps=1"], returns["uniform:eps=1"]
        p = 1.0 if pgd == uniform else stats.ttest_rel(pgd, uniform, alternative="greater").pvalue
        print("|", " | ".join([*victim, *(f"{np.mean(each):.0f}" for each in returns.values()), f"{p:.3f}"]), "|")
