"""Whether the results in a new folder are significantly worse than those in an old one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from robustbench_rl.board.pairs import Version, predecessors, versions
from robustbench_rl.errors import InputError
from robustbench_rl.estimates import LEVEL, Estimate, critical
from robustbench_rl.registry.specs import without
from robustbench_rl.store.limits import lowest_of, stake
from robustbench_rl.store.schema import Result

FALSE_ALARMS = LEVEL / 2  # a t-test passes its level a little where returns are all or nothing, so there is room for it
POWER = 0.95
ALL_CELLS = "all cells"

Episodes = tuple[list[float], list[float]]
"""The old returns and as many new ones."""


@dataclass(frozen=True, kw_only=True)
class CellChange:
    """One cell, or the mean of all of a victim's. Every number is in raw returns."""

    attack: str
    episodes: int
    old: float
    new: float
    detectable: float
    """The smallest loss that would be found 19 times in 20, with returns as spread out as these."""
    worse: bool


@dataclass(frozen=True, kw_only=True)
class VictimChange:
    old: str
    new: str
    stake: float
    """The old victim's best mean return, above the task's lowest. Losses are given as shares of it."""
    cells: list[CellChange]
    """With several, the last is their mean."""


@dataclass(frozen=True, kw_only=True)
class FolderChange:
    worse: bool
    """Whether any cell, or any victim's mean over its cells, is significantly worse."""
    victims: list[VictimChange]
    failed: list[str]
    """The cells that have an old score, and failed in the new folder."""
    lacking: list[str]
    """The other cells that have an old score, and could not be compared."""
    notes: list[str]


def compare(old: Sequence[Result], new: Sequence[Result], allow: float) -> FolderChange:
    """`allow` is the share of its stake that a victim may lose."""
    before, after = versions(old), versions(new)
    pairs = predecessors(before, after)
    cells = {each: _paired(earlier, each) for each, earlier in pairs.items()}
    gaps = [gap for each, earlier in pairs.items() for gap in _gaps(earlier, each, cells[each])]
    failed = [text for text, failure in gaps if failure]
    lacking = [text for text, failure in gaps if not failure]
    lacking += [f"every cell of {each.label}" for each in before if each not in pairs.values()]
    if not (compared := [each for each in pairs if cells[each]]):
        raise InputError(f"there is no cell to compare. {_why_not(before, after, failed + lacking)}")
    victims = [_change(pairs[each], each, cells[each], allow, FALSE_ALARMS / len(compared)) for each in compared]
    notes = [f"{each.label} is only in the new folder, so it is not tested." for each in after if each not in pairs]
    notes += [
        f"The {side} folder has {each.stale} older results of {each.label}, with other weights or files. "
        f"Only the version of {each.latest.provenance.created} is compared."
        for side, found in (("old", before), ("new", after))
        for each in found
        if each.stale
    ]
    worse = any(cell.worse for victim in victims for cell in victim.cells)
    return FolderChange(worse=worse, victims=victims, failed=failed, lacking=lacking, notes=notes)


def _paired(old: Version, new: Version) -> dict[str, Episodes]:
    """From the same starts, where there are any. Equal counts keep the test fair when failures are rare."""
    found = {}
    for attack in sorted(old.cells.runs, key=lambda name: _order(old.cells.runs[name][0])):
        before, after = ({run.seed: run.returns or [] for run in each.cells.scored(attack)} for each in (old, new))
        sides = [(before[seed], after[seed]) for seed in before if seed in after]
        sides = sides or [*zip(before.values(), after.values(), strict=False)]
        if len(episodes := [pair for each in sides for pair in zip(*each, strict=False)]) > 1:
            found[attack] = [one for one, _ in episodes], [other for _, other in episodes]
    return found


def _order(result: Result) -> tuple[bool, str, float]:
    return not result.threat.harmless, result.attack.partition(":")[0], result.threat.size


def _gaps(old: Version, new: Version, compared: dict[str, Episodes]) -> Iterator[tuple[str, bool]]:
    """Each with whether it is a failure. The adversary's budgets off the ladder are each victim's own."""
    ladder = old.latest.provenance.tracks.ladder if old.latest.provenance.tracks else {}
    adversary = {without(rung, "eps") for rung in ladder if rung in compared}
    for attack in old.cells.runs:
        if attack in compared or not old.cells.scored(attack):
            continue
        cell = f"{new.label} under {attack}"
        if new.cells.scored(attack):
            yield f"{cell}: one episode is too few for a test", False
        elif gap := next(iter(new.cells.runs.get(attack, ())), None):
            yield f"{cell}: {gap.status}: {gap.reason}", gap.status == "failed"
        elif attack in ladder or without(attack, "eps") not in adversary:
            yield f"{cell}: not run", False


def _why_not(old: Sequence[Version], new: Sequence[Version], gaps: Sequence[str]) -> str:
    if {each.setting for each in old} & {each.setting for each in new} and gaps:
        return f"The first gap is {gaps[0]}"
    before, after = (", ".join(sorted({"{} ({})".format(*each.setting) for each in side})) for side in (old, new))
    return f"The old folder has scores on {before or 'no task'}, and the new one on {after or 'no task'}"


def _change(old: Version, new: Version, cells: dict[str, Episodes], allow: float, level: float) -> VictimChange:
    """Half of the level goes to the mean of the cells, which finds a small loss in many. The cells share the rest."""
    best = max(result.mean for result in old.results if result.mean is not None)
    at_stake = stake(best, lowest_of(old.latest)) or abs(best)
    margin, several = allow * at_stake, len(cells) > 1
    changes = [_tested(name, each, margin, level / len(cells) / (1 + several)) for name, each in cells.items()]
    if several:
        before, after = ([*map(fmean, zip(*side, strict=False))] for side in zip(*cells.values(), strict=True))
        changes.append(_tested(ALL_CELLS, (before, after), margin, level / 2))
    return VictimChange(old=old.label, new=new.label, stake=at_stake, cells=changes)


def _tested(attack: str, episodes: Episodes, margin: float, level: float) -> CellChange:
    """A one-sided t-test on the differences, which is sound whether or not the episodes share their starts."""
    old, new = map(Estimate, episodes)
    excess = Estimate([loss - margin for loss in old.minus(new).values])
    reach = critical(excess.freedom, 2 * level) + critical(excess.freedom, 2 * (1 - POWER))
    return CellChange(
        attack=attack,
        episodes=len(excess.values),
        old=old.mean,
        new=new.mean,
        detectable=margin + reach * excess.error,
        worse=excess.is_positive(level),
    )
