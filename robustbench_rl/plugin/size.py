"""How a fault grows, as data, so that its tolerance can be found without knowing its name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Size:
    """One key of an attack's config. The further its value is from `harmless`, the larger the fault."""

    key: str
    limits: tuple[float, ...]
    """The farthest value that is worth trying, in each direction in which the key can go wrong."""
    harmless: float | None = 0
    """The value at which nothing changes. None stands for the task's horizon."""
    whole: bool = False
    """Whether it takes only whole numbers."""
    relative: bool = False
    """Whether it is in the units of the sensor or action itself. `limits` then count that value's usual spread."""
    unit: str = ""

    def start(self, horizon: int) -> float:
        """The harmless value on a task with this horizon."""
        return horizon if self.harmless is None else self.harmless
