"""Trained weights. Each folder's card holds the command that made it."""

from pathlib import Path

from robustbench_rl.plugin import hookimpl


@hookimpl
def register_zoo() -> list[Path]:
    return [Path(__file__).parent]
