"""Time and memory of the commands that a new user runs first, and how they scale. Needs Linux, and an idle machine.

Usage: python benchmarks/main_job.py NEW_FOLDER
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path


def resident_bytes(pid: int) -> int:
    """Of a process and its descendants. Shared pages count once for each, so this errs high."""
    with suppress(OSError):
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        return own + sum(resident_bytes(int(child)) for child in children)
    return 0


def measure(line: str, folder: Path) -> str:
    stored, start = set(folder.rglob("*.json")), time.monotonic()
    process = subprocess.Popen([Path(sys.executable).with_name("robustbench-rl"), *line.split()], cwd=folder)
    peak, first = 0, None
    while process.poll() is None:
        peak = max(peak, resident_bytes(process.pid))
        if first is None and any(path not in stored for path in folder.rglob("*.json")):
            first = time.monotonic() - start
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"'{line}' failed")
    seconds = time.monotonic() - start
    return f"| `{line[:72]}` | {seconds:.1f} s | {f'{first:.1f} s' if first else ''} | {peak / 1e9:.2f} GB |"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    job = "run --defense dmbp --agent cql"
    rows = [measure(line, folder) for line in ("--help", "list", job, job, "certify --defense camp")]
    # Ten times the episodes, and ten times the cells.
    sweep = "run --agent dqn --episodes 10 --attack gaussian:eps={}"
    sweeps = [sweep.format(",eps=".join(str(i / 1000) for i in range(1, count + 1))) for count in (100, 1000)]
    lines = [*(f"run --agent dqn --attack none --episodes {count}" for count in (20_000, 200_000)), *sweeps]
    rows += [measure(f"{line} --out {place}", folder) for place, line in enumerate(lines)]
    print("\n| Command | Time | First score | Peak memory |\n|---|---|---|---|", *rows, sep="\n")
