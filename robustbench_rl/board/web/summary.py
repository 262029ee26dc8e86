"""What the first page says under its chart: the advice, and the leaders on every board."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from robustbench_rl.board import advice, ranking_tables, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.flags import flag_notes
from robustbench_rl.board.ranking import Ranking, ranking
from robustbench_rl.board.tracks import RANKED_TRACKS
from robustbench_rl.board.web import bars
from robustbench_rl.board.web.markup import anchor, notes, number, tag

MAX_BOARDS = 60

Link = Callable[[Board, str], str]
"""From a board and the name of a track, which may be empty, to an address."""


def cards(boards: Sequence[Board], link: Link) -> str:
    made = []
    for each in advice.advice(boards):
        head = tag("h3", ": ".join(filter(None, [each.case, each.choice]))) + notes([each.situation])
        if each.ranking and each.placing:
            entry, target = each.placing.entry, link(each.ranking.board, each.ranking.track.name)
            head += f"<p>{anchor(entry.title, target, entry.label)}{bars.chips(each.placing)}</p>"
        made.append(f'<div class="rb-card">{head}{tag("p", each.evidence)}{tag("code", each.command)}</div>')
    return f'<div class="rb-cards">{"".join(made)}</div>'


def board_link(board: Board, link: Link) -> str:
    return anchor(board.task if board.protocol == "strict" and not board.version else board.title, link(board, ""))


def leaders(boards: Sequence[Board], link: Link) -> str:
    rows, raised = [], set[str]()
    for board in boards[:MAX_BOARDS]:
        rankings = [ranking(board, name) for name in RANKED_TRACKS]
        raised.update(*(each.ranked[0].flags for each in rankings if each.contenders))
        cells = [board_link(board, link), *(_leader(each, link(board, each.track.name)) for each in rankings)]
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>")
    head = "".join(tag("th", name.capitalize()) for name in ["task", *RANKED_TRACKS])
    grid = f'<table class="rb rb-leaders"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>'
    left_out = [f"These are {MAX_BOARDS} of {len(boards):,} boards."] * (len(boards) > MAX_BOARDS)
    apart = "– No entry has a rank on that track. Each track has its own budgets, so scores compare only within a cell."
    return f'<div class="rb-scroll">{grid}</div>{notes([*left_out, apart, *flag_notes(raised)])}'


def _leader(found: Ranking, target: str) -> str:
    if not found.contenders:
        return f"<small>{anchor('No entry beats the blind baseline', target)}</small>" if found.ranked else "–"
    first = found.ranked[0]
    score = number(replace(ranking_tables.score(found, first, tables.digits(found.board)), mark=""))
    tied = sum(map(first.ties_with, found.ranked))
    among = (
        f"ties with {tied} more" if tied else f"best of {len(found.ranked):,}" if found.ranked[1:] else "the only one"
    )
    over = f"{found.unit}. " + (ranking_tables.budgets(found) if found.x_label else "")
    name = anchor(first.entry.title, target, first.entry.label)
    return f"{name}<br>{score} {tag('small', among)}{bars.chips(first)}{tag('span', over, 'rb-why')}"
