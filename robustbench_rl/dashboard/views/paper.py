"""Our scores beside those that the DMBP paper reports."""

from collections import Counter
from collections.abc import Sequence

from robustbench_rl.dashboard import address, charts, choices, page, terms
from robustbench_rl.leaderboard import reported
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.curves import Point
from robustbench_rl.leaderboard.ranking import clean_column


def show(boards: Sequence[Board]) -> None:
    if not (offered := [board for board in boards if reported.comparisons(board)]):
        command = "robustbench-rl run --agent cql --defense dmbp:k=table --protocol paper"
        page.advice("No result here has a counterpart in the DMBP paper. This makes some:", command)
        return
    board, (beside,) = choices.board(offered, [4])
    choices.mention_siblings(board, boards)
    everything = reported.comparisons(board)
    with beside:
        counts = Counter(each.attack for each in everything)
        attacks = sorted(counts, key=lambda name: (name == clean_column(board), name))
        attack = address.one("Compared under", "under", attacks, usual=max(attacks, key=counts.__getitem__))
    shown = [each for each in everything if each.attack == attack]
    values = reported.table(board, shown)
    page.title(values.title, values.caption)
    kinds = ["Ours, with a 95% interval", reported.LABEL]
    named = [(each.entry.label + " !" * bool(each.point.flags), each) for each in shown]
    rows = [(name, kinds[0], each.point) for name, each in named]
    charts.pairs(rows + [(name, kinds[1], Point(0, each.score)) for name, each in named], kinds, board.unit)
    page.table(values)
    page.downloads("against-the-paper", [values])
    meanings = terms.general("Entry", "ε, eps", "±", "!") | terms.attacks(board, [attack]) | terms.protocol(board)
    page.terms(meanings | terms.defenses(each.entry for each in shown))
