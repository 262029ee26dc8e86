"""The first page: one chart, which defense to try, and who leads."""

from collections.abc import Sequence
from functools import cache, partial

import streamlit as st

from robustbench_rl.board import advice, overview
from robustbench_rl.board.boards import Board
from robustbench_rl.board.sources import has_own
from robustbench_rl.board.tracks import RANKED_TRACKS, TRACKS
from robustbench_rl.board.web import bars, summary, terms
from robustbench_rl.board.web.markup import chip, notes, number, safe
from robustbench_rl.dashboard import address, charts, choices, page

MAX_RIVALRIES, MAX_OWN = 6, 8


def show(boards: Sequence[Board]) -> None:
    found = advice.featured(boards, "adversary")
    page.title(advice.TITLE, "", advice.caption(found) if found else "")
    if own := [board for board in boards if has_own(board)]:
        links = "; ".join(summary.board_link(board, _link) for board in own[:MAX_OWN])
        more = f"; and {len(own) - MAX_OWN} more" * (len(own) > MAX_OWN)
        st.html(f'<div class="rb-notice">Your results, marked (yours), are on {links}{more}.</div>')
    if found and (figure := advice.figure(found)):
        charts.lines(figure, 250)
    st.html(summary.cards(boards, _link))
    page.heading("The leader on every task")
    st.html(summary.leaders(boards, _link))
    _defenses(boards)
    entries = (entry for board in boards for entry in board.entries)
    st.html(terms.explain([*terms.OF_RANKINGS, "Interquartile mean"], entries))


def _link(board: Board, track: str) -> str:
    return choices.link("leaderboard", board, **{"track": track} if track else {})


def _defenses(boards: Sequence[Board]) -> None:
    page.heading("Which defense helps, across tasks?")
    found = cache(partial(overview.rivalries, boards))
    usual = next(filter(found, RANKED_TRACKS), RANKED_TRACKS[0])
    track = address.one("Track", "track", [*TRACKS], usual=usual, look="row")
    if not (shown := found(track)[:MAX_RIVALRIES]):
        page.notes([f"No two defenses have a score on the {track} track for the same agents on two tasks or more."])
        return
    made = [overview.table(each) for each in shown]
    scale = bars.Scale.over([100, *(x for r in shown for each in r.defenses for x in each.interval or [each.mean])])
    for rivalry, table in zip(shown, made, strict=True):
        rows = "".join(
            f'<tr><td class="name">{safe(each.defense)}{"".join(map(chip, each.flags))}</td>'
            f'<td class="figure right">{number(row[1])}</td>'
            f'<td class="bar">{scale.bar(each.mean, each.interval)}</td>'
            f'<td class="figure right"><small>wins on {each.wins}</small></td></tr>'
            for each, row in zip(rivalry.defenses, table.rows, strict=True)
        )
        st.html(
            f'<div class="rb-card"><h3>On {len(rivalry.tasks)} shared tasks, by interquartile mean</h3>'
            f'<table class="rb rb-board"><tbody>{rows}</tbody></table>{notes([table.notes[0], table.caption])}</div>'
        )
    page.notes(dict.fromkeys(note for table in made for note in table.notes[1:]))
    page.downloads("defenses", made)
