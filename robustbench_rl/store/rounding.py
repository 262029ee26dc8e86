"""How returns are rounded for reading."""

from collections.abc import Iterable, Sequence


def decimals(returns: Iterable[float]) -> int:
    """More where every return is small, as wins and losses are."""
    return 1 if any(abs(value) > 5 for value in returns) else 2


def rounded_down(value: float, digits: int = 2) -> str:
    """A lower bound is never rounded up."""
    nearest = round(value, digits)
    return f"{nearest if nearest <= value else nearest - 10**-digits:.{digits}f}"


def returned(value: float) -> str:
    """One return, on its own in a sentence."""
    return f"{value:.{decimals([value])}f}"


def with_interval(mean: float, interval: Sequence[float] | None, places: int) -> str:
    return f"{mean:.{places}f}" + (f" [{interval[0]:.{places}f}, {interval[1]:.{places}f}]" if interval else "")
