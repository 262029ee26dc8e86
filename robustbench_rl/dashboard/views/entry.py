"""One entry: its place on each track, what is known of its worst case, and one of its scores in detail."""

from collections.abc import Sequence
from pathlib import Path

import streamlit as st

from robustbench_rl.board import certified, ranking_tables, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.bracket import bracket
from robustbench_rl.board.certified import Certified
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import flag_notes
from robustbench_rl.board.ranking import Ranking, ranking
from robustbench_rl.board.sources import is_own
from robustbench_rl.board.tracks import TRACKS, Placing
from robustbench_rl.dashboard import address, bars, charts, choices, page, terms
from robustbench_rl.dashboard.views import cell


def show(boards: Sequence[Board], folders: Sequence[Path] = ()) -> None:
    board, (beside,) = choices.board(choices.with_parts(boards), [6])
    entries = sorted(board.entries, key=lambda each: (each.blind, each.order))
    with beside:
        usual, keeps = max(entries, key=_appeal), [*choices.CARRIED, "under"]
        entry = address.one("Entry", "entry", entries, lambda each: each.label, usual=usual, keeps=keeps)
    choices.mention_siblings(board, boards)
    page.title(
        entry.label, f"On {board.title}.", f"Training: {', '.join(filter(None, [entry.trained_on, entry.budget]))}."
    )
    _places(board, entry)
    bound = _worst_case(board, entry)
    if entry.columns:
        cell.show(board, entry, folders)
    elif proofs := [bound.certificate] if bound else entry.results:
        address.carry("under")
        for proof in (each for each in proofs if not each.returns):
            page.notice(f"There is no certificate. It was {proof.status}: {proof.reason}")
        cell.origins(board, entry, proofs)
    terms.explain(["Clean", "ε, eps", "Within noise", "Certificate", "σ"], [entry], [board], entry.columns)


def _appeal(entry: Entry) -> tuple[bool, ...]:
    proved = any(victim.certificates for victim in entry.victims)
    return is_own(entry), not entry.blind, any(result.trace for result in entry.results), proved, entry.defended


def _places(board: Board, entry: Entry) -> None:
    rows, raised = [], set[str]()
    for found in (ranking(board, name) for name in TRACKS):
        if placing := found.by_entry.get(entry):
            link = page.anchor(
                found.track.name.capitalize(), choices.link("leaderboard", board, track=found.track.name)
            )
            item = ranking_tables.score(found, placing, tables.digits(board))
            place = page.safe(_place(found, placing)) + bars.chips(placing.flags)
            rows.append(
                f'<tr><td class="short">{link}</td><td class="right">{bars.figure(item)}</td>'
                f'<td class="name">{place}</td></tr>'
            )
            raised |= {*placing.flags}
    if rows:
        head = '<thead><tr><th>Track</th><th class="right">Score</th><th>Place</th></tr></thead>'
        st.html(f'<table class="rb rb-places">{head}<tbody>{"".join(rows)}</tbody></table>')
        page.notes(flag_notes(raised))


def _place(found: Ranking, placing: Placing) -> str:
    if not placing.rank:
        return f"No rank: {placing.reason}."
    return f"{placing.rank} of {len(found.ranked):,}" + (
        f", within noise of rank {ranks}." if (ranks := tables.peers(placing.peers)) else "."
    )


def _worst_case(board: Board, entry: Entry) -> Certified | None:
    """Draw it, and return the certificate that it rests on."""
    bounds = [each for each in certified.certificates(board) if each.entry is entry]
    bound = bounds[0] if bounds else None
    if not (found := bracket(board, entry, bound)):
        return None
    page.heading("Where its worst case lies")
    if len(bounds) > 1:
        with st.container(width=420):
            bound = address.one("Certificate", "certificate", bounds, lambda each: each.label)
        found = bracket(board, entry, bound) or found
    figure, table = found.figure(), found.table()
    above = "The blue line is the lowest score that an attack within each budget has reached."
    below = "The orange line holds under any attack, so the true worst case is in the shaded gap between them."
    page.notes([f"{above} {below if figure.gap else 'The true worst case lies at or below it.'}"])
    charts.lines(figure, 300)
    page.table(table)
    page.downloads("worst-case", [table], figure)
    return bound
