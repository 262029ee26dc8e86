"""The table for a paper: the attacks that its author chooses, on any number of tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from robustbench_rl.board import tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.columns import ChosenColumn
from robustbench_rl.board.curves import episode_range
from robustbench_rl.board.entries import SEEDS_FOR_A_CLAIM, Entry, Score
from robustbench_rl.board.flags import SEEDS_LEFT_OUT, WAIVER, flag_notes, flagged
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.tables import NAMES, Item, Table
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.units import interval_notes
from robustbench_rl.grouping import grouped
from robustbench_rl.store.naming import shortened

WORST = "worst case"
INCOMPLETE = "there is no worst case, because a score in this row is missing"


def selected(boards: Sequence[Board], columns: Sequence[ChosenColumn]) -> Iterator[Table]:
    """One table for each protocol. It leaves out the entries that were run under none of the attacks."""
    rows = {board: found for board in boards if (found := _rows(board, columns))}
    for protocol, members in grouped(rows, lambda board: board.protocol).items():
        tasks = shortened(board.task for board in members)
        titles = {board: tasks[board.task] + (f" ({board.version})" if board.version else "") for board in members}
        several = len(members) > 1
        header = [*["Task"] * several, *NAMES, "Clean", *(rounded(c.heading) for c in columns), "Worst", "Seeds"]
        title = f"{f'{len(members)} tasks' if several else titles[members[0]]}, {protocol} protocol"
        table = Table(title, _caption(members), header, sectioned=several)
        mixed = len({board.unit for board in members}) > 1
        for board in members:
            task = Item(titles[board] + (f" ({board.unit.lower()})" if mixed else ""))
            _fill(table, board, rows[board], [task] * several)
        for column in columns:
            meanings = [f"{name} on {titles[board]}" for board, name in column.names.items() if board in titles]
            if {*column.names.values()} != {column.heading} and meanings:
                table.notes.append(rounded(f"{column.heading} is {'; '.join(meanings)}."))
        table.notes += [f"! {note}" for note in flag_notes(table.doubts)]
        table.notes += tables.seed_notes({entry: entry.training_seeds for board in members for entry in rows[board]})
        table.notes += interval_notes(board.example for board in members)
        yield table.trimmed()


def _rows(board: Board, columns: Sequence[ChosenColumn]) -> dict[Entry, list[Score]]:
    """In an order that does not depend on scores, so that every task lists its entries alike."""
    attacks = [board.clean, *(column.names.get(board, column.heading) for column in columns)]
    wanted = {column.names[board] for column in columns if board in column.names} if columns else {board.clean}
    entries = [entry for entry in board.entries if entry.columns & wanted]
    entries = board.lineup(entries, {entry for entry in entries if entry.columns >= wanted})
    entries += [entry for entry in board.baselines if entries and entry.attacked and entry not in entries]
    entries.sort(key=lambda entry: (entry.blind, entry.order))
    return {(part := entry.under(wanted)): _row(board, entry, part, attacks) for entry in entries}


def _row(board: Board, whole: Entry, entry: Entry, attacks: Sequence[str]) -> list[Score]:
    """It is over the training seeds that have met any of the attacks."""
    left_out = [SEEDS_LEFT_OUT] * (len(entry.attacked) < len(whole.attacked))
    cells = (flagged(board, entry, name) for name in attacks)
    row = [replace(each, doubts=sorted({*each.doubts, *left_out})) for each in cells]
    if not (worst := entry.worst(attacks)):
        return [*row, Score(WORST, reason=INCOMPLETE)]
    doubts = {flag for each in row if each.estimate for flag in each.doubts} | {*[WAIVER] * worst.waived}
    if placing := ranking(board, "adversary").by_entry.get(whole):  # a budget of its ladder is worth what it is there
        for rung in placing.curve if placing.seeds == entry.training_seeds else ():
            if rung.name in attacks and rung.estimate and worst.estimate and rung.estimate.mean < worst.estimate.mean:
                worst, doubts = rung, doubts | {*rung.doubts}
    return [*row, replace(worst, name=WORST, doubts=sorted(doubts))]


def _fill(table: Table, board: Board, rows: dict[Entry, list[Score]], start: list[Item]) -> None:
    columns = [dict(zip(rows, column, strict=True)) for column in zip(*rows.values(), strict=True)]
    best, places = [*map(_best, columns)], tables.digits(board)
    for entry, row in rows.items():
        items = []
        for score, leaders in zip(row, best, strict=True):
            items.append(table.score(score, places, best=entry in leaders))
            table.records.append(tables.about(board, entry) | tables.record(score) | {"best": entry in leaders})
        table.rows.append([*start, *tables.names(entry), *items, tables.seeds(entry, entry.training_seeds)])


def _best(column: dict[Entry, Score]) -> set[Entry]:
    """The highest and those within noise of it. In a paper that is a claim about a method, so it takes several seeds.

    A worst case over fewer attacks cannot win.
    """
    scores = {entry: e for entry, each in column.items() if (e := each.estimate) and WAIVER not in each.doubts}
    leader = max(scores, key=lambda entry: scores[entry].mean, default=None)
    if not leader or len(scores) < 2 or leader.training_seeds < SEEDS_FOR_A_CLAIM:
        return set()
    return {entry for entry, score in scores.items() if score.within_noise_of(scores[leader])}


def _caption(boards: Sequence[Board]) -> str:
    unit = " or ".join(dict.fromkeys(board.unit for board in boards)).capitalize()
    episodes = episode_range([result for board in boards for _, result in board.results if result.kind == "run"])
    return (
        f"{unit} [95% interval]; {episodes} episodes a run. Worst is the lowest mean in its row, "
        "or the adversary track's at one of these budgets if that is lower. Bold marks a task's highest score and "
        f"those within noise of it, where the highest is over {SEEDS_FOR_A_CLAIM} training seeds or more."
    )
