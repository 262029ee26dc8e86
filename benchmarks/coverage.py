"""How often a 95% interval holds the true mean: `python benchmarks/coverage.py`.

Each published cell of 100 episodes or more stands for a policy whose true mean is known. Shorter runs are drawn from
its returns with replacement. Student's t is shown for comparison.
"""

from statistics import fmean

import numpy as np

from robustbench_rl.board.sources import published
from robustbench_rl.estimates import UNLIMITED, return_interval
from robustbench_rl.store.limits import limits
from robustbench_rl.store.results import read_all
from robustbench_rl.store.schema import Result

FEWEST_EPISODES = 100
DRAWS = 200


def coverage(cell: Result, episodes: int, *, plain: bool) -> float:
    assert cell.returns
    mean, ends = fmean(cell.returns), cell.provenance.references
    known = (UNLIMITED, None) if plain else (limits(cell), ends and (ends.low, ends.high))
    samples = np.random.default_rng(0).choice(cell.returns, (DRAWS, episodes)).tolist()
    intervals = filter(None, (return_interval(sample, *known) for sample in samples))
    return fmean(low - 1e-9 <= mean <= high + 1e-9 for low, high in intervals)


def main() -> None:
    results = read_all([published()], print)
    cells = [each for each in results if each.kind == "run" and each.returns and each.episodes >= FEWEST_EPISODES]
    print(f"{len(cells)} cells, and {DRAWS} draws from each")
    print(f"{'interval':<12}{'episodes':>9}{'coverage':>10}{'cells under 80%':>17}{'worst cell':>12}")
    for name, plain in (("ours", False), ("Student's t", True)):
        for episodes in (20, 50, 100):
            shares = [coverage(cell, episodes, plain=plain) for cell in cells]
            poor = fmean(share < 0.8 for share in shares)
            print(f"{name:<12}{episodes:>9}{fmean(shares):>10.1%}{poor:>17.1%}{min(shares):>12.1%}")


if __name__ == "__main__":
    main()
