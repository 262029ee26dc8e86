"""An attack that is the strongest of several others."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """Attacks to compare on validation seeds, of which the strongest is scored."""

    members: Sequence[str]
    """Their specs, cheapest first. Each takes the ensemble's `eps`, `norm`, `per` and `units`, if it has those keys."""
    episodes: int
    """Validation episodes for each."""
