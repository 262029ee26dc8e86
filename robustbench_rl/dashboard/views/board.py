"""One board's ranking on one track."""

from collections.abc import Sequence
from itertools import islice

import streamlit as st

from robustbench_rl.board import ranking_tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.ranking import Ranking, default_ranking, ranking
from robustbench_rl.board.sources import is_own
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.board.tracks import TRACKS, Placing
from robustbench_rl.dashboard import address, bars, charts, choices, page, terms

ROWS = 100
SERIES = 8
MAX_OTHER_TABLES = 4
MAX_SIBLINGS = 3


def show(boards: Sequence[Board]) -> None:
    board, (first, second) = choices.board(choices.with_parts(boards), [3, 3])
    together = [board, *choices.siblings(board, boards)[:MAX_SIBLINGS]]
    entries = [entry for each in together for entry in each.entries if not entry.blind]
    with first:
        agents = {*address.several("Agents", "agents", sorted({each.agent for each in entries}), resets=["rows"])}
    with second:
        defenses = {
            *address.several("Defenses", "defenses", sorted({each.defense for each in entries}), resets=["rows"])
        }
    left, right = st.columns([8, 3], vertical_alignment="bottom")
    with left:
        track = address.one(
            "Track", "track", [*TRACKS], usual=default_ranking(board).track.name, resets=["rows"], look="row"
        )
    with right:
        everything = address.switch("All columns", "columns")
    choices.mention_siblings(board, boards, here=True)

    rankings = [
        usual if (usual := default_ranking(each)).track.name == track else ranking(each, track) for each in together
    ]
    made: list[Table] = []
    drawn: list[tuple[Ranking, list[Placing]]] = []
    for found in rankings:
        page.title(f"{found.board.title}: {track} track", found.track.question, f"{found.track.method} {_unit(found)}")
        rows = [p for p in found.usual if p.entry.blind or (p.entry.agent in agents and p.entry.defense in defenses)]
        if not found.has_scores:
            _absent(found)
        if not found.placings:
            continue
        if all(each.entry.blind for each in rows) and len(rows) < len(found.usual):
            page.notice("No entry on this track has both one of these agents and one of these defenses.")
        else:
            shown = bars.in_order(found, _page(rows) if found.board is board else rows[:ROWS])
            made += _ranking(found, shown, everything=everything)
            drawn.append((found, shown))
    if drawn:
        _finish(drawn, made)


def _unit(found: Ranking) -> str:
    scale = ", on which a random policy scores 0 and an expert 100" if found.board.references else ""
    return f"The unit is the {found.unit.lower()}{scale}."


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
        st.html(bars.board(found, shown))
        notes = [note for note in table.notes if not note.startswith(("[", "*"))]  # those stand in the rows
        page.notes(
            [*notes, *["An entry is one training seed, unless it says more."] * any(p.seeds == 1 for p in shown)]
        )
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
        entries = [each.entry for each in shown if each.entry.label in labels]
        figure = figure.only([each.label for each in choices.usual_entries(entries, SERIES)])
        page.heading("As the budget grows")
        page.notes([*[f"On {first.board.title}."] * (len(drawn) > 1), *figure.notes])
        charts.lines(figure, 300)
    page.downloads("leaderboard", made, figure)
    general = ["Trained on", "Clean", "Blind baseline", "Within noise", "Bold", "ε, eps"]
    general += ["Certificate", "σ"] if any(each.track.proved for each in (first, *first.beside)) else []
    placings = [each for _, shown in drawn for each in shown]
    attacks = {name for table in made for name in table.header} | {rung.name for p in placings for rung in p.curve}
    terms.explain(general, (each.entry for each in placings), [found.board for found, _ in drawn], attacks)
