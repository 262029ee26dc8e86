"""The leaderboard as one HTML file, with no script and nothing to fetch."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence

from robustbench_rl.board import advice, formats, ranking_tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.ranking import Ranking, default_ranking
from robustbench_rl.board.tables import Table
from robustbench_rl.board.web import bars, markup, summary, terms
from robustbench_rl.board.web.markup import notes, safe, tag
from robustbench_rl.files import digest
from robustbench_rl.store.commands import command
from robustbench_rl.version import __version__

MAX_CHARTS = 36


def of_rankings(rankings: Sequence[Ranking], more: Sequence[Table], *, overview: bool) -> str:
    """`overview` puts the app's first screen above them."""
    boards = [*dict.fromkeys(each.board for each in rankings)]
    entries = [each.entry for found in rankings for each in found.usual]
    attacks = {rung.name for found in rankings for rung in found.rungs}
    ranked = [_ranking(each, drawn=place < MAX_CHARTS) for place, each in enumerate(rankings)]
    explained = terms.explain(terms.OF_RANKINGS, entries, boards, attacks) if rankings else ""
    return _document([*(_overview(boards) if overview and boards else ()), *ranked, *map(_table, more), explained])


def _overview(boards: Sequence[Board]) -> Iterator[str]:
    yield tag("h1", advice.TITLE, "rb-title")
    if (found := advice.featured(boards, "adversary")) and (figure := advice.figure(found)):
        yield notes([advice.caption(found)]) + _chart(figure)
    yield summary.cards(boards, _link)
    yield tag("h2", "The leader on every task", "rb-title") + summary.leaders(boards, _link)


def _link(board: Board, track: str) -> str:
    return f"#{track or 'board'}-{digest(board.title)[:8]}"


def _ranking(found: Ranking, *, drawn: bool) -> str:
    board, track = found.board, found.track
    places = [track.name, *[""] * (found.track is default_ranking(board).track)]
    marks = "".join(f'<span id="{_link(board, each)[1:]}"></span>' for each in places)
    head = markup.title(f"{board.title}: {track.name} track", track.question)
    figure = ranking_tables.figure(found) if drawn else None
    chart = _chart(figure.fullest(ranking_tables.SERIES)) if figure else ""
    return f"<section>{marks}{head}{bars.board(found, found.usual, _name)}{chart}</section>"


def _name(entry: Entry) -> str:
    specs = (command("run", task=entry.task, agent=agent, defense=defense) for agent, defense in entry.specs)
    return f"<details>{tag('summary', entry.title)}{''.join(tag('code', each) for each in specs)}</details>"


def _table(table: Table) -> str:
    return f"<section>{markup.title(table.title, '', table.caption)}{markup.table(table)}</section>"


def _chart(figure: Figure) -> str:
    words = f"{figure.y_label} against {figure.x_label}, for {'; '.join(each.label for each in figure.series)}"
    return (
        f'<img alt="{safe(words)}" src="data:image/svg+xml;base64,{b64encode(formats.draw([figure], "svg")).decode()}">'
    )


def _document(parts: Iterable[str]) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">'
    head += f"<title>robustbench-rl</title><style>{markup.STYLE.read_text(encoding='utf-8')}</style>"
    body = "\n".join([*parts, notes([f"Written by robustbench-rl {__version__}."])])
    return f'<!DOCTYPE html>\n<html lang="en" class="rb-page"><head>{head}</head>\n<body>{body}</body></html>\n'
