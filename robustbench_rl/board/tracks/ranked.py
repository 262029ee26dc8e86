"""The tracks, and the rules for a rank that they share."""

from functools import lru_cache

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import size_label
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.ranking import (
    NOT_LEARNED,
    SHORT_RUN,
    clean_column,
    fails_baselines,
    flags,
    ranks_and_peers,
)
from robustbench_rl.board.tracks import attacked, proved
from robustbench_rl.board.tracks.placing import BELOW_BASELINE, Placing, Ranking, Track

_ALL = (
    Track(
        "noise",
        "How much is kept when sensors are faulty, with no adversary?",
        "The score is the mean under the task's kinds of noise and hidden sensors.",
        attacked.noise,
    ),
    Track(
        "adversary",
        "How much is kept under the worst attack that we can find?",
        "The score is the mean, over the task's ladder of budgets, of the lowest score at or below each budget.",
        attacked.adversary,
    ),
    Track(
        "certified",
        "How much is proved to be kept, whatever the attack?",
        "The score is the mean of the certified bounds at the task's radii, each of which holds with 95% confidence.",
        proved.certified,
    ),
    Track(
        "standard",
        "How much is kept under a short list of fixed attacks?",
        "The score is the lowest mean under the task's standard attacks. They are quick, and far weaker than auto.",
        attacked.standard,
    ),
)
TRACKS = {track.name: track for track in _ALL}


@lru_cache(maxsize=1024)
def ranking(board: Board, name: str) -> Ranking:
    track = TRACKS[name]
    placings = [each for entry in board.entries if not entry.blind and (each := track.place(board, entry))]
    blind = [each for entry in board.entries if entry.blind and (each := _baseline(board, entry))]
    if placings or name == "standard":
        placings += blind
    for each in placings:
        if not each.entry.blind and any(rung.estimate and board.is_short(rung.results) for rung in each.curve):
            each.flags.append(SHORT_RUN)
    _judge(board, placings, max((each.score.mean for each in blind if each.score and not each.flags), default=None))
    placings.sort(key=lambda each: (bool(each.reason), not each.score, -each.score.mean if each.score else 0))
    ranked = [each for each in placings if not each.reason]
    for each, (rank, peers) in zip(ranked, ranks_and_peers([p.score for p in ranked if p.score]), strict=True):
        each.rank, each.peers = rank, [] if name == "certified" else peers  # one seed's bound has no interval
    return Ranking(board, track, _unit(board, name, placings), _axis(board, name), placings)


def _baseline(board: Board, entry: Entry) -> Placing | None:
    """No attack can harm an agent that ignores its observations, so its clean score is its score on every track."""
    if not (cell := entry.cell(clean_column(board) or "")).estimate:
        return None
    raised = flags(board, cell) + [SHORT_RUN] * board.is_short(cell.results)
    reason = "it ignores its observations, so it is a baseline"
    return Placing(entry, [], entry.training_seeds, cell.estimate, cell.estimate, raised, reason=reason)


def _judge(board: Board, placings: list[Placing], baseline: float | None) -> None:
    """Give a reason to each that has a score and must have no rank."""
    scored = [each for each in placings if not each.reason]
    for each in scored:
        if each.clean and fails_baselines(board, each.entry, each.clean):
            each.flags.append(NOT_LEARNED)
            each.reason = "even unattacked, it does not beat the agents that ignore their observations"
        elif each.score and baseline is not None and each.score.mean < baseline:
            each.flags.append(BELOW_BASELINE)
    if not all(SHORT_RUN in each.flags for each in scored):
        for each in scored:
            if SHORT_RUN in each.flags:
                each.reason = each.reason or "it has too few episodes to rank beside the others"


def _unit(board: Board, name: str, placings: list[Placing]) -> str:
    if name != "certified":
        return board.unit
    floors = [each.min_return for placing in placings for v in placing.entry.victims for each in v.certificates]
    statistic = "median" if None in floors else "mean"
    return f"Certified {statistic} {'normalised score' if board.references else 'return'}"


def _axis(board: Board, name: str) -> str:
    rungs = [board.columns[each] for each in board.lists.ladder if each in board.columns]
    if name == "adversary" and rungs:
        return size_label(rungs[0].threat)
    return "ℓ₂ budget per episode" if name == "certified" else ""
