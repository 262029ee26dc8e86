"""Time and memory of a whole stress test from an empty cache, beside the main job's. Needs Linux, and an idle machine.

Usage: python benchmarks/stress.py NEW_FOLDER CHECKPOINT, where the checkpoint is an SB3 policy for Hopper.
"""

import os
import sys
from pathlib import Path

from main_job import measure

if __name__ == "__main__":
    folder, checkpoint = (Path(each).resolve() for each in sys.argv[1:])
    folder.mkdir()
    os.environ["ROBUSTBENCH_RL_HOME"] = str(folder / "home")
    stress = f"stress --task gym:id=Hopper-v5 --agent sb3:path={checkpoint} --output report.html"
    rows = [measure(line, folder) for line in ("run --defense dmbp --agent cql", stress, stress)]
    print("\n| Command | Time | First score | Peak memory |\n|---|---|---|---|", *rows, sep="\n")
