"""The card that says how a set of weights was made."""

from typing import Any

from robustbench_rl.files import Record


class Card(Record):
    format: int = 1
    key: str
    """The hash by which these weights are found."""
    task: str
    agent: str | None
    """None for a filter, which serves every agent."""
    defense: str | None
    configs: dict[str, dict[str, Any]]
    revisions: dict[str, int]
    seed: int
    steps: int
    budget: dict[str, int]
    data: dict[str, Any] | None
    selection: str
    selected_step: int
    validation_return: float | None
    """None where selection is not by return."""
    validations: dict[int, float]
    """The selection score after each number of updates."""
    snapshots: list[int]
    """The updates at which a snapshot was kept."""
    precision: str
    sha256: dict[str, str]
    """By file name."""
    command: str
    seconds: float
    device: str
    versions: dict[str, str]
