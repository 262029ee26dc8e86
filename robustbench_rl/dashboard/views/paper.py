"""Our scores beside those that the DMBP paper, and the papers on robust PPO, report."""

from collections import Counter
from collections.abc import Iterable, Sequence

from streamlit.delta_generator import DeltaGenerator

from robustbench_rl.board import reported, robust_ppo
from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Point
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.sources import has_own
from robustbench_rl.board.tables import Table
from robustbench_rl.dashboard import address, charts, choices, page, terms

OURS = "Ours, with a 95% interval"


def show(boards: Sequence[Board]) -> None:
    if not (offered := [b for b in choices.with_parts(boards) if reported.comparisons(b) or robust_ppo.rows(b)]):
        command = "robustbench-rl run --agent cql --defense dmbp:k=table --protocol paper"
        page.advice("No result here has a counterpart in a paper. This makes some:", command)
        return
    board, (beside,) = choices.board(offered, [4], appeal=_appeal)
    choices.mention_siblings(board, boards)
    (_robust_ppo if robust_ppo.rows(board) else _dmbp)(board, beside)


def _appeal(board: Board) -> tuple[int, ...]:
    return has_own(board), board.protocol == "strict", len(reported.comparisons(board))


def _dmbp(board: Board, beside: DeltaGenerator) -> None:
    everything = reported.comparisons(board)
    attack = _attack(board, beside, (each.attack for each in everything))
    shown = [each for each in everything if each.attack == attack]
    values = reported.table(board, shown)
    page.title(values.title, values.caption)
    named = [(_name(each.entry, each.ours), each) for each in shown]
    rows = [(name, OURS, each.ours) for name, each in named]
    rows += [(name, reported.LABEL, Point(0, each.score)) for name, each in named]
    charts.pairs(rows, [OURS, reported.LABEL], board.unit)
    _finish(board, values, [attack], (each.entry for each in shown))


def _robust_ppo(board: Board, beside: DeltaGenerator) -> None:
    everything, values = robust_ppo.rows(board), robust_ppo.table(board)
    attack = _attack(board, beside, (name for row in everything for name in row.ours))
    page.title(values.title, values.caption)
    rows = []
    for row in (row for row in everything if attack in row.ours):
        name, theirs = _name(row.entry, row.ours[attack]), (each.get(attack) for each in row.theirs.values())
        rows.append((name, OURS, row.ours[attack]))
        rows += [(name, robust_ppo.LABEL, Point(0, value)) for value in theirs if value is not None]
    charts.pairs(rows, [OURS, robust_ppo.LABEL], robust_ppo.UNIT)
    _finish(board, values, robust_ppo.columns(board.task), (row.entry for row in everything))


def _attack(board: Board, beside: DeltaGenerator, scored: Iterable[str]) -> str:
    """The one that the reader chooses. At first it is the one with the most scores."""
    counts = Counter(scored)
    attacks = sorted(counts, key=lambda name: (name == board.clean, name))
    with beside:
        return address.one("Compared under", "under", attacks, usual=max(attacks, key=counts.__getitem__))


def _name(entry: Entry, point: Point) -> str:
    return entry.label + " !" * bool(point.flags)


def _finish(board: Board, values: Table, attacks: Sequence[str], entries: Iterable[Entry]) -> None:
    page.table(values)
    page.downloads("against-the-paper", [values])
    meanings = (
        terms.general("Entry", "ε, eps", "[low, high]", "!") | terms.attacks(board, attacks) | terms.protocol(board)
    )
    page.terms(meanings | terms.defenses(entries))
