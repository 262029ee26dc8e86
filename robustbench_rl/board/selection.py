"""The table for a paper: the attacks that its author chooses, on any number of tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from robustbench_rl.board import tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.columns import ChosenColumn
from robustbench_rl.board.entries import NOT_RUN, Entry, Score
from robustbench_rl.board.ranking import WAIVER, clean_column, flags
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.board.worst_case import worst_case
from robustbench_rl.estimates import Estimate, within_noise
from robustbench_rl.grouping import grouped
from robustbench_rl.store.naming import shortened

WORST = "worst case"
INCOMPLETE = "there is no worst case, because a score in this row is missing"


@dataclass(frozen=True)
class _Figure:
    """What stands in one cell of the table."""

    attack: str
    score: Score
    flags: Sequence[str]


def selected(boards: Sequence[Board], columns: Sequence[ChosenColumn]) -> Iterator[Table]:
    """One table for each protocol. It leaves out the entries that were run under none of the attacks."""
    rows = {board: found for board in boards if (found := _rows(board, columns))}
    for protocol, members in grouped(rows, lambda board: board.protocol).items():
        tasks = shortened(board.task for board in members)
        titles = {board: tasks[board.task] + (f" ({board.variant})" if board.variant else "") for board in members}
        several = len(members) > 1
        header = [*["Task"] * several, "Agent", "Defense", "Clean", *(c.heading for c in columns), "Worst", "Seeds"]
        title = f"{f'{len(members)} tasks' if several else titles[members[0]]}, {protocol} protocol"
        table = Table(title, _caption(members), header, sectioned=several)
        mixed = len({board.unit for board in members}) > 1
        for board in members:
            task = Item(titles[board] + (f" ({board.unit.lower()})" if mixed else ""))
            _fill(table, board, rows[board], [task] * several)
        for column in columns:
            meanings = [f"{name} on {titles[board]}" for board, name in column.names.items() if board in titles]
            if {*column.names.values()} != {column.heading} and meanings:
                table.notes.append(f"{column.heading} is {'; '.join(meanings)}.")
        raised = {flag for board in members for row in rows[board].values() for each in row for flag in each.flags}
        table.notes += [f"! {note}" for note in tables.flag_notes(raised)]
        table.notes += tables.seed_notes([entry for board in members for entry in rows[board]])
        yield table


def _rows(board: Board, columns: Sequence[ChosenColumn]) -> dict[Entry, list[_Figure]]:
    """In an order that does not depend on scores, so that every task lists its entries alike."""
    attacks = [clean_column(board) or "none", *(column.names.get(board, column.heading) for column in columns)]
    wanted = {column.names[board] for column in columns if board in column.names} if columns else {attacks[0]}
    entries = [entry for entry in board.entries if entry.columns & wanted]
    entries += [entry for entry in board.entries if entries and entry.blind and entry.attacked and entry not in entries]
    entries.sort(key=lambda entry: (entry.blind, entry.order))
    return {entry: _row(board, entry, attacks) for entry in entries}


def _row(board: Board, entry: Entry, attacks: Sequence[str]) -> list[_Figure]:
    cells = [entry.cell(attack) for attack in attacks]
    row = [_Figure(attack, cell, flags(board, cell)) for attack, cell in zip(attacks, cells, strict=True)]
    if not (worst := worst_case(cells, blind=entry.blind)):
        return [*row, _Figure(WORST, Score(reason=INCOMPLETE), ())]
    doubts = sorted({flag for each in row if each.score.estimate for flag in each.flags})
    return [*row, _Figure(WORST, worst.lowest, doubts + [WAIVER] * worst.waiver)]


def _fill(table: Table, board: Board, rows: dict[Entry, list[_Figure]], start: list[Item]) -> None:
    best, places = [_best(column) for column in zip(*rows.values(), strict=True)], tables.digits(board)
    for entry, row in rows.items():
        items = []
        for each, leader in zip(row, best, strict=True):
            if estimate := each.score.estimate:
                item = tables.number(estimate, places, doubts=each.flags)
                items.append(replace(item, style="best") if each is leader else item)
            else:
                items.append(table.gap(each.score.reason or NOT_RUN))
            record: dict[str, Any] = tables.score_record(each.attack, each.score, each.flags)
            table.records.append(tables.about(board, entry) | record | {"best": each is leader})
        table.rows.append([*start, *tables.names(entry), *items, Item(tables.seeds(entry), "number")])


def _best(column: Sequence[_Figure]) -> _Figure | None:
    """The highest, if it is above every other by more than noise. A worst case over fewer attacks cannot win."""
    scored: list[tuple[Estimate, _Figure]] = [(each.score.estimate, each) for each in column if each.score.estimate]
    if len(scored) < 2:
        return None
    scored.sort(key=lambda pair: -pair[0].mean)
    tied = within_noise([estimate for estimate, _ in scored])[0, 1:].any()
    return None if tied or WAIVER in scored[0][1].flags else scored[0][1]


def _caption(boards: Sequence[Board]) -> str:
    unit = " or ".join(dict.fromkeys(board.unit for board in boards)).capitalize()
    return (
        f"{unit} ± 95% interval; {tables.episode_counts(boards)} episodes a run. Worst is the lowest mean in its row. "
        "A score is bold if it is above every other in its column for that task, at the 5% level."
    )
