"""Certified return against the budget, and the attacks on the same weights."""

from collections.abc import Sequence

import streamlit as st

from robustbench_rl.board import certified
from robustbench_rl.board.boards import Board
from robustbench_rl.board.certified import Certified
from robustbench_rl.board.sources import OWN, is_own
from robustbench_rl.board.web import terms
from robustbench_rl.dashboard import address, charts, choices, page

ALL = "All"
MAX_SERIES = 30


def show(boards: Sequence[Board]) -> None:
    if not (offered := [board for board in choices.with_parts(boards) if board.has_certificates]):
        page.advice("There is no certificate here yet. Make one:", "robustbench-rl certify --defense camp")
        return
    board, (first, second) = choices.board(offered, [2, 2], appeal=_appeal)
    left, right = st.columns([3, 2], vertical_alignment="bottom")
    with right, st.container(horizontal=True):
        everyone = certified.certificates(board := choices.with_variants(board))
        several = any(len(each.entry.victims) > 1 for each in everyone)
        if not (several and address.switch("Every training seed", "seeds")):
            first_seeds = {each.victim for each in certified.first_seeds(everyone)}
            everyone = [each for each in everyone if each.victim in first_seeds]
    with first:
        sigmas = [*dict.fromkeys(f"{each.sigma:g}" for each in everyone)]
        own = next((f"{each.sigma:g}" for each in everyone if is_own(each.entry)), None)
        sigma = address.one("Smoothing σ", "sigma", [*[ALL] * (len(sigmas) > 1), *sigmas], usual=own)
    floor = everyone[0].certificate.min_return
    with second:
        best = max(each.certificate.mean or 0 for each in everyone)
        target = address.number("Target return", "target", float(f"{((floor or 0) + best) / 2:.2g}"))
    with left:  # entries are chosen whatever their keys, so that the choice outlasts a change of σ
        chosen = address.several("Entries", "entries", dict(sorted(map(_method, everyone))))
    choices.mention_siblings(board, boards)
    at_sigma = [each for each in everyone if sigma in (ALL, f"{each.sigma:g}")]
    if not (shown := [each for each in at_sigma if _method(each)[0] in chosen][:MAX_SERIES]):
        page.notice(f"None of these entries has a certificate at σ = {sigma}. Choose other entries, or another σ.")
        return
    page.title(
        f"Certificates on {board.title}",
        "A line is a lower bound under every attack within that budget. A mark is what one attack achieved on the same "
        "weights. The true worst case lies between them.",
        f"This shows {len(shown)} of {len(certified.certificates(board))} certificates. Marks have 95% intervals."
        + " A median's line ends where nothing more is certified." * (floor is None),
    )
    figures = []
    for figure in certified.figures(board, shown):
        if any(series.points or series.marks for series in figure.series):
            figures.append(figure)
            page.lead(figure.title)
            charts.lines(figure, 320)
        else:
            page.notice("There is nothing to draw.", figure.notes)
    trivial = floor is not None and target <= floor
    values, attacks = certified.table(board, shown, None if trivial else target), certified.attack_table(board, shown)
    values.notes += [f"No return is below {floor:g}, so that target holds at any radius."] if trivial else []
    page.notes([values.caption])
    page.table(values)
    if attacks.rows:
        page.heading("Attacks on the same weights")
        page.notes([attacks.caption])
        page.table(attacks)
    page.downloads("certificates", [values, *[attacks] * bool(attacks.rows)], figures)
    marked = {record["attack"] for record in attacks.records}
    st.html(terms.explain(["Certificate", "σ", "Band"], (each.entry for each in shown), [board], marked))


def _appeal(board: Board) -> tuple[bool, int]:
    sources = [source for source, result in board.results if result.kind != "run" and result.returns]
    return sources[-1].startswith(OWN), len(sources)


def _method(each: Certified) -> tuple[str, str]:
    """Its name for the address, and its title."""
    names, titles = zip(*each.entry.methods.values(), strict=True)
    whose = f" ({each.entry.note})" * each.entry.outside
    return " + ".join(names) + whose, " + ".join(titles) + whose
