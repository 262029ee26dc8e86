"""How often episodes end before their time, as a robot's do when it falls."""

from collections.abc import Collection, Iterator
from statistics import fmean

from robustbench_rl.board import tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Score
from robustbench_rl.board.flags import flagged
from robustbench_rl.board.ranking_tables import OTHER_COLUMNS
from robustbench_rl.board.tables import NAMES, Item, Table
from robustbench_rl.board.units import ended_early

CAPTION = (
    "The share of episodes that the environment ended before their time, and then the mean length of all in steps. "
    "On a task that ends an episode at its goal, an early end is a success."
)
NOT_RECORDED = "this result is from before endings were recorded. Score it again with --rerun"


def rates(board: Board, only: Collection[str] | None) -> Iterator[Table]:
    """`only` chooses among the attacks."""
    chosen = board.columns.keys() - board.off_ladder if only is None else {board.clean, *only} & board.columns.keys()
    shown = board.lineup([entry for entry in board.entries if not entry.columns.isdisjoint(chosen)])
    names = sorted(chosen & {name for entry in shown for name in entry.columns}, key=board.column_order)
    for first in range(0, len(names), OTHER_COLUMNS):
        columns = names[first : first + OTHER_COLUMNS]
        header = [*NAMES, *(tables.heading(board, name) for name in columns)]
        made = Table(f"{board.title}: rate of failure", CAPTION, header)
        for entry in sorted((each for each in shown if not each.columns.isdisjoint(columns)), key=lambda e: e.order):
            cells = [flagged(board, entry, name) for name in columns]
            made.rows.append([*tables.names(entry), *(_item(made, cell) for cell in cells)])
            made.records += [tables.about(board, entry) | tables.record(c) for c in cells if c.name in entry.columns]
        yield made.trimmed()


def _item(table: Table, cell: Score) -> Item:
    if (share := ended_early(cell.results)) is None:
        return table.gap(cell.reason or NOT_RECORDED)
    length = fmean(steps for result in cell.results for steps in result.lengths or ())
    return Item(f"{100 * share:.3g}%", "number", f"({length:.0f})")
