"""CAMP against its baselines: the mean over training seeds of each seed's own certificate, with a 95% interval.

This compares methods. It is not itself a certificate. Usage: python benchmarks/camp_seeds.py RESULTS_FOLDER
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import stats

import robustbench_rl

RADII = [0, 0.2, 0.4, 0.6]
SUITE = Path(__file__).parents[1] / "leaderboards/suites/camp-seeds.toml"

if __name__ == "__main__":
    curves = defaultdict(list)
    for certificate in robustbench_rl.certify(suite=SUITE, radius=RADII, out=sys.argv[1]):
        curves[certificate.defense].append(certificate.certified)
    print("| Defense |", " | ".join(f"τ = {radius}" for radius in RADII), "|\n|---|" + "---|" * len(RADII))
    for defense, rows in curves.items():
        lows, highs = stats.ttest_1samp(rows, 0).confidence_interval()
        cells = [f"{m:.0f} [{low:.0f}, {high:.0f}]" for m, low, high in zip(np.mean(rows, 0), lows, highs, strict=True)]
        print(f"| `{defense}` |", " | ".join(cells), "|")
