"""Our scores beside those that a paper reports."""

from collections import Counter
from collections.abc import Sequence

import streamlit as st

from robustbench_rl.board import papers
from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point
from robustbench_rl.board.sources import has_own
from robustbench_rl.board.web import terms
from robustbench_rl.dashboard import address, charts, choices, page

OURS = "Ours, with a 95% interval"


def show(boards: Sequence[Board]) -> None:
    if not (offered := {each: found for each in choices.with_parts(boards) if (found := papers.comparison(each))}):
        command = "robustbench-rl run --agent cql --defense dmbp:k=table --protocol paper --track standard"
        page.advice("No result here has a counterpart in a paper. This makes some:", command)
        return
    board, (beside,) = choices.board(
        [*offered], [4], lambda b: (has_own(b), b.protocol == "strict", len(offered[b].rows))
    )
    choices.mention_siblings(board, boards)
    paper, attacks, rows = compared = papers.comparison(choices.with_variants(board)) or offered[board]
    counts = Counter(name for row in rows for each in row.theirs.values() for name in each if name != "none")
    with beside:
        attack = address.one("Compared under", "under", attacks, usual=max(attacks, key=counts.__getitem__))
    values, dots = papers.table(board, compared), []
    for entry, ours, theirs in (row for row in rows if attack in row.ours):
        dots.append((name := entry.title + " !" * bool(ours[attack].flags), OURS, ours[attack]))
        dots += [(name, paper.label, Point(0, each[attack].value)) for each in theirs.values() if attack in each]
    page.title(values.title, values.caption)
    charts.pairs(dots, [OURS, paper.label], paper.unit)
    page.table(values)
    page.downloads("against-the-paper", [values])
    st.html(terms.explain(["ε, eps"], (row.entry for row in rows), [board], attacks))
