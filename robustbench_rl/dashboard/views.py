"""The views of a whole board."""

from collections.abc import Sequence
from itertools import islice

import streamlit as st

from robustbench_rl.dashboard import charts, page
from robustbench_rl.errors import printable
from robustbench_rl.leaderboard import certified, curves, reported, tables
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.curves import Point
from robustbench_rl.leaderboard.ranking import clean_column, standings

MAX_ROWS = 100
MAX_CHART_ROWS = 30
MAX_OTHER_TABLES = 4
FIRST_SERIES = 8


def _nothing(text: str, command: str) -> None:
    page.notice(text)
    st.code(command, "bash", wrap_lines=True)


def _several(label: str, options: Sequence[str], default: Sequence[str] = ()) -> list[str]:
    return st.multiselect(label, options, default, format_func=printable, placeholder="All")


def leaderboard(boards: Sequence[Board]) -> None:
    if not (boards := [board for board in boards if board.has_runs]):
        _nothing("These results are all certificates. For a ranking, score them:", "robustbench-rl run --help")
        return
    board, (first, second) = page.choose_board(boards, more=2)
    everyone = standings(board)
    with first:
        agents = _several("Agents", sorted({each.entry.agent for each in everyone}))
    with second:
        defenses = _several("Defenses", sorted({each.entry.defense for each in everyone}))
    shown = [
        s
        for s in everyone
        if s.entry.agent in (agents or [s.entry.agent]) and s.entry.defense in (defenses or [s.entry.defense])
    ]
    top = tables.leaderboard(board, shown[:MAX_ROWS])
    page.title(top.title, top.caption)
    page.table(top)
    if len(shown) > MAX_ROWS:
        page.notes([f"These are the first {MAX_ROWS} of {len(shown):,} entries. The downloads have them all."])
    page.downloads("leaderboard", lambda: [tables.leaderboard(board, shown), *tables.other_attacks(board, shown)])
    kinds = ["Clean", "Worst case"]
    rows = [
        (each.entry.label, kind, Point.of(estimate))
        for each in shown[:MAX_CHART_ROWS]
        for kind, estimate in zip(kinds, (each.clean, each.worst), strict=True)
        if estimate
    ]
    if rows:
        charts.pairs(rows, kinds, board.unit)
    if others := list(islice(tables.other_attacks(board, shown[:MAX_ROWS]), MAX_OTHER_TABLES)):
        with st.expander("Other attacks, which do not count towards the rank", expanded=not everyone[0].rank):
            for other in others:
                page.table(other)


def robustness(boards: Sequence[Board]) -> None:
    if not (boards := [board for board in boards if any(r.returns and r.threat.size for _, r in board.results)]):
        command = "robustbench-rl run --defense dmbp --attack none --attack gaussian:eps=0.05,eps=0.1,eps=0.15"
        _nothing("No result here is under an attack with a size. Sweep one:", command)
        return
    board, (beside,) = page.choose_board(boards, more=1)
    if not (figures := curves.robustness(board)):
        page.notice("No entry here has scores at one size for all of its training seeds.")
        return
    with beside:
        figure = page.choose("Attack", figures, lambda each: f"{each.title} ({each.x_label})")
    usual = [each.label for each in figure.fullest(FIRST_SERIES).series]
    everything = [each.label for each in figure.series]
    figure = figure.only(_several("Entries", everything, usual) or everything[:MAX_CHART_ROWS])
    page.title(f"{figure.title} on {board.title}", f"{board.unit}, with 95% bands. Size 0 is the clean score.")
    charts.lines(figure)
    values = tables.curve(figure, tables.digits(board))
    page.table(values)
    page.downloads("robustness", lambda: [values], figure)


def certificates(boards: Sequence[Board]) -> None:
    if not (boards := [board for board in boards if board.has_certificates]):
        _nothing("There is no certificate here yet. Make one:", "robustbench-rl certify --defense camp")
        return
    board, (first, second) = page.choose_board(boards, more=2)
    everyone = certified.certificates(board)
    with first:
        sigmas = [*dict.fromkeys(f"{each.sigma:g}" for each in everyone)]
        sigma = page.choose("Smoothing σ", [*sigmas, "All"] if len(sigmas) > 1 else sigmas)
    offered = [each for each in everyone if sigma in ("All", f"{each.sigma:g}")]
    floor, best = offered[0].certificate.min_return, max(each.certificate.mean or 0 for each in offered)
    with second:
        usual = float(f"{((floor or 0) + best) / 2:.2g}")
        target = st.number_input("Target return", value=usual, step=float(f"{abs(usual) / 10 or 1:.1g}"), format="%g")
    usual_labels = [each.label for each in certified.first_seeds(offered)[: len(curves.COLOURS)]]
    labels = _several("Entries", [each.label for each in offered], usual_labels)
    shown = [each for each in offered if not labels or each.label in labels][:MAX_CHART_ROWS]
    figure = certified.figure(board, shown)
    page.title(
        f"Certificates on {board.title}",
        "A line is a lower bound under every attack within that budget. A dot is what one attack achieved on the same "
        "weights, with its 95% interval. The true worst case lies between them.",
    )
    charts.lines(figure)
    trivial = floor is not None and target <= floor
    values = certified.table(board, shown, None if trivial else target)
    page.table(values)
    page.notes([values.caption, *([f"No return is below {floor:g}, so that target holds at any radius."] * trivial)])
    page.downloads("certificates", lambda: [values], figure)


def paper(boards: Sequence[Board]) -> None:
    if not (boards := [board for board in boards if reported.comparisons(board)]):
        command = "robustbench-rl run --agent cql --defense dmbp:k=table --protocol paper"
        _nothing("No result here has a counterpart in the DMBP paper. This makes some:", command)
        return
    board, (beside,) = page.choose_board(boards, more=1)
    everything = reported.comparisons(board)
    with beside:
        attacks = sorted({each.attack for each in everything}, key=lambda name: (name == clean_column(board), name))
        attack = page.choose(
            "Compared under", attacks, preferred=max(attacks, key=[e.attack for e in everything].count)
        )
    shown = [each for each in everything if each.attack == attack][:MAX_ROWS]
    values = reported.table(board, shown)
    page.title(values.title, values.caption)
    kinds = ["Ours, with a 95% interval", reported.LABEL]
    rows = [(each.entry.label, kinds[0], Point.of(each.ours)) for each in shown]
    charts.pairs(rows + [(each.entry.label, kinds[1], Point(0, each.score)) for each in shown], kinds, board.unit)
    page.table(values)
    page.downloads("against-the-paper", lambda: [reported.table(board, everything)])
