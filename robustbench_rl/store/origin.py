"""What stored work was made from, beyond what its key says, and whether that still holds."""

import math
from functools import partial
from typing import Any

from pydantic import Field

from robustbench_rl.files import Record, digest


class Origin(Record):
    """Each part is by role. Only what both sides know is compared, so a component may gain a key."""

    format: int = 1
    configs: dict[str, dict[str, Any]] = Field(default_factory=dict)
    revisions: dict[str, int] = Field(default_factory=dict)
    code: dict[str, str] = Field(default_factory=dict)
    """Hashes of the user's own."""
    opened: dict[str, str] = Field(default_factory=dict)
    """Hashes of the other files that this code read. They are known only once the work is done."""
    replay: list[float] | None = None

    def change_since(self, then: "Origin") -> str | None:
        """The first difference, in words."""
        for role, values in self.configs.items():
            for key, old in then.configs.get(role, {}).items():
                if key in values and digest(values[key]) != digest(old):
                    return f"the {role}'s {key} was {old}, and is now {values[key]}"
        for role, revision in self.revisions.items():
            if then.revisions.get(role, revision) != revision:
                return f"the {role}'s revision was {then.revisions[role]}, and is now {revision}"
        edited = (role for role, code in self.code.items() if then.code.get(role, code) != code)
        if edit := next(edited, None):
            return f"the {edit}'s code has changed"
        return (
            "the victim plays differently" if self.replay and then.replay and differ(self.replay, then.replay) else None
        )


def differ(one: list[float], other: list[float]) -> bool:
    """Whether two replays differ by more than rounding."""
    return len(one) != len(other) or not all(map(partial(math.isclose, rel_tol=1e-6, abs_tol=1e-9), one, other))
