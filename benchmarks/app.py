"""The app over 10,000 result files: the time to its first view, and to a filter's answer. It needs [dev] and Chromium.

The files are copies of published ones under other names: once spread over 20 tasks, and once all on one board.
"""

import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from robustbench_rl import load_results
from robustbench_rl.leaderboard.sources import published

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import Browser, serving

FILES = 10_000


def fill(folder, tasks):
    cells = load_results(published() / "hopper-medium-replay")
    cells = [r for r in cells if r.protocol == "strict" and r.attack in r.provenance.standard_attacks]
    for number in range(FILES):
        copy, cell = number // len(cells), cells[number % len(cells)]
        names = {"task": f"task-{copy % tasks}", "agent": f"{cell.agent}-{copy}", "trace": None}
        cell.model_copy(update=names).write(folder / names["task"] / f"{number}.json")


def timed(action, browser, words):
    start = time.perf_counter()
    action()
    browser.sees(words)
    return time.perf_counter() - start


def measure(tasks):
    with tempfile.TemporaryDirectory() as folder, closing(Browser()) as browser:
        fill(Path(folder), tasks)
        with serving("robustbench_rl", "app", folder, "--no-published") as (address, _):
            first = timed(lambda: browser.driver.get(address), browser, "Within noise of")
            browser.settled()
            option = browser.offered("Defenses", "ema")
            start = time.perf_counter()
            option.click()
            browser.until(
                lambda: browser.driver.execute_script("return !/dmbp/.test(document.querySelector('.rb').innerText)")
            )
            print(f"| {tasks} | {first:.1f} s | {time.perf_counter() - start:.2f} s |", flush=True)


if __name__ == "__main__":
    print("| Tasks | First view, from a new server | A filter |\n|---|---|---|")
    for count in (20, 1):
        measure(count)
