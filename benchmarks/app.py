"""The app over 10,000 result files: the time to its first view, and to a filter's answer. It needs [dev] and Chromium.

The files are copies of published ones under other names: once spread over 20 tasks, and once all on one board.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from robustbench_rl import load_results
from robustbench_rl.board.sources import published

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import Browser, serving

FILES = 10_000


def fill(folder, tasks):
    cells = load_results(published() / "hopper-medium-replay")
    cells = [
        r for r in cells if (r.kind, r.protocol) == ("run", "strict") and r.attack in r.provenance.standard_attacks
    ]
    for number in range(FILES):
        copy, cell = number // len(cells), cells[number % len(cells)]
        names = {"task": f"task-{copy % tasks}", "agent": f"{cell.agent}-{copy}", "trace": None}
        cell.noting(family=None).model_copy(update=names).write(folder / names["task"] / f"{number}.json")


def measure(tasks):
    with tempfile.TemporaryDirectory() as folder, closing(Browser()) as browser:
        fill(Path(folder), tasks)
        launched = time.perf_counter()
        with serving("robustbench_rl", "app", folder, "--no-published") as (address, server):
            start = time.perf_counter()
            browser.driver.get(address)
            browser.sees("The leader on every task")
            first, spent = time.perf_counter(), sum(psutil.Process(server.pid).cpu_times()[:2])
            browser.driver.get(f"{address}/leaderboard?track=standard")
            browser.sees("standard track")
            browser.settled()
            option = browser.offered("Defenses", "Moving average")
            clicked = time.perf_counter()
            option.click()
            browser.until(
                lambda: browser.driver.execute_script("return !/DMBP/.test(document.querySelector('.rb').innerText)")
            )
            seconds = [start - launched, first - start, spent]
            print(f"| {tasks} | {' | '.join(f'{s:.1f} s' for s in seconds)} | {time.perf_counter() - clicked:.2f} s |")


if __name__ == "__main__":
    print("| Tasks | The server starts | Then the first view | The server's CPU time for both | A filter |")
    print("|---|---|---|---|---|")
    for count in (20, 1):
        measure(count)
