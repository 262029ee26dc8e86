"""Scores against the size of one attack."""

from collections.abc import Sequence

import streamlit as st

from robustbench_rl.board import curves, ranking_tables, sweeps, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.sources import is_own
from robustbench_rl.board.web import terms
from robustbench_rl.dashboard import address, charts, choices, page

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
    left, right = st.columns([6, 1], vertical_alignment="bottom")
    with right:
        board = choices.with_variants(board)
    if not (figures := sweeps.robustness(board)):
        page.notice("No entry here has a score at any size of an attack.")
        return
    entries = {entry.title: entry for entry in board.entries}
    with beside:
        own = next((f for f in figures if any(is_own(entries[series.label]) for series in f.series)), None)
        figure = address.one("Attack", "attack", figures, _name, usual=own)
    drawn = [entries[each.label] for each in figure.series]
    options = {entries[series.label].label: series.label for each in figures for series in each.series}
    with left:
        usual = [each.label for each in choices.usual_entries(drawn, ranking_tables.SERIES)]
        chosen = [options[each] for each in address.several("Entries", "entries", options, usual)]
    if len(chosen) < len(options) and (lacking := [each for each in chosen if entries[each] not in drawn]):
        page.notice("These have no score under this attack:", lacking)
    if not (figure := figure.only([each.title for each in drawn if each.title in chosen][:MAX_SERIES])).series:
        return
    caption = [f"{board.unit}, with 95% intervals. The size that changes nothing has the clean score.", *figure.notes]
    page.title(f"{figure.title} on {board.title}", "How the score falls as one attack grows.", " ".join(caption))
    charts.lines(figure)
    values = tables.curve(figure, tables.digits(board))
    page.table(values)
    page.downloads("robustness", [values], [figure])
    attacks = {point.label for series in figure.series for point in series.points}
    st.html(terms.explain(["ε, eps", "Blind baseline"], drawn, [board], attacks))


def _name(figure: curves.Figure) -> str:
    return f"{figure.title} ({figure.x_label})"
