"""Scores against the size of one attack."""

from collections.abc import Sequence

from robustbench_rl.board import curves, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.sources import is_own
from robustbench_rl.dashboard import address, charts, choices, page, terms

USUAL_SERIES = 8
MAX_SERIES = 30


def show(boards: Sequence[Board]) -> None:
    offered = [
        each for each in choices.with_parts(boards) if any(r.returns and not r.threat.harmless for _, r in each.results)
    ]
    if not offered:
        command = "robustbench-rl run --defense dmbp --attack none --attack gaussian:eps=0.05,eps=0.1,eps=0.15"
        page.advice("No result here is under an attack with a size. Sweep one:", command)
        return
    board, (beside,) = choices.board(offered, [4])
    choices.mention_siblings(board, boards)
    if not (figures := curves.robustness(board)):
        page.notice("No entry here has scores at one size for all of its training seeds.")
        return
    entries = {entry.label: entry for entry in board.entries}
    with beside:
        own = next((f for f in figures if any(is_own(entries[series.label]) for series in f.series)), None)
        figure = address.one("Attack", "attack", figures, _name, usual=own, resets=["entries"])
    fullest = [entries[each.label] for each in sorted(figure.series, key=lambda each: -len(each.points))]
    usual = [each.label for each in choices.usual_entries(fullest, USUAL_SERIES)]
    chosen = address.several("Entries", "entries", [each.label for each in figure.series], usual)
    figure = figure.only(chosen[:MAX_SERIES])
    page.title(
        f"{figure.title} on {board.title}",
        "How the score falls as one attack grows.",
        " ".join([f"{board.unit}, with 95% bands. The size that changes nothing has the clean score.", *figure.notes]),
    )
    charts.lines(figure)
    values = tables.curve(figure, tables.digits(board))
    page.table(values)
    page.downloads("robustness", [values], figure)
    terms.explain(["ε, eps"], fullest, [board], (point.label for series in figure.series for point in series.points))


def _name(figure: curves.Figure) -> str:
    return f"{figure.title} ({figure.x_label})"
