"""One entry: its place on each track, how it fails, and what is known of its worst case."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

import streamlit as st

from robustbench_rl.board import certified, episodes, ranking_tables, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.bracket import bracket
from robustbench_rl.board.certified import Certified
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import flag_notes
from robustbench_rl.board.ranking import Ranking, default_ranking, ranking
from robustbench_rl.board.sources import is_own
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.tracks import TRACKS, Placing
from robustbench_rl.board.web import bars, markup, terms
from robustbench_rl.dashboard import address, charts, choices, page
from robustbench_rl.dashboard.views import cell
from robustbench_rl.store.commands import repeating


def show(boards: Sequence[Board], folders: Sequence[Path] = ()) -> None:
    board, (beside,) = choices.board(choices.with_parts(boards), [6])
    placed = dict.fromkeys([*(each.entry for each in default_ranking(board).placings), *board.entries])
    entries = sorted(placed, key=lambda each: each.blind)
    with beside:
        usual, keeps = max(entries, key=_appeal), [*choices.CARRIED, "under"]
        label, title = attrgetter("label"), attrgetter("title")
        entry = address.one("Entry", "entry", entries, label, shown=title, usual=usual, keeps=keeps)
    choices.mention_siblings(board, boards)
    training = f"Training: {', '.join(filter(None, [entry.trained_on, entry.budget]))}."
    page.title(entry.title, f"On {board.title}. {training}", f"Its spec: {' | '.join(map(' + '.join, entry.specs))}")
    runs = {*map(id, episodes.same_weights(board, entry.results))}
    if twins := [each for each in board.entries if each is not entry and not runs.isdisjoint(map(id, each.results))]:
        links = [(each.title, choices.link("entry", board, entry=each.label)) for each in twins]
        page.notice("The same weights are also on this board as:", (), links)
    _places(board, entry)
    if not entry.columns:
        address.carry("under")
    results = cell.show(board, entry, folders) if entry.columns else []
    bound = _worst_case(board, entry)
    if not entry.columns:
        results = [bound.certificate] if bound else entry.results
        for proof in (each for each in results if not each.returns):
            page.notice(f"There is no certificate. It was {proof.status}: {proof.reason}")
    if results:
        cell.origins(board, entry, results)
    general = ["Clean", "ε, eps", "Ties", "Breaking point", "Certificate", "σ"]
    st.html(terms.explain(general, [entry], [board], entry.columns))


def _appeal(entry: Entry) -> tuple[bool, bool]:
    """Of equals, the first on the board is shown."""
    return is_own(entry), not entry.published and any(result.trace for result in entry.results)


def _places(board: Board, entry: Entry) -> None:
    rows, raised = [], set[str]()
    for found in (ranking(board, name) for name in TRACKS):
        if placing := found.by_entry.get(entry):
            link = markup.anchor(
                found.track.name.capitalize(), choices.link("leaderboard", board, track=found.track.name)
            )
            item = ranking_tables.score(found, placing, tables.digits(board))
            place = markup.safe(_place(found, placing)) + bars.chips(placing)
            rows.append(
                f'<tr><td class="short">{link}</td><td class="right">{markup.number(replace(item, mark=""))}</td>'
                f'<td class="name">{place}</td></tr>'
            )
            raised |= {*placing.flags}
    if rows:
        head = '<thead><tr><th>Track</th><th class="right">Score</th><th>Place</th></tr></thead>'
        st.html(f'<table class="rb rb-places">{head}<tbody>{"".join(rows)}</tbody></table>')
        page.notes(flag_notes(raised))


def _place(found: Ranking, placing: Placing) -> str:
    ties = f", and ties with {tables.peers(placing.peers)}" * bool(placing.peers)
    place = (
        f"{placing.rank} of {len(found.ranked):,}{ties}"
        if placing.rank
        else f"No rank: {rounded(placing.reason or '')}"
    )
    return f"{place}. {placing.breaking.sentence if placing.breaking else ''}"


def _worst_case(board: Board, entry: Entry) -> Certified | None:
    """Draw it, and return the certificate that it rests on."""
    bounds = [each for each in certified.certificates(board.with_variants) if each.entry is entry]
    bound = bounds[0] if bounds else None
    if not (found := bracket(board, entry, bound)):
        return None
    page.heading("Where its worst case lies")
    if len(bounds) > 1:
        with st.container(width=420):
            bound = address.one("Certificate", "certificate", bounds, lambda each: each.title)
        found = bracket(board, entry, bound) or found
    figure, table = found.figure(), found.table()
    above = "The blue line is the lowest score that an attack within each budget has reached."
    below = "The orange line holds under any attack, so the true worst case is in the shaded gap between them."
    page.notes([f"{above} {below if figure.gap else 'The true worst case lies at or below it.'}"])
    charts.lines(figure, 300)
    page.table(table)
    if bound:
        st.code(repeating(bound.certificate), "bash", wrap_lines=True)
    page.downloads("worst-case", [table], [figure])
    return bound
