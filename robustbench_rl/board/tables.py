"""Tables as plain text and numbers, ready for any format."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure, Point, episode_range, setting
from robustbench_rl.board.entries import NOT_RUN, Entry, Score
from robustbench_rl.board.ranking import NOT_LEARNED, SHORT_RUN, WAIVER, Standing, flags, standings
from robustbench_rl.board.vouching import SELF_REPORTED
from robustbench_rl.estimates import Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.store.rounding import decimals

EXTRA_COLUMNS = 7
MAX_RUNS = 6
SHARED_WEIGHTS = (
    "(shared) Runs that share an agent's or a defense's weights are not independent. The count is that of the part "
    "with the fewest seeds. The interval covers the episodes, and each part that has several seeds."
)
LAST_COLUMNS = ("best", "specs")
"""Those of a spreadsheet that only some reports have. They follow all the others, which so keep their places."""
MEANINGS = {
    SELF_REPORTED: "its plugin, weights or files are not in this project, and no maintainer has run it again",
    WAIVER: "an attack that needs a critic is waived, so the worst case is over fewer attacks",
    NOT_LEARNED: "its clean interval is not above those of the agents that ignore their observations",
    SHORT_RUN: "it has too few episodes to be trusted, so it takes no rank from another entry",
    "seeds-left-out": "some of its training seeds have not been run on this track",
    "below-baseline": "on this track, it scores less than an agent that ignores its observations",
    "zero-gradients": "most gradients were zero, so the attack may be missing the worst case",
    "non-finite-gradients": "a gradient was NaN or infinite, so the attack may be missing the worst case",
    "random-victim-not-averaged": "the attack took one draw of a random victim, so it may be missing the worst case",
    "changed-nothing": "the attack had a budget and changed no observation, so this is the clean score",
    "budget-unspent": "the attack spent under half of its budget, so it may be missing the worst case",
    "noise-above-threat": "the noise was significantly larger than the attack declares",
    "actions-out-of-bounds": "some actions were outside their bounds, and reached the environment unclipped",
    "unseeded-environment": "the environment does not repeat from its seed, so cells are not paired",
    "random-beats-adaptive": "noise of the same size does more harm, so an attack is missing the worst case",
    "return-rises-with-eps": "a smaller budget of the same attack does more harm",
    "weights-predate-code": "a plugin was edited after its weights were trained, and they were not trained again",
    "below-certificate": "an attacked mean lies below the certificate, which points to a bug",
}


@dataclass(frozen=True)
class Item:
    text: str
    style: Literal["text", "number", "strong", "best", "gap"] = "text"
    margin: str = ""
    """Half of an interval, to show after the number."""
    mark: str = ""
    """The number of a note, or `!` for a doubt."""
    hint: str = ""
    interval: str = ""
    """Both ends, in place of a margin that would reach past the task's bounds."""

    @property
    def doubts(self) -> list[str]:
        return self.hint.split(", ") if self.mark == "!" else []

    def __str__(self) -> str:
        return " ".join(filter(None, [self.text, self.margin and f"± {self.margin}", self.interval, self.mark]))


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
    appended: Collection[str] = ()
    """Keys of its records that go last in a spreadsheet, so that the columns of earlier releases keep their places."""
    _reasons: dict[str, str] = field(default_factory=dict)

    def numeric(self, column: int) -> bool:
        return any(row[column].style != "text" for row in self.rows)

    @property
    def doubts(self) -> set[str]:
        return {flag for row in self.rows for item in row for flag in item.doubts}

    def gap(self, reason: str) -> Item:
        """A dash that points to a note."""
        if reason not in self._reasons:
            self._reasons[reason] = f"[{len(self._reasons) + 1}]"
            self.notes.append(f"{self._reasons[reason]} {reason}")
        return Item("–", "gap", mark=self._reasons[reason], hint=reason)


def digits(board: Board) -> int:
    return 1 if board.references else decimals(result.mean or 0 for _, result in board.results)


def number(estimate: Estimate, places: int, *, strong: bool = False, doubts: Sequence[str] = ()) -> Item:
    item = measured(Point.of(estimate), places)
    return replace(item, style="strong" if strong else "number", mark="!" if doubts else "", hint=", ".join(doubts))


def measured(point: Point, places: int) -> Item:
    text, mark, hint = f"{point.y:z.{places}f}", "!" * bool(point.flags), ", ".join(point.flags)
    if point.margin is None:
        return Item(text, "number", "", mark, hint)
    low, high = (f"{end:z.{places}f}" for end in point.ends)
    if (low, high) != tuple(f"{point.y + side * point.margin:z.{places}f}" for side in (-1, 1)):
        return Item(text, "number", "", mark, hint, f"[{low}, {high}]")
    return Item(text, "number", f"{point.margin:.{places}f}", mark, hint)


def leaderboard(board: Board, shown: Sequence[Standing] | None = None) -> Table:
    """`shown` picks rows. Ranks are always those of the whole board."""
    attacks = ["Clean" if _is_clean(board, attack) else attack for attack in board.standard]
    header = ["Rank", "Agent", "Defense", "Worst case", "Within noise of", "Average", *attacks]
    table = Table(board.title, _caption(board), [*header, "Seeds", "Training", "Flags"])
    shown, places = standings(board) if shown is None else shown, digits(board)
    for each in shown:
        entry, close = each.entry, peers(each.peers)
        unranked = "unranked, because a standard attack has no score"
        cells = [_cell(table, board, entry.cell(attack), places) for attack in board.standard]
        table.rows.append(
            [
                Item(str(each.rank or "–"), "number"),
                *names(entry),
                number(each.worst, places, strong=True, doubts=each.flags) if each.worst else table.gap(unranked),
                Item(close, "number"),
                Item("" if each.average is None else f"{each.average:z.{places}f}", "number"),
                *cells,
                Item(seeds(entry), "number"),
                Item(entry.budget),
                Item(", ".join(each.flags)),
            ]
        )
        row = about(board, entry) | {"rank": each.rank, "within_noise_of": peers(each.peers, whole=True)}
        table.records.append(row | record("worst case", each.worst, None if each.worst else unranked, each.flags))
        table.records.append(row | {"attack": "average", "value": each.average})
        table.records += [row | _cell_record(board, entry, attack) for attack in board.standard]
    table.notes += flag_notes({flag for each in shown for flag in each.flags})
    table.notes += seed_notes([each.entry for each in shown])
    return table


def flag_notes(raised: Collection[str]) -> list[str]:
    return [f"{flag}: {meaning}" for flag, meaning in MEANINGS.items() if flag in raised]


def seed_notes(entries: Sequence[Entry]) -> Iterator[str]:
    if any(len(entry.attacked) == 1 for entry in entries):
        yield "* One training seed: the interval is over episodes, and says nothing of other seeds."
    if any(len(entry.attacked) > 1 and not entry.shares_weights for entry in entries):
        yield "With several training seeds, intervals are over the seeds' means."
    if any(entry.shares_weights for entry in entries):
        yield SHARED_WEIGHTS
    yield from pooling_notes(entries)


def pooling_notes(entries: Sequence[Entry]) -> Iterator[str]:
    mixed = [(entry, seeds) for entry in entries if len(seeds := entry.evaluation_seeds) > 1]
    for listed, alike in grouped(mixed, lambda pair: ", ".join(map(str, pair[1]))).items():
        who = alike[0][0].label + (f" and {len(alike) - 1:,} more" if len(alike) > 1 else "")
        yield f"For {who}, runs from the evaluation seeds {listed} are pooled."


def other_attacks(board: Board, shown: Sequence[Standing] | None = None) -> Iterator[Table]:
    """Scores under attacks that do not count towards the rank."""
    shown, places = standings(board) if shown is None else shown, digits(board)
    present = {column for each in shown for column in each.entry.columns} - {*board.standard}
    extra = sorted(present, key=lambda name: (name.partition(":")[0], board.columns[name].threat.size, name))
    for first in range(0, len(extra), EXTRA_COLUMNS):
        columns = extra[first : first + EXTRA_COLUMNS]
        caption = f"{board.unit} ± 95% interval. These attacks do not count towards the rank."
        table = Table(f"{board.title}: other attacks", caption, ["Agent", "Defense", *columns])
        for entry in (each.entry for each in shown if not each.entry.columns.isdisjoint(columns)):
            table.rows.append([*names(entry), *(_cell(table, board, entry.cell(name), places) for name in columns)])
            ran = (name for name in columns if name in entry.columns)
            table.records += [about(board, entry) | _cell_record(board, entry, name) for name in ran]
        table.notes += flag_notes(table.doubts)
        yield table


def curve(figure: Figure, places: int) -> Table:
    """The numbers behind a figure."""
    sizes = sorted({point.x for series in figure.series for point in series.points})
    caption = f"{figure.y_label} ± 95% interval, by {figure.x_label[0].lower()}{figure.x_label[1:]}."
    doubts = {flag for series in figure.series for flag in series.doubts}
    header = ["Entry", *(f"{size:g}" for size in sizes), "Sample", *["Flags"] * bool(doubts)]
    table = Table(f"{figure.title} on {figure.subtitle}", caption, header, notes=[*figure.notes, *flag_notes(doubts)])
    for series in figure.series:
        found = {p.x: measured(replace(p, margin=p.margin or None), places) for p in series.points}
        scores = [found.get(size, Item("–", "gap", hint=NOT_RUN)) for size in sizes]
        flagged = [Item(", ".join(series.doubts))] * bool(doubts)
        table.rows.append([Item(series.label), *scores, Item(series.detail), *flagged])
        table.records += [
            {"entry": series.label, "attack": p.label, "size": p.x, "value": p.y, "margin": p.margin}
            | {**figure.about, "unit": figure.y_label, "size_unit": figure.x_label}
            | point_record(p, series.flags)
            for p in series.points
        ]
    return table


def point_record(point: Point, doubts: Sequence[str] = ()) -> dict[str, Any]:
    low, high = (None, None) if point.margin is None else point.ends
    flagged = ", ".join(sorted({*doubts, *point.flags}))
    return {"low": low, "high": high, "episodes": point.episodes.replace(",", ""), "flags": flagged}


def names(entry: Entry) -> list[Item]:
    return [Item(entry.agent + (f" ({entry.note})" if entry.note else "")), Item(entry.defense)]


def episode_counts(boards: Sequence[Board]) -> str:
    return episode_range([result for board in boards for _, result in board.results if result.kind == "run"])


def _caption(board: Board) -> str:
    text = f"{board.unit} ± 95% interval; {episode_counts([board])} episodes a run; {board.environment}."
    if references := board.references:
        text += f" 0 and 100 are returns of {references.low:.0f} and {references.high:.0f}: {references.source}."
    return text + " The worst case is the lowest mean under these attacks; the average leaves out the clean score."


def _is_clean(board: Board, attack: str) -> bool:
    return attack in board.columns and board.columns[attack].threat.kind == "none"


def seeds(entry: Entry) -> str:
    if entry.shares_weights:
        return f"{entry.training_seeds} (shared)"
    return "1*" if len(entry.attacked) == 1 else str(len(entry.attacked))


def peers(ranks: Sequence[tuple[int, int]], *, whole: bool = False) -> str:
    """Tied entries share a rank, so runs can overlap. Unless `whole`, a long list gives only its ends."""
    runs: list[tuple[int, int]] = []
    for low, high in sorted(ranks):
        if runs and low <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(high, runs[-1][1])
        else:
            runs.append((low, high))
    if len(runs) > MAX_RUNS and not whole:
        return f"some of {runs[0][0]} to {runs[-1][1]}"
    return ", ".join(str(low) if low == high else f"{low} to {high}" for low, high in runs)


def _cell(table: Table, board: Board, cell: Score, places: int) -> Item:
    return number(cell.estimate, places, doubts=flags(board, cell)) if cell.estimate else table.gap(cell.reason or "")


def about(board: Board, entry: Entry) -> dict[str, Any]:
    training = {"training_seeds": entry.training_seeds, "training": entry.budget, "unit": board.unit}
    return setting(board) | entry.record | training


def record(attack: str, estimate: Estimate | None, reason: str | None, doubts: Sequence[str]) -> dict[str, Any]:
    record: dict[str, Any] = {"attack": attack, "value": estimate and estimate.mean, "low": None, "high": None}
    if estimate and (interval := estimate.interval):
        record |= {"low": interval[0], "high": interval[1]}
    return record | {"flags": ", ".join(doubts), "reason": reason}


def _cell_record(board: Board, entry: Entry, attack: str) -> dict[str, Any]:
    return score_record(attack, cell := entry.cell(attack), flags(board, cell))


def score_record(attack: str, cell: Score, doubts: Sequence[str]) -> dict[str, Any]:
    episodes = sum(result.episodes for result in cell.results) if cell.estimate else None
    return record(attack, cell.estimate, cell.reason, doubts) | {"episodes": episodes}
