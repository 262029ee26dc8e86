"""Tables as plain text and numbers, ready for any format."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure, Point, setting
from robustbench_rl.board.entries import NOT_RUN, SEEDS_FOR_A_CLAIM, Entry, Score
from robustbench_rl.board.flags import flag_notes
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.units import ended_early
from robustbench_rl.estimates import Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.store.rounding import decimals, rounded_down

MAX_PEERS_LENGTH = 60  # characters
NAMES = ("Agent", "Defense", "Trained on")
SHARED_WEIGHTS = (
    "(shared) Runs that share an agent's or a defense's weights are not independent. The count is that of the part "
    "with the fewest seeds. The interval covers the episodes, and each part that has several seeds."
)
FEW_SEEDS = (
    f"With fewer than {SEEDS_FOR_A_CLAIM} training seeds, a score is a claim about those weights. "
    "It does not show that one method is better than another."
)


@dataclass(frozen=True)
class Item:
    text: str
    style: Literal["text", "number", "best", "gap"] = "text"
    """`best` is a number in bold."""
    interval: str = ""
    """To show after the number."""
    mark: str = ""
    """The number of a note, or `!` for a doubt."""
    hint: str = ""

    @property
    def doubts(self) -> list[str]:
        return self.hint.split(", ") if self.mark == "!" else []

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, self.interval, self.mark]))


@dataclass
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[Item]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    records: list[dict[str, Any]] = field(default_factory=list)
    """The same at full precision, one for each number, for a spreadsheet."""
    sectioned: bool = False
    """Whether the first column names groups of rows, so that a format may show it as their headings."""
    _marks: dict[str, str] = field(default_factory=dict)

    def numeric(self, column: int) -> bool:
        return any(row[column].style != "text" for row in self.rows)

    @property
    def doubts(self) -> set[str]:
        return {flag for row in self.rows for item in row for flag in item.doubts}

    def gap(self, reason: str) -> Item:
        """A dash that points to a note."""
        if reason not in self._marks:
            self._marks[reason] = f"[{len(self._marks) + 1}]"
            self.notes.append(f"{self._marks[reason]} {reason}")
        return Item("–", "gap", mark=self._marks[reason], hint=reason)

    def score(self, score: Score, places: int, *, best: bool = False, proved: bool = False) -> Item:
        if not score.estimate:
            return self.gap(score.reason or NOT_RUN)
        return number(score.estimate, places, best=best, proved=proved, doubts=score.doubts)

    def trimmed(self) -> "Table":
        """Without its empty columns."""
        kept = [i for i in range(len(self.header)) if not self.rows or any(row[i].text for row in self.rows)]
        return replace(self, header=[self.header[i] for i in kept], rows=[[row[i] for i in kept] for row in self.rows])


def digits(board: Board) -> int:
    return 1 if board.references else decimals(result.mean or 0 for _, result in board.results)


def number(
    estimate: Estimate, places: int, *, best: bool = False, proved: bool = False, doubts: Sequence[str] = ()
) -> Item:
    """A proved bound is rounded down."""
    item = measured(Point(0, estimate.mean, estimate.interval, flags=tuple(doubts)), places)
    text = rounded_down(estimate.mean, places) if proved else item.text
    return replace(item, text=text, style="best" if best else "number")


def measured(point: Point, places: int) -> Item:
    interval = f"[{point.interval[0]:z.{places}f}, {point.interval[1]:z.{places}f}]" if point.interval else ""
    return Item(f"{point.y:z.{places}f}", "number", interval, "!" * bool(point.flags), ", ".join(point.flags))


def names(entry: Entry) -> list[Item]:
    """The columns under `NAMES`."""
    agent, defense = entry.titles
    return [Item(agent + (f" ({entry.note})" if entry.note else "")), Item(defense), Item(entry.trained_on)]


def heading(board: Board, column: str) -> str:
    return "Clean" if column == board.clean else rounded(column)


def seeds(entry: Entry, count: int) -> Item:
    return Item(f"{count} (shared)" if entry.shares_weights else "1*" if count == 1 else str(count), "number")


def seed_notes(counts: Mapping[Entry, int]) -> Iterator[str]:
    """For entries, each with the number of training seeds that its scores are over."""
    independent = {count for entry, count in counts.items() if not entry.shares_weights}
    if 1 in independent:
        yield "* One training seed: the interval is over episodes, and says nothing of other seeds."
    if max(independent, default=0) > 1:
        yield "With several training seeds, intervals are over the seeds' means."
    if any(entry.shares_weights for entry in counts):
        yield SHARED_WEIGHTS
    if len(methods := [n for entry, n in counts.items() if not entry.blind]) > 1 and min(methods) < SEEDS_FOR_A_CLAIM:
        yield FEW_SEEDS
    mixed = [entry for entry in counts if len(entry.evaluation_seeds) > 1]
    for listed, alike in grouped(mixed, lambda entry: ", ".join(map(str, entry.evaluation_seeds))).items():
        who = alike[0].title + (f" and {len(alike) - 1:,} more" if len(alike) > 1 else "")
        yield f"For {who}, runs from the evaluation seeds {listed} are pooled."


def peers(ranks: Sequence[tuple[int, int]], *, whole: bool = False) -> str:
    """Tied entries share a rank, so runs can overlap. Unless `whole`, a long list gives only its ends."""
    runs: list[tuple[int, int]] = []
    for low, high in sorted(ranks):
        if runs and low <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(high, runs[-1][1])
        else:
            runs.append((low, high))
    listed = ", ".join(str(low) if low == high else f"{low} to {high}" for low, high in runs)
    return listed if whole or len(listed) <= MAX_PEERS_LENGTH else f"some of {runs[0][0]} to {runs[-1][1]}"


def curve(figure: Figure, places: int) -> Table:
    """The numbers behind a figure."""
    counts = Counter(point.x for series in figure.series for point in series.points)
    points = (point for series in figure.series for point in series.points)
    sizes = sorted({point.x for point in points if not point.own_size or counts[point.x] == len(figure.series)})
    caption = f"{figure.y_label} [95% interval], by {figure.x_label[0].lower()}{figure.x_label[1:]}."
    doubts = {flag for series in figure.series for flag in series.doubts}
    header = ["Entry", *(f"{size:.3g}" for size in sizes), "Other sizes", "Sample", "Flags"]
    table = Table(f"{figure.title} on {figure.subtitle}", caption, header, notes=[*figure.notes, *flag_notes(doubts)])
    for series in figure.series:
        found = {point.x: measured(point, places) for point in series.points}
        scores = [found.get(size, Item("–", "gap", hint=NOT_RUN)) for size in sizes]
        scores.append(Item("; ".join(f"at {size:.3g}: {item}" for size, item in found.items() if size not in sizes)))
        table.rows.append([Item(series.label), *scores, Item(series.detail), Item(", ".join(series.doubts))])
        table.records += [
            {**figure.about, **series.about, "attack": p.label, "size": p.x, "value": p.y}
            | point_record(p, series.flags)
            | {"unit": figure.y_label, "size_unit": figure.x_label}
            for p in series.points
        ]
    return table.trimmed()


def about(board: Board, entry: Entry) -> dict[str, Any]:
    training = {"training_seeds": entry.training_seeds, "training": entry.budget, "unit": board.unit}
    return setting(board) | entry.record | training


def record(score: Score) -> dict[str, Any]:
    low, high = (score.estimate and score.estimate.interval) or (None, None)
    episodes = sum(result.episodes for result in score.results) if score.estimate and score.results else None
    values = {"attack": score.name, "value": score.mean, "low": low, "high": high}
    values |= {"episodes": episodes, "ended_early": ended_early(score.results)}
    return values | {"flags": ", ".join(score.doubts), "reason": score.reason}


def point_record(point: Point, doubts: Sequence[str] = ()) -> dict[str, Any]:
    low, high = point.interval or (None, None)
    flagged = ", ".join(sorted({*doubts, *point.flags}))
    return {"low": low, "high": high, "episodes": point.episodes.replace(",", ""), "flags": flagged}
