"""One entry's worst case, which lies above what is certified and below the best attack that has been found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from robustbench_rl.board import certified
from robustbench_rl.board.boards import Board
from robustbench_rl.board.certified import Certified
from robustbench_rl.board.curves import Figure, Point, Series, setting
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import entry_flags, flag_notes, flagged
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.tables import Item, Table, digits, measured, point_record
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.units import interval_notes
from robustbench_rl.grouping import grouped
from robustbench_rl.store.limits import score_limits

UNATTACKED = "none"


@dataclass(frozen=True)
class Bracket:
    board: Board
    entry: Entry
    bound: Certified | None
    attacked: Sequence[Point]
    """From the unattacked score on: at each budget that was tried, the best attack within it."""
    x_label: str
    unit: str

    @property
    def floor(self) -> float | None:
        """With no certificate, only the task's lowest return is certain."""
        return score_limits(self.entry.example).low

    @property
    def name(self) -> str:
        return self.bound.title if self.bound else self.entry.title

    @property
    def reach(self) -> float:
        return 1.04 * (
            max([certified.reach([self.bound]), *self.board.lists.radii]) if self.bound else self.attacked[-1].x
        )

    def figure(self) -> Figure:
        """An attack is open to every larger budget too, so its score holds until the next one that was tried."""
        ends = [*(point.x for point in self.attacked[1:]), self.reach]
        steps = [Point(x, each.y) for each, end in zip(self.attacked, ends, strict=True) for x in (each.x, end)]
        counts = dict.fromkeys(each.episodes for each in self.attacked[1:] or self.attacked)
        doubts, episodes = entry_flags(self.board, self.entry), f"{' or '.join(counts)} episodes"
        marks = [after for before, after in pairwise(self.attacked) if after.label != before.label]
        series, lower = [Series("Best attack found", steps, marks, episodes, doubts)], []
        if bound := self.bound:
            lower, episodes = bound.line(self.reach), f"{bound.certificate.episodes:,} episodes"
            series.append(Series("Certified", lower, (), episodes, bound.flags))
        elif self.floor is not None:
            lower = [Point(0, self.floor), Point(self.reach, self.floor)]
            series.append(Series("The task's lowest return", lower))
        gap = _between(lower, steps)
        return Figure(self.name, self.board.title, self.x_label, self.unit, series, False, self._notes(), gap=gap)

    def table(self) -> Table:
        caption = f"{self.unit}, by {self.x_label[0].lower()}{self.x_label[1:]}. The worst case lies in the gap."
        header = ["Budget", "Best attack", "Attacked", "Certified" if self.bound else "Lowest possible", "Gap", "Flags"]
        name, places = self.name, digits(self.board)
        made = Table(f"{name} on {self.board.title}", caption, header, notes=self._notes())
        doubts = self.bound.flags if self.bound else entry_flags(self.board, self.entry)
        for budget in sorted({*(point.x for point in self.attacked), *(self.board.lists.radii if self.bound else ())}):
            low = self.bound.at(budget) if self.bound else self.floor
            high = [point for point in self.attacked if point.x <= budget][-1]
            high = replace(high, flags=tuple(sorted({*high.flags, *doubts})))
            gap = None if low is None else high.y - low
            lower = Item(certified.bound_text(low, places) if self.bound or low is not None else "", "number")
            width = Item("" if gap is None else f"{gap:z.{places}f}", "number")
            start = [Item(f"{budget:.3g}", "number"), Item(rounded(high.label))]
            made.rows.append([*start, measured(high, places), lower, width, Item(", ".join(high.flags))])
            about = setting(self.board) | {"entry": name, "unit": self.unit, "size_unit": self.x_label, "size": budget}
            values = {"attack": high.label, "value": high.y, "certified": low if self.bound else None, "gap": gap}
            made.records.append(about | values | point_record(high))
        made.notes += [*flag_notes(made.doubts), *interval_notes([self.board.example])]
        return made.trimmed()

    def _notes(self) -> list[str]:
        if not self.bound:
            unknown = "no lower bound is known" if self.floor is None else "only the task's lowest return is certain"
            return [f"This entry has no certificate, so {unknown}."]
        untried = "No attack with an ℓ₂ budget for the episode has been run on these weights."
        return [self.bound.terms, *filter(None, [self.bound.remark]), *[untried] * (len(self.attacked) == 1)]


def bracket(board: Board, entry: Entry, bound: Certified | None) -> Bracket | None:
    """A certificate holds for one training seed, so only attacks on those weights stand beside it."""
    if bound:
        start = replace(bound.measured(bound.certificate), label=UNATTACKED)
        unit = f"{bound.statistic.title()} return"
        return Bracket(board, entry, bound, _lowest(start, bound.attacks()), certified.BUDGET, unit)
    if not (clean := flagged(board, entry, board.clean)).estimate:
        return None
    start, ladder = replace(Point.scored(board, clean), label=UNATTACKED), ranking(board, "adversary")
    if (placing := ladder.by_entry.get(entry)) and placing.points:
        return Bracket(board, entry, None, [start, *placing.points], ladder.x_label, board.unit)
    threats = {
        name: board.columns[name].threat for name in sorted(entry.columns) if flagged(board, entry, name).estimate
    }
    bounded = (name for name, threat in threats.items() if threat.bounded and threat.size and not threat.scope)
    if not (names := max(grouped(bounded, lambda name: threats[name].model).values(), key=len, default=None)):
        return None
    points = [Point.scored(board, flagged(board, entry, name)) for name in names]
    return Bracket(board, entry, None, _lowest(start, points), threats[names[0]].perturbation.label, board.unit)


def _lowest(start: Point, points: Sequence[Point]) -> list[Point]:
    lowest = [start]
    for size, alike in sorted(grouped((each for each in points if each.x), lambda each: each.x).items()):
        best = min([*alike, lowest[-1]], key=lambda each: each.y)
        failed = () if best in alike else alike  # their flags may say why they did no more harm
        doubts = sorted({flag for each in (best, *failed) for flag in each.flags})
        lowest.append(replace(best, x=size, flags=tuple(doubts)))
    return lowest


def _between(lower: Sequence[Point], steps: Sequence[Point]) -> list[tuple[float, float, float]]:
    """The area from a line up to a staircase, as far as the line goes. Each level of the staircase has two points."""
    area = []
    for left, right in zip(steps[::2], steps[1::2], strict=True):
        for a, b in pairwise(lower):
            if (start := max(a.x, left.x)) < (end := min(b.x, right.x)):
                heights = ((x, a.y + (b.y - a.y) * (x - a.x) / (b.x - a.x)) for x in (start, end))
                area += [(x, min(y, left.y), left.y) for x, y in heights]
    return area
