"""The choices that several views share."""

from collections.abc import Callable, Sequence
from itertools import chain

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.sources import has_own, is_own
from robustbench_rl.dashboard import address, page
from robustbench_rl.grouping import grouped
from robustbench_rl.store.commands import command

LOOKS = ("track", "columns", "variants")
"""These outlast a change of board."""
CARRIED = ("task", "protocol", "agents", "defenses", *LOOKS)
"""These follow the user from view to view."""


def _fullest(board: Board) -> tuple[int, ...]:
    return has_own(board), board.protocol == "strict", board.variety, len(board.results)


def with_parts(boards: Sequence[Board]) -> list[Board]:
    """Each board, and after it the part for each of its datasets."""
    return [each for board in boards for each in (board, *board.parts)]


def board(
    boards: Sequence[Board], more: Sequence[int] = (), appeal: Callable[[Board], tuple[int, ...]] = _fullest
) -> tuple[Board, list[DeltaGenerator]]:
    """The board, and columns of `more` widths beside its choosers. At first it is the one with the most appeal."""
    tasks = grouped(boards, lambda each: each.task)
    task_column, protocol_column, *rest = st.columns([3, 4 if any(each.version for each in boards) else 2, *more])
    with task_column:
        task = address.one("Task", "task", [*tasks], usual=max(boards, key=appeal).task, keeps=LOOKS)
    with protocol_column:
        usual, keeps = max(tasks[task], key=appeal), ["task", *LOOKS]
        return address.one("Protocol", "protocol", tasks[task], setting, usual=usual, keeps=keeps), rest


def with_variants(board: Board) -> Board:
    """If they are asked for."""
    return board.with_variants if board.has_variants and address.switch("Variants", "variants") else board


def setting(board: Board) -> str:
    return board.protocol + (f" ({board.version})" if board.version else "")


def link(view: str, board: Board, **choices: str) -> str:
    return address.link(view, task=board.task, protocol=setting(board), **choices)


def siblings(board: Board, boards: Sequence[Board]) -> list[Board]:
    """Boards of the same task and protocol, which another version of the environment or the rules sets apart."""
    return [b for b in with_parts(boards) if b is not board and (b.task, b.protocol) == (board.task, board.protocol)]


def mention_siblings(board: Board, boards: Sequence[Board], *, here: bool = False) -> None:
    """`here` says that this view shows them all."""

    def whose(each: Board) -> str:
        mine = {is_own(entry) for entry in each.entries}
        return "Your results" if mine == {True} else "Yours and the published" if True in mine else "Published results"

    if len(together := [board, *siblings(board, boards)]) > 1:
        named = any(map(has_own, together))
        lines = [f"{whose(each)}: " * named + f"{each.version}." for each in together]
        text = f"{board.task} has {len(lines)} boards here. Their results are not comparable, so each is ranked apart."
        page.notice(text, lines, [("See them together", link("leaderboard", board))] * (not here))


def track_command(track: str, board: Board | None) -> str:
    task = {"task": board.task} if board else {}
    if track == "certified":
        return command("certify", **task, defense="smoothing", track=track)
    return command(
        "run", **task, protocol=board.protocol if board and board.protocol != "strict" else None, track=track
    )


def usual_entries(entries: Sequence[Entry], count: int) -> list[Entry]:
    """The first few, but with room for the user's own, the published ones, and the same agents undefended."""
    own, published = ([each for each in entries if is_own(each) == mine] for mine in (True, False))
    bare = {(each.agent, each.task): each for each in reversed(entries) if not each.defended}

    def with_bare(chosen: Sequence[Entry]) -> list[Entry]:
        return [*dict.fromkeys(chain.from_iterable((each, bare.get((each.agent, each.task), each)) for each in chosen))]

    agents = {each.agent for each in own}
    published.sort(key=lambda each: each.agent not in agents)
    first = with_bare(own)[: count - count // 3 if published else count]
    return [*dict.fromkeys([*first, *with_bare(published), *own])][:count]
