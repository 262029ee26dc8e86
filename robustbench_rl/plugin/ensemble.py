"""An attack that is the strongest of several others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """Attacks to compare on validation seeds, of which the strongest is scored."""

    members: Sequence[str]
    """Their specs, cheapest first. Each takes the ensemble's `eps`, `norm`, `per` and `units`, if it has those keys."""
    episodes: int
    """Validation episodes for each."""
    budgets: Sequence[float] = ()
    """Rising, and the same for any `eps`. One search then serves every `eps`, and finds the breaking point too.

    It compares the members at these budgets, and at more if the victim breaks between them or outside them.
    """
    scouts: Sequence[str] = ()
    """With `budgets`: attacks that find a budget of their own. Each trains once, and is tried at every budget."""
    training_on: Mapping[str, str] = field(default_factory=dict)
    """For a member or scout whose weights suit any budget: the spec under which it trains on, where it is the best."""
    steps: int = 0
    """Roughly how many environment steps the whole search takes, so that its time can be foretold."""
