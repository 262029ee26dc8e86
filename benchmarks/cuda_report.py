"""Run the tests and benchmarks that need a GPU, within ten minutes, and write a report to paste into an issue.

It needs a clone, installed with [dev]. It exits with 0 if all went well, 1 if not, and 2 if there is no CUDA device.
"""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from robustbench_rl.version import versions

ROOT = Path(__file__).resolve().parents[1]
TESTS = "tests/sim/test_cuda.py"  # alone, since the other tests import packages that these do not need
SECONDS, GRACE = 570, 10
# Each step's title, its arguments to Python, and its share of the time that is left.
STEPS = (
    ("Tests", ["-m", "pytest", TESTS, "-n4", "-v", "--durations=5", "--tb=short", "-p", "no:cacheprovider"], 0.5),
    ("Benchmarks", ["benchmarks/gpu.py"], 1.0),
)
KEPT_CHARACTERS = 25_000  # of each step's output: an issue holds 65,536


def machine():
    gpu = torch.cuda.get_device_properties(0)
    facts = {
        "GPU": f"{gpu.name}, {gpu.total_memory / 1e9:.0f} GB, capability {gpu.major}.{gpu.minor}",
        "CUDA": f"{torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}",
        "System": f"{platform.platform()}, {os.cpu_count()} cores",
        "Versions": ", ".join(f"{name} {version}" for name, version in versions(["mujoco", "numba"]).items()),
    }
    return "\n".join(f"- {name}: {fact}" for name, fact in facts.items())


def perform(words, seconds):
    """How a step ended, and what it had printed by then."""
    variables = os.environ | {"PYTHONIOENCODING": "utf-8", "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile() as log:
        step = subprocess.Popen([sys.executable, *words], cwd=ROOT, env=variables, stdout=log, stderr=log)
        try:
            status = step.wait(seconds)
            ending = f"failed, with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            ending = "ran out of time"
            step.send_signal(signal.SIGINT)  # pytest then prints the failures that it has seen
            with suppress(subprocess.TimeoutExpired):
                step.wait(GRACE)
        finally:
            step.kill()
        log.seek(0)
        return ending, log.read().decode(errors="replace")


def tidied(output):
    """Short enough to paste, and without the user's folders."""
    text, half = output.replace(str(ROOT), ".").replace(str(Path.home()), "~").strip(), KEPT_CHARACTERS // 2
    return text if len(text) <= KEPT_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", metavar="FILE", type=Path, default="cuda-report.md", help="default: %(default)s")
    path, deadline = parser.parse_args(arguments).output, time.monotonic() + SECONDS
    if not torch.cuda.is_available():
        cause = "finds none. Check the driver with nvidia-smi" if torch.version.cuda else "was built without CUDA"
        print(f"There is no CUDA device, so nothing was run: torch {torch.__version__} {cause}.", file=sys.stderr)
        return 2
    parts, endings = ["## robustbench-rl on CUDA", machine()], []

    def save():
        try:
            path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        except OSError as error:
            parser.error(f"cannot write {path}: {error.strerror}")

    save()
    for title, words, share in STEPS:
        start = time.monotonic()
        print(f"{title}: running for at most {share * (deadline - start):.0f} s.", file=sys.stderr)
        ending, output = perform(words, share * (deadline - start))
        endings.append(ending)
        parts += [f"### {title}: {ending}, after {time.monotonic() - start:.0f} s", f"`````\n{tidied(output)}\n`````"]
        save()
        print(f"{title}: {ending}.", file=sys.stderr)
    print(f"The report is in {path}. Please paste it into an issue, whatever it says.", file=sys.stderr)
    return int(set(endings) != {"passed"})


if __name__ == "__main__":
    sys.exit(main())
