"""What makes two results' victims the same, and how results name the user's files."""

from dataclasses import dataclass

TASK_FILES = "task:"
"""Goes before the names of a task's files, where another component of the cell has the task's name."""

SOURCE_CODE = "source-code"
"""The key under which a result's files hold the hash of a component's code."""


@dataclass(frozen=True, kw_only=True)
class VictimIdentity:
    """What was attacked: the same for all cells of one agent and defense, at the same revisions and weights."""

    agent: str
    defense: str
    revisions: str
    weights: tuple[str, ...]
    files: tuple[str, ...]

    @property
    def recipe(self) -> tuple[str, ...]:
        """What the training seeds of one method have in common."""
        return self.revisions, *self.files
