"""One board's ranking on one track."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

import streamlit as st

from robustbench_rl.board import ranking_tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.ranking import Ranking, default_ranking, ranking
from robustbench_rl.board.sources import is_own
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.board.tracks import TRACKS, Placing
from robustbench_rl.board.web import bars, markup, terms
from robustbench_rl.dashboard import address, charts, choices, page
from robustbench_rl.store.schema import Role

ROWS = 100
MAX_OTHER_TABLES = 4
MAX_SIBLINGS = 3


def show(boards: Sequence[Board]) -> None:
    board, (first, second) = choices.board(choices.with_parts(boards), [3, 3])
    together = [board, *choices.siblings(board, boards)[:MAX_SIBLINGS]]
    entries = [entry for each in together for entry in each.entries if not entry.blind]
    with first:
        wanted = _having("agent", entries)
    with second:
        wanted &= _having("defense", entries)
    with st.container(horizontal=True, vertical_alignment="center"):
        usual = default_ranking(board).track.name
        track = address.one("Track", "track", [*TRACKS], usual=usual, resets=["rows"], look="row")
        everything = address.switch("All columns", "columns")
        if choices.with_variants(board) is not board:
            together = [each.with_variants for each in together]
    choices.mention_siblings(board, boards, here=True)

    rankings = [lead if (lead := default_ranking(b)).track.name == track else ranking(b, track) for b in together]
    made: list[Table] = []
    drawn: list[tuple[Ranking, list[Placing]]] = []
    for found in rankings:
        page.title(f"{found.board.title}: {track} track", found.track.question)
        rows = [p for p in found.usual if p.entry.blind or p.entry in wanted]
        if not found.has_scores:
            _absent(found)
        if not found.placings:
            continue
        if all(each.entry.blind for each in rows) and len(rows) < len(found.usual):
            page.notice("No entry on this track has both one of these agents and one of these defenses.")
        else:
            shown = _page(rows) if found is rankings[0] else rows[:ROWS]
            made += _ranking(found, shown, everything=everything)
            drawn.append((found, shown))
    if drawn:
        _finish(drawn, made)


def _having(role: Role, entries: Sequence[Entry]) -> set[Entry]:
    options = dict(sorted(each.methods[role] for each in entries))
    chosen = {*address.several(f"{role.capitalize()}s", f"{role}s", options, resets=["rows"])}
    return {each for each in entries if each.methods[role][0] in chosen}


def _absent(found: Ranking) -> None:
    others = [name for name in TRACKS if ranking(found.board, name).has_scores]
    elsewhere = f" It has results on these tracks: {', '.join(others)}." if others else ""
    text = f"No entry has a score on this board's {found.track.name} track.{elsewhere} This scores an entry:"
    page.advice(text, choices.track_command(found.track.name, found.board))


def _page(rows: list[Placing]) -> list[Placing]:
    if len(rows) <= ROWS:
        return rows

    def name(start: int) -> str:
        return f"{start + 1} to {min(start + ROWS, len(rows))}"

    with st.container(width=260):
        start = address.one(f"Rows, of {len(rows):,}", "rows", range(0, len(rows), ROWS), name)
    return rows[start : start + ROWS]


def _link(board: Board, entry: Entry) -> str:
    return markup.anchor(entry.title, choices.link("entry", board, entry=entry.label), entry.label)


def _ranking(found: Ranking, shown: list[Placing], *, everything: bool) -> list[Table]:
    """Draw it, and return the tables that are on screen."""
    table = ranking_tables.table(found, shown)
    if everything:
        table.header.append("Training")
        for row, each in zip(table.rows, shown, strict=True):
            row.append(Item(each.entry.budget))
        page.notes([table.caption])
        page.table(table)
    else:
        st.html(bars.board(found, shown, partial(_link, found.board)))
    listed = shown if everything else [each for each in shown if is_own(each.entry) and not each.score]
    others = list(islice(ranking_tables.other_attacks(found, listed), MAX_OTHER_TABLES))
    if others:
        page.heading("Scores that do not count towards this rank")
    for other in others:
        page.table(other)
    return [table, *others]


def _finish(drawn: list[tuple[Ranking, list[Placing]]], made: list[Table]) -> None:
    """The first board's chart, and the downloads and terms for them all."""
    first, shown = drawn[0]
    if figure := ranking_tables.figure(first, shown):
        labels = {series.label for series in figure.series}
        entries = [each.entry for each in shown if each.entry.title in labels]
        figure = figure.only([each.title for each in choices.usual_entries(entries, ranking_tables.SERIES)])
        page.heading("As the budget grows")
        page.notes([*[f"On {first.board.title}."] * (len(drawn) > 1), *figure.notes])
        charts.lines(figure, 300)
    page.downloads("leaderboard", made, [figure] if figure else [])
    attacks = {record["attack"] for table in made for record in table.records}
    entries = [each.entry for _, shown in drawn for each in shown]
    st.html(terms.explain(terms.OF_RANKINGS, entries, [found.board for found, _ in drawn], attacks))
