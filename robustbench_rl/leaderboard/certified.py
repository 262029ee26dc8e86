"""Certificates on a board. Each is one training seed's own, and its bounds are worked out afresh from its returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from robustbench_rl.estimates import Estimate
from robustbench_rl.grouping import grouped
from robustbench_rl.leaderboard.boards import Board
from robustbench_rl.leaderboard.curves import Figure, Point, Series
from robustbench_rl.leaderboard.entries import Entry, Replicate
from robustbench_rl.leaderboard.tables import Item, Table, digits
from robustbench_rl.results.certificate import Certificate
from robustbench_rl.results.limits import limits
from robustbench_rl.results.rounding import rounded_down

CURVE_POINTS = 41
REACH = 5  # a curve runs to this many σ
TABLE_RADII = (0, 0.5, 1, 2, 3)  # in σ


@dataclass(eq=False)
class Certified:
    entry: Entry
    victim: Replicate
    certificate: Certificate

    @property
    def sigma(self) -> float:
        return self.certificate.sigma or 0

    @property
    def seed(self) -> str:
        if self.entry.example.labels and len(self.entry.specs) > 1:  # checkpoints that a label pools are numbered
            return f"#{self.entry.victims.index(self.victim) + 1}"
        return ", ".join(dict.fromkeys(str(used.seed) for used in self.certificate.provenance.weights))

    @property
    def label(self) -> str:
        seed = f", seed {self.seed}" if len(self.entry.victims) > 1 else ""
        others = {each.band for each in self.victim.certificates} != {self.certificate.band}
        confidence = f", {100 * self.certificate.confidence:g}%" if self.certificate.confidence != 0.95 else ""
        return f"{self.entry.label}{seed}{f', {self.certificate.band}' if others else ''}{confidence}"

    @property
    def statistic(self) -> str:
        return "median" if self.certificate.min_return is None else "mean"

    @cached_property
    def _curve(self) -> Any:
        return self.certificate.curve(self.certificate.returns or [])

    def at(self, radius: float) -> float | None:
        return self._curve.median(radius) if self.statistic == "median" else self._curve.mean(radius)

    def radius(self, target: float) -> float | None:
        """The largest budget at which the target is certified."""
        return self._curve.median_radius(target) if self.statistic == "median" else self._curve.mean_radius(target)

    def attacks(self) -> list[Point]:
        """What was measured on the same weights, under budgets of the kind that the certificate covers."""
        runs = (run for column in self.victim.runs for run in self.victim.scored(column) if run.threat.certifiable)
        if self.statistic == "median":
            return [
                Point(run.threat.size, sorted(run.returns or [])[run.episodes // 2], None, run.attack) for run in runs
            ]
        return [Point.of(Estimate(run.returns or [], limits=limits(run)), run.threat.size, run.attack) for run in runs]


@lru_cache(maxsize=64)
def certificates(board: Board) -> list[Certified]:
    """For each victim, band and confidence, the one from the most episodes."""
    found = []
    for entry in board.entries if board.has_certificates else ():
        for victim in entry.victims:
            for alike in grouped(victim.certificates, lambda each: (each.band, each.confidence)).values():
                found.append(Certified(entry, victim, max(alike, key=lambda each: (each.episodes, -each.seed))))
    return sorted(found, key=lambda each: (each.sigma, each.label))


def figure(board: Board, shown: Sequence[Certified]) -> Figure:
    reach = max([REACH * each.sigma for each in shown] + [point.x for each in shown for point in each.attacks()])
    series = []
    for each in shown:
        # A curve falls within a few of its own σ, however far the axis runs. Coarse chords would pass above it.
        ends = (REACH * each.sigma, reach)
        radii = sorted({end * i / (CURVE_POINTS - 1) for end in ends for i in range(CURVE_POINTS)})
        points = [Point(radius, bound) for radius in radii if (bound := each.at(radius)) is not None]
        series.append(Series(each.label, each.entry.defense.partition(":")[0], points, each.attacks()))
    title = "Certified (lines) and attacked (dots), σ = " + ", ".join(dict.fromkeys(f"{c.sigma:g}" for c in shown))
    return Figure(title, board.title, "ℓ₂ budget per episode", f"{shown[0].statistic.title()} return", series, False)


def figures(board: Board) -> list[Figure]:
    """One for each σ, with each entry's first training seed."""
    by_sigma = grouped(first_seeds(certificates(board)), lambda each: each.sigma)
    return [figure(board, shown) for shown in by_sigma.values()]


def first_seeds(shown: Sequence[Certified]) -> list[Certified]:
    return [seeds[0] for seeds in grouped(shown, lambda each: each.entry).values()]


def table(board: Board, shown: Sequence[Certified], target: float | None = None) -> Table:
    caption = (
        f"Lower bounds on the {shown[0].statistic} return under every attack whose ℓ₂ norm over the episode is within "
        "the radius. Each row is one training seed: certificates are never pooled."
    )
    radii = [f"Radius {share:g}σ" if share else "Radius 0" for share in TABLE_RADII]
    reach = [] if target is None else [f"Radius for {target:g}"]
    header = ["Agent", "Defense", "Seed", "σ", "Unattacked", *radii, *reach, "Episodes", "Band"]
    made, places = Table(f"{board.title}: certificates", caption, header), digits(board)
    for each in shown:
        stored, note = each.certificate, f" ({each.entry.note})" if each.entry.note else ""
        bounds = {share * each.sigma: each.at(share * each.sigma) for share in TABLE_RADII}
        lower = [_bound(value, places) for value in bounds.values()]
        lower += [] if target is None else [_bound(each.radius(target), 3)]
        figures = [each.seed, f"{each.sigma:g}", f"{stored.mean:.{places}f}", *lower, f"{stored.episodes:,}"]
        band = f"{stored.band}, {100 * stored.confidence:g}%"
        made.rows.append(
            [Item(each.entry.agent + note), Item(each.entry.defense), *(Item(x, "number") for x in figures), Item(band)]
        )
        about = {"task": board.task, "protocol": board.protocol, "environment": board.environment}
        about |= {"agent": stored.agent, "defense": stored.defense, "note": each.entry.note}
        if stored.labels:
            about |= each.entry.record | {"specs": f"{stored.agent} + {stored.defense}"}
        terms = {
            "unit": f"Certified {each.statistic} return",
            "episodes": stored.episodes,
            "sigma": each.sigma,
            "band": band,
        }
        made.records += [about | terms | {"radius": radius, "value": value} for radius, value in bounds.items()]
    return made


def _bound(value: float | None, places: int) -> str:
    return "none" if value is None else rounded_down(value, places)
