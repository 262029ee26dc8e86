"""One victim's tolerances. Each size is chosen on validation seeds, and then scored as an ordinary cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from robustbench_rl.errors import ComponentError
from robustbench_rl.estimates import Estimate
from robustbench_rl.jobs.runner import Runner
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import AttackChoice
from robustbench_rl.store.limits import half, keeping, lowest_of, stake
from robustbench_rl.store.schema import Result
from robustbench_rl.tolerances.axes import Axis
from robustbench_rl.tolerances.findings import Example, Measurement, Tolerance
from robustbench_rl.tolerances.search import Loss, SizeSearch
from robustbench_rl.tolerances.trials import SizeTrials, Spreads

RETREATS = (1, 1.06, 1.2, 1.6, 3, 10)
"""What the chosen distance is divided by, in turn, for as long as the evaluation seeds refute it."""
REFUTED = 0.1  # the level of that test, which is loose because a tolerance should err on the small side
CURVE_BELOW, CURVE_ABOVE = 1, 2


class _Scored(NamedTuple):
    measured: Measurement
    loss: Loss


class Measurer:
    def __init__(
        self,
        runner: Runner,
        trials: SizeTrials,
        catalog: Catalog,
        keep: float,
        spreads: Spreads,
        advance: Callable[[int], None],
    ) -> None:
        self._runner, self._trials, self._catalog, self._keep = runner, trials, catalog, keep
        self._spreads, self._advance = spreads, advance
        self._clean, self._task = trials.result, trials.clean.victim.task.built
        self._cells: dict[str, Cell] = {}
        self._gaps: dict[tuple[SizeSearch, float | None], str] = {}
        self._results: dict[Cell, Result] = {}

    async def tolerances(self, axes: Sequence[Axis]) -> list[Tolerance]:
        """The axes are one fault's. They are searched in step, so that their episodes share wide batches."""
        practice = axes[0].on != "physics"  # practice environments have only the usual physics
        (clean,) = await self._trials.returns([self._trials.clean.attack], practice=practice)
        if isinstance(clean, str):
            raise ComponentError(f"{self._trials.clean.label} failed on validation seeds: {clean}")
        searches = [SizeSearch(axis, self._reach(axis)) for axis in axes]
        scanning = True
        while wanted := [(search, distance, sign) for search in searches for distance, sign in search.wanted()]:
            attacks = [self._attack(search.axis.spec(distance, sign)) for search, distance, sign in wanted]
            played, scanning = await self._trials.returns(attacks, practice=practice, brief=scanning), False
            for (search, distance, sign), returns in zip(wanted, played, strict=True):
                search.record(distance, sign, returns if isinstance(returns, str) else self._loss(clean, returns))
        drawn = [axis for axis in axes if axis.sensor is None] or axes  # sensors that the user named have curves too
        nodes = [self._trials.graph.start(partial(self._tolerance, each, each.axis in drawn)) for each in searches]
        return [await node for node in nodes]

    def _spread(self, axis: Axis) -> float:
        """Of what the fault acts on. Of several sensors, it is the largest."""
        spreads = self._spreads.actions if axis.on == "actions" else self._spreads.observations
        names = self._task.sensor_names
        return spreads[names.index(axis.sensor)] if axis.sensor in names else max(spreads)

    def _reach(self, axis: Axis) -> float:
        """A sensor that hardly moves in clean play may still bear a large error, so the spread only ever widens it."""
        return float(f"{axis.reach * max(1, self._spread(axis)):.1g}") if axis.relative else axis.reach

    def _attack(self, spec: str) -> AttackChoice:
        return only(self._catalog.attacks(spec, self._task), "fault")

    def _loss(self, clean: Sequence[float], returns: Sequence[float]) -> Loss:
        allowed = (1 - self._keep) * stake(fmean(clean), lowest_of(self._clean))
        return Loss(Estimate(clean).minus(Estimate(returns)), allowed)

    async def _scored(self, search: SizeSearch, distance: float, sign: int) -> _Scored | None:
        """None if the cell has no score."""
        attack = self._attack(search.axis.spec(distance, sign))
        cell = self._cells.setdefault(attack.spec, replace(self._trials.clean, attack=attack))
        if not ((result := await self._runner.node(cell)) and result.returns):
            self._gaps[search, distance] = (result and result.reason) or "it was not run"
            return None
        self._results[cell] = result
        measured = Measurement.of(result, search.axis.value(distance, sign), self._clean)
        return _Scored(measured, self._loss(self._clean.returns or [], result.returns))

    async def _confirmed(self, search: SizeSearch) -> tuple[float, float | None, Measurement | None]:
        """The search's bracket, lowered until evaluation does not refute it, and the score at its lower end."""
        chosen, broke = search.bracket()
        for distance in filter(None, dict.fromkeys(search.rounded(chosen / each) for each in RETREATS)):
            scored = await self._scored(search, distance, search.sign)
            if scored and not scored.loss.surely_too_much(REFUTED):
                return distance, broke, scored.measured
            broke = distance
        return 0, broke, None

    async def _easing(self, search: SizeSearch) -> list[Measurement]:
        """A smaller size and a larger one that does less harm, if evaluation confirms that."""
        if not (distances := search.easing()):
            return []
        near, far = [await self._scored(search, each, search.signs[each]) for each in distances]
        return [near.measured, far.measured] if near and far and near.loss.eases_to(far.loss) else []

    async def _tolerance(self, search: SizeSearch, drawn: bool) -> Tolerance:
        axis, sign = search.axis, search.sign
        (held, broke, score), easing = await self._confirmed(search), await self._easing(search)
        around = [await self._scored(search, each, sign) for each in self._curve(search, held) if drawn]
        points = [Measurement.of(self._clean, axis.start, self._clean), score, *easing]
        curve = {each.size: each for each in (*points, *(each and each.measured for each in around)) if each}
        shown = 1 if axis.direction == "both" else sign
        error = search.errors.get(broke or 0) or self._gaps.get((search, broke))
        self._advance(1)
        return Tolerance(
            fault=axis.fault,
            sensor=axis.sensor,
            size=None if not held and error else axis.value(held, shown),
            key=axis.size.key,
            direction=axis.direction,
            unit=self._unit(axis),
            label=axis.label,
            fails_at=None if broke is None else axis.value(broke, shown),
            harmless=broke is None,
            monotone=not easing,
            margin=held / (self._spread(axis) or 1) if axis.size.relative else held,
            score=score,
            curve=[curve[size] for size in sorted(curve)],
            note="; ".join(_notes(held, broke, error, easing)),
        )

    def _curve(self, search: SizeSearch, held: float) -> list[float]:
        """Round distances on either side of the tolerance."""
        tried = [each for each in search.steps() if each >= min(search.losses, default=search.reach)]
        below, above = [each for each in tried if each < held], [each for each in tried if each > held]
        return below[:CURVE_BELOW] + above[-CURVE_ABOVE:]

    def _unit(self, axis: Axis) -> str:
        if not axis.size.relative:
            return axis.size.unit
        return "× its scale" if "scale" in axis.keys else self._task.sensors.get(axis.sensor or "", "")

    async def example(self) -> Example | None:
        """The mildest cell whose first episode is a clear failure or, if there is none, a lesser one."""
        clean, lowest = (self._clean.returns or [0])[0], lowest_of(self._clean)
        for limit in (half(clean, lowest), keeping(self._keep, clean, lowest)):
            failures = {cell: each for cell, each in self._results.items() if each.returns and each.returns[0] < limit}
            if failures and "vector-observations" in self._task.offers:
                cell = max(failures, key=lambda each: (failures[each].mean, each.attack.spec))
                faulty, sound = [await node for node in map(self._trials.traced, (cell, self._trials.clean))]
                if faulty.value and sound.value and faulty.value.trace and sound.value.trace:
                    names = [f"{n} ({u})" if (u := self._task.sensors.get(n)) else n for n in self._task.sensor_names]
                    returns = faulty.value.returns[0], sound.value.returns[0]
                    return Example(cell.attack.spec, names, faulty.value.trace, sound.value.trace, *returns)
        return None


def _notes(held: float, broke: float | None, error: str | None, easing: Sequence[Measurement]) -> Iterator[str]:
    if broke is None:
        yield "no harm at any size tried"
    elif error:
        yield f"{'a larger size' if held else 'it'} could not be run: {error}"
    elif not held:
        yield "even the smallest size tried does too much harm"
    if easing:
        yield f"harm does not rise with size: it keeps {', and '.join(f'{m.kept:z.0%} at {m.size:g}' for m in easing)}"
