"""The tracks that rest on attacks. Each training seed is taken alone, and then the seeds are pooled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from robustbench_rl.board.boards import Board
from robustbench_rl.board.breaking import breaking_point
from robustbench_rl.board.entries import NOT_RUN, Entry, Replicate, Score
from robustbench_rl.board.flags import SEEDS_LEFT_OUT, WAIVER, doubts_of
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.tracks.placing import Placing
from robustbench_rl.board.units import estimate, in_unit, mean_return, over_starts
from robustbench_rl.estimates import LEVEL, Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.store.limits import at_floor
from robustbench_rl.store.schema import Result

Runs = list[Result]
"""One victim under one attack: a result for each evaluation seed."""


class _Gap(NamedTuple):
    reason: str


Found = Runs | _Gap


def standard(board: Board, entry: Entry) -> Placing | None:
    if entry.columns.isdisjoint(board.standard):
        return None
    rungs = [replace(cell, doubts=doubts_of(board, cell.results)) for cell in map(entry.cell, board.standard)]
    worst = entry.worst(board.standard)
    doubts = sorted({flag for rung in rungs if rung.estimate for flag in rung.doubts})
    curve, clean = [rung for rung in rungs if rung.name != board.clean], entry.cell(board.clean).estimate
    if worst:
        return Placing(entry, curve, entry.training_seeds, worst.estimate, clean, doubts + [WAIVER] * worst.waived)
    gaps = (f"{rung.name}: {rung.reason}" for rung in rungs if not (rung.estimate or rung.waived))
    reason = next(gaps, "no standard attack has a score")
    return Placing(entry, curve, entry.training_seeds, None, clean, doubts, reason=reason)


def noise(board: Board, entry: Entry) -> Placing | None:
    names = board.lists.noise
    return _placing(board, entry, dict.fromkeys(names), lambda victim: [_found(victim, name) for name in names])


def adversary(board: Board, entry: Entry) -> Placing | None:
    placing = _placing(board, entry, {**board.lists.ladder}, lambda victim: _climb(board, victim))
    if placing or not (point := breaking_point(board, entry)):
        return placing
    reason, clean = "it has met the adversary, but not with the ladder's own keys", entry.cell(board.clean).estimate
    return Placing(entry, [], entry.training_seeds, clean=clean, reason=reason, breaking=point)


def _climb(board: Board, victim: Replicate) -> list[Found]:
    """At each budget, the runs with the lowest score at or below it."""
    clean = _found(victim, board.clean)
    if isinstance(clean, _Gap):
        return [_Gap(f"the clean score is lacking ({clean.reason})")] * len(board.lists.ladder)
    climbed: list[Found] = []
    own = lowest = clean
    others = [
        each for each in board.bounded.get(clean[0].victim_identity, ()) if not board.is_adversary(each[0].attack)
    ]
    for name, budget in board.lists.ladder.items():
        runs = _found(victim, name)
        if isinstance(runs, _Gap) and not (
            own is not clean and at_floor(mean_return(own), clean[0], mean_return(clean))
        ):
            climbed.append(runs)
            continue
        if not isinstance(runs, _Gap):
            own, threat = min(own, runs, key=mean_return), runs[0].threat
        rivals = [each for each in others if threat.contains(each[0].threat, budget)]
        lowest = min(lowest, own, *_significantly_lower(rivals, own), key=mean_return)
        climbed.append(lowest)
    return climbed


def _significantly_lower(rivals: Sequence[Runs], own: Runs) -> list[Runs]:
    """The lowest of many noisy means is biased, so the rivals share the level of a one-sided test."""
    lower = (runs for runs in rivals if mean_return(runs) < mean_return(own))
    return [runs for runs in lower if estimate(own).exceeds(estimate(runs), LEVEL / len(rivals))]


def _placing(
    board: Board, entry: Entry, sizes: dict[str, float | None], follow: Callable[[Replicate], list[Found]]
) -> Placing | None:
    if not (started := entry.met(sizes)):
        return None
    curves = {victim: follow(victim) for victim in started}
    # A seed that failed stays, because leaving it out would flatter the rest. One that is still to be run does not.
    waiting = {each for each in started if {gap for gap in curves[each] if isinstance(gap, _Gap)} == {_Gap(NOT_RUN)}}
    part = entry.only([victim for victim in started if victim not in waiting] or started)
    rows = [curves[victim] for victim in part.victims]
    curve = [_rung(board, part, name, x, [row[i] for row in rows]) for i, (name, x) in enumerate(sizes.items())]
    raised = {flag for rung in curve for flag in rung.doubts}
    raised |= {SEEDS_LEFT_OUT} if len(part.victims) < len(entry.attacked) else set()
    placing = Placing(entry, curve, part.training_seeds, doubts=sorted(raised))
    placing.clean = part.cell(board.clean).estimate
    placing.breaking = breaking_point(board, part) if any(sizes.values()) else None
    if gap := next((rung for rung in curve if rung.reason), None):
        placing.reason = f"{gap.name}: {gap.reason}"
    else:
        placing.score = part.pooled([_average([runs for runs in row if not isinstance(runs, _Gap)]) for row in rows])
    return placing


def _rung(board: Board, entry: Entry, name: str, x: float | None, seeds: Sequence[Found]) -> Score:
    if gap := next((each for each in seeds if isinstance(each, _Gap)), None):
        return Score(name, reason=gap.reason, x=x)
    scored = [runs for runs in seeds if not isinstance(runs, _Gap)]
    results = [run for runs in scored for run in runs]
    credited = " and ".join(dict.fromkeys(map(_credit, results))) if x else ""
    pooled = entry.pooled([*map(estimate, scored)])
    return Score(name, pooled, results, doubts_of(board, results), x=x, credited=credited)


def _credit(result: Result) -> str:
    attacker, plugins = result.provenance.attacker, result.provenance.plugins
    winner = f" ({attacker.winner.partition(':')[0]})" if attacker and attacker.winner else ""
    return (
        rounded(result.attack) + winner + "".join(f", from {each.package}" for each in plugins if each.kind == "attack")
    )


def _found(victim: Replicate, name: str) -> Found:
    gaps = victim.runs.get(name)
    return victim.scored(name) or _Gap(f"{gaps[0].status}: {gaps[0].reason}" if gaps else NOT_RUN)


def _average(cells: Sequence[Runs]) -> Estimate:
    """The mean of the cells' means, with one value for each start, because cells that share starts move together.

    Where all have the same starts, a value is that start's mean. Otherwise it is that start's part in the error.
    """
    by_seed = sorted(grouped((run for runs in cells for run in runs), lambda run: run.seed).items())
    pairing = tuple((seed, max(run.episodes for run in runs)) for seed, runs in by_seed)
    parts = {seed: [0.0] * count for seed, count in pairing}
    starts, means = sum(count for _, count in pairing), [fmean(in_unit(runs)) for runs in cells]
    for runs, mean in zip(cells, means, strict=True):
        weight = starts / (len(cells) * sum(run.episodes for run in runs))
        for run in runs:
            for episode, value in enumerate(in_unit([run])):
                parts[run.seed][episode] += weight * (value - mean)
    mean = fmean(means)
    values = [mean + part for each in parts.values() for part in each]
    return over_starts(values, pairing, cells[0][0])
