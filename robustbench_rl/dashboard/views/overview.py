"""The first page: what is measured, and who leads."""

from collections.abc import Sequence

import streamlit as st

from robustbench_rl.board import overview, ranking_tables, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import mention
from robustbench_rl.board.flags import BELOW_BASELINE, flag_notes
from robustbench_rl.board.ranking import Ranking, ranking
from robustbench_rl.board.sources import has_own
from robustbench_rl.board.tracks import RANKED_TRACKS, TRACKS, Placing
from robustbench_rl.dashboard import address, bars, choices, page, terms
from robustbench_rl.dashboard.page import anchor, safe

LEADERS = 3
MAX_RIVALRIES, MAX_BOARDS, MAX_OWN = 6, 60, 8


def show(boards: Sequence[Board]) -> None:
    page.title(
        "How much return does an agent keep when its observations are corrupted?",
        "Each entry is a reinforcement-learning agent + a defense. Each track ranks them, and higher is better.",
        "A blue bar is what an entry keeps, and the grey bar behind it is its score when nothing is corrupted.",
    )
    _own(boards)
    cards = [_card(name, [ranking(board, name) for board in boards]) for name in RANKED_TRACKS]
    st.html(f'<div class="rb-cards">{"".join(cards)}</div>')
    _defenses(boards)
    _leaders(boards)
    entries = (entry for board in boards for entry in board.entries)
    terms.explain(["Trained on", "Interquartile mean", "Blind baseline", "Within noise", "Bold"], entries)


def _own(boards: Sequence[Board]) -> None:
    if own := [board for board in boards if has_own(board)]:
        links = [_board_link(board) for board in own[:MAX_OWN]]
        more = f"; and {len(own) - MAX_OWN} more" * (len(own) > MAX_OWN)
        st.html(f'<div class="rb-notice">Your results, marked (yours), are on {"; ".join(links)}{more}.</div>')


def _board_link(board: Board) -> str:
    plain = board.protocol == "strict" and not board.variant
    return anchor(board.task if plain else board.title, choices.link("leaderboard", board))


def _card(name: str, rankings: Sequence[Ranking]) -> str:
    """A track's leaders on the board where it ranks the most entries."""
    start = f'<div class="rb-card"><h3>{name.capitalize()}</h3><p class="rb-lead">{safe(TRACKS[name].question)}</p>'
    if not (ranked := [each for each in rankings if each.ranked]):
        command = safe(choices.track_command(name, None))
        return f'{start}<p class="rb-note">No entry has a rank here yet. To add one: <code>{command}</code></p></div>'
    found = max(ranked, key=lambda each: (each.board.protocol == "strict", len(each.ranked), each.board.variety))
    shown = bars.in_order(found, found.ranked[: LEADERS * (2 if name == RANKED_TRACKS[0] else 1)])
    shown = shown[:-1] if shown[-1] is found.baseline else shown
    others = len({each.board.task for each in ranked}) - 1
    link = anchor(
        f"All {len(found.ranked):,} on {found.board.task}", choices.link("leaderboard", found.board, track=name)
    )
    more = f", and {others} more task{'s' * (others > 1)} below" if others else ""
    close = " The leader is within noise of another entry." if found.ranked[0].peers else ""
    close += " The dashed line is an agent that ignores its observations." if found.baseline else ""
    return (
        f'{start}<p class="rb-note rb-where">On <b>{safe(found.board.task)}</b>, by {safe(_unit(found))}:</p>'
        f'{bars.board(found, shown, brief=True)}<p class="rb-note">{link}{more}.{close}</p></div>'
    )


def _unit(found: Ranking) -> str:
    return found.unit.lower() + " (random 0, expert 100)" * bool(found.board.references)


def _defenses(boards: Sequence[Board]) -> None:
    page.heading("Which defense helps, across tasks?")
    found = {name: overview.rivalries(boards, name) for name in TRACKS}
    usual = next((name for name in RANKED_TRACKS if found[name]), RANKED_TRACKS[0])
    track = address.one("Track", "track", [*TRACKS], usual=usual, look="row")
    if not (shown := found[track][:MAX_RIVALRIES]):
        page.notes([f"No two defenses have a score on the {track} track for the same agents on two tasks or more."])
        return
    made = [overview.table(each) for each in shown]
    scale = bars.Scale.over([100, *(x for r in shown for each in r.defenses for x in each.interval or [each.mean])])
    cards = []
    for rivalry, table in zip(shown, made, strict=True):
        rows = "".join(
            f'<tr><td class="name" title="{safe(each.defense)}">{safe(mention(each.defense))}{bars.chips(each.flags)}'
            f'<span class="rb-why">{safe(terms.known()["defenses"].get(each.defense, ""))}</span></td>'
            f'<td class="figure right">{bars.figure(row[1])}</td>'
            f'<td class="bar">{scale.bar(each.mean, each.interval)}</td>'
            f'<td class="right wins"><small>best on {each.wins}</small></td></tr>'
            for each, row in zip(rivalry.defenses, table.rows, strict=True)
        )
        cards.append(
            f'<div class="rb-card"><h3>On {len(rivalry.tasks)} shared tasks <span>interquartile mean</span></h3>'
            f'<table class="rb rb-board"><tbody>{rows}</tbody></table>'
            f'<p class="rb-note">{safe(table.notes[0])} {safe(mention(table.caption))}</p></div>'
        )
    st.html(f'<div class="rb-cards rb-stacked">{"".join(cards)}</div>')
    page.notes(dict.fromkeys(note for table in made for note in table.notes[1:]))
    page.downloads("defenses", made)


def _leaders(boards: Sequence[Board]) -> None:
    page.heading("The leader on every task")
    rows, raised = [], set[str]()
    for board in boards[:MAX_BOARDS]:
        rankings, places = [ranking(board, name) for name in RANKED_TRACKS], tables.digits(board)
        cells = [_leader(each, each.ranked[0], places) if each.ranked else "–" for each in rankings]
        leaders = (each.ranked[0] for each in rankings if each.ranked)
        raised.update(*(first.flags for first in leaders if BELOW_BASELINE not in first.flags))
        rows.append(f"<tr>{''.join(f'<td>{cell}</td>' for cell in [_board_link(board), *cells])}</tr>")
    head = "".join(f"<th>{name.capitalize()}</th>" for name in ["task", *RANKED_TRACKS])
    body = f"<thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody>"
    st.html(f'<div class="rb-scroll"><table class="rb rb-leaders">{body}</table></div>')
    left_out = [f"These are {MAX_BOARDS} of {len(boards):,} boards."] * (len(boards) > MAX_BOARDS)
    page.notes(
        [
            *left_out,
            "– No entry has a rank on that track. Scores compare only within a task.",
            *flag_notes(raised),
        ]
    )


def _leader(found: Ranking, first: Placing, places: int) -> str:
    target = choices.link("leaderboard", found.board, track=found.track.name)
    if BELOW_BASELINE in first.flags:
        return f"<small>{anchor('No ranked entry beats the blind baseline', target)}</small>"
    link = anchor(first.entry.label, target, brief=True)
    among = (
        f"best of {len(found.ranked):,}" + ", within noise" * bool(first.peers) if found.ranked[1:] else "the only one"
    )
    number = bars.figure(ranking_tables.score(found, first, places))
    link += f" <small>{safe(first.entry.trained_on)}</small>"
    return f"{link}<br>{number} <small>{among}</small>{bars.chips(first.flags)}"
