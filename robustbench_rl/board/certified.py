"""Certificates on a board. Each is one training seed's own, and its bounds are worked out afresh from its returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure, Point, Series, setting
from robustbench_rl.board.entries import Entry, Replicate
from robustbench_rl.board.flags import entry_flags, flag_notes, score_flags
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.ranking_tables import baseline
from robustbench_rl.board.tables import NAMES, Item, Table, digits, measured, names, point_record
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.units import as_return
from robustbench_rl.grouping import grouped
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.rounding import rounded_down
from robustbench_rl.store.schema import Result

REACH = 5  # an axis runs to at least this many σ
STEP, FARTHEST = 1 / 20, 10  # in σ: between the points of a curve, and where it is no longer worked out
BEND = 0.242  # the largest |Φ''|
BUDGET = "ℓ₂ budget per episode"
TABLE_RADII = (0, 0.5, 1, 2, 3)  # in σ


@dataclass(eq=False)
class Certified:
    board: Board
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
    def detail(self) -> str:
        """What tells it from its entry's other certificates."""
        seed = f", seed {self.seed}" if len(self.entry.victims) > 1 else ""
        others = {each.band for each in self.victim.certificates} != {self.certificate.band}
        confidence = f", {100 * self.certificate.confidence:g}%" if self.certificate.confidence != 0.95 else ""
        return f"{seed}{f', {self.certificate.band}' if others else ''}{confidence}"

    @property
    def title(self) -> str:
        return self.entry.title + self.detail

    @property
    def terms(self) -> str:
        made = self.certificate
        return (
            f"The certificate bounds the {self.statistic} return with {100 * made.confidence:g}% confidence, "
            f"from {made.episodes:,} episodes at σ = {self.sigma:g}, by the band called {made.band}."
        )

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

    @cached_property
    def flags(self) -> tuple[str, ...]:
        return *score_flags(self.board, [self.certificate]), *entry_flags(self.board, self.entry)

    @property
    def remark(self) -> str | None:
        """Why it certifies nothing, if it does not."""
        if self.at(0) is not None:
            return None
        count = self.certificate.episodes
        return (
            f"{self.title} certifies nothing: {count} episode{'s are' if count > 1 else ' is'} too few to bound a "
            f"median with {100 * self.certificate.confidence:g}% confidence. Give certify more --episodes."
        )

    def line(self, reach: float) -> list[Point]:
        """Points whose chords never pass above the bound."""
        end = min(reach, FARTHEST * self.sigma)
        count = max(1, round(end / (STEP * self.sigma)))
        radii = [end * i / count for i in range(count + 1)]
        bounds = [(radius, bound) for radius in radii if (bound := self.at(radius)) is not None]
        places = digits(self.board)
        if (floor := self.certificate.min_return) is None:
            points, start = [], 0.0
            for level in dict.fromkeys(bound for _, bound in bounds):
                stop = min(reach, self.radius(level) or 0)
                points += [Point(x, level, text=rounded_down(level, places)) for x in (start, stop)]
                start = stop
            return points
        sag = (max(self.certificate.returns or []) - floor) * BEND * (end / count / self.sigma) ** 2 / 8
        points = [Point(x, y - sag, text=rounded_down(y, places)) for x, y in bounds if y - sag >= floor]
        last = points[-1].x if points else 0
        return points + [Point(x, floor, text=rounded_down(floor, places)) for x in (last, reach) if last < reach]

    def measured(self, run: Result) -> Point:
        """A run of the same weights, by the statistic that is certified."""
        returns, doubts = run.returns or [], score_flags(self.board, [run])
        if self.statistic == "median":
            point = Point(run.threat.size, sorted(returns)[len(returns) // 2], None, run.attack)
        else:
            point = Point(run.threat.size, run.mean or 0, run.ci95, run.attack)
        return replace(point, flags=doubts, episodes=f"{run.episodes:,}")

    def attacks(self) -> list[Point]:
        """What was measured on the same weights, under budgets of the kind that the certificate covers."""
        runs = (run for column in self.victim.runs for run in self.victim.scored(column) if run.threat.certifiable)
        return sorted(map(self.measured, runs), key=lambda point: (point.x, point.label))


@lru_cache(maxsize=64)
def certificates(board: Board) -> list[Certified]:
    """For each victim, band and confidence, the one from the most episodes. Each σ has its own lineup."""
    found = []
    proved = (each for each in board.entries if any(victim.certificates for victim in each.victims))
    by_sigma = grouped(proved, lambda each: next(c.sigma for victim in each.victims for c in victim.certificates))
    for entry in (each for alike in by_sigma.values() for each in board.lineup(alike)):
        for victim in entry.victims:
            for alike in grouped(victim.certificates, lambda each: (each.band, each.confidence)).values():
                found.append(Certified(board, entry, victim, max(alike, key=lambda each: (each.episodes, -each.seed))))
    return sorted(found, key=lambda each: (each.sigma, each.entry.label, each.detail))


def reach(shown: Sequence[Certified]) -> float:
    return max([REACH * each.sigma for each in shown] + [point.x for each in shown for point in each.attacks()])


def figure(board: Board, shown: Sequence[Certified]) -> Figure:
    end, mixed, series = reach(shown), len({each.statistic for each in shown}) > 1, []
    for each in shown:
        detail = f"{each.statistic} of " * mixed + f"{each.certificate.episodes:,} episodes"
        series.append(Series(each.title, each.line(end), each.attacks(), detail, each.flags, group=each.entry.title))
    title = "Certified (lines) and attacked (marks), σ = " + ", ".join(dict.fromkeys(f"{c.sigma:g}" for c in shown))
    notes = [each.remark for each in shown if each.remark]
    made = Figure(title, board.title, BUDGET, f"{_statistic(shown).capitalize()} return", series, False, notes)
    if not (blind := baseline(ranking(board, "certified"))):
        return made
    return replace(made, baseline=(blind[0], as_return(board.references, blind[1])))


def _statistic(shown: Sequence[Certified]) -> str:
    return " or ".join(sorted({each.statistic for each in shown}))


def figures(board: Board, shown: Sequence[Certified]) -> list[Figure]:
    """One for each σ, so that there are few enough lines for each to have its own colour, as its marks do."""
    return [figure(board, alike) for alike in grouped(shown, lambda each: each.sigma).values()]


def first_seeds(shown: Sequence[Certified]) -> list[Certified]:
    return [seeds[0] for seeds in grouped(shown, lambda each: each.entry).values()]


def table(board: Board, shown: Sequence[Certified], target: float | None = None) -> Table:
    caption = (
        f"Lower bounds on the {_statistic(shown)} return under every attack whose ℓ₂ norm over the episode is within "
        "the radius. Each row is one training seed: certificates are never pooled."
    )
    radii = [f"Radius {share:g}σ" if share else "Radius 0" for share in TABLE_RADII]
    reach = [] if target is None else [f"Radius for {target:g}"]
    header = [*NAMES, "Seed", "σ", "Unattacked", *radii, *reach, "Episodes", "Band"]
    made, places = Table(f"{board.title}: certificates", caption, header), digits(board)
    for each in shown:
        stored, (agent, *others) = each.certificate, names(each.entry)
        bounds = {share * each.sigma: each.at(share * each.sigma) for share in TABLE_RADII}
        lower = [bound_text(value, places) for value in bounds.values()]
        lower += [] if target is None else [bound_text(each.radius(target), 3)]
        figures = [each.seed, f"{each.sigma:g}", f"{stored.mean:.{places}f}", *lower, f"{stored.episodes:,}"]
        agent = replace(agent, mark="!" * bool(each.flags), hint=", ".join(each.flags))
        band = f"{stored.band}, {100 * stored.confidence:g}%"
        made.rows.append([agent, *others, *(Item(x, "number") for x in figures), Item(band)])
        specs = {"agent": stored.agent, "defense": stored.defense}
        about: dict[str, Any] = (
            setting(board) | each.entry.record | ({"specs": " + ".join(specs.values())} if stored.labels else specs)
        )
        about |= {"unit": f"Certified {each.statistic} return", "episodes": stored.episodes, "sigma": each.sigma}
        about |= {"band": band, "training_seed": each.seed, "evaluation_seed": stored.seed}
        about |= {"unattacked_mean": stored.mean, "flags": ", ".join(each.flags)}
        about |= {} if target is None else {"target": target, "target_radius": each.radius(target)}
        made.records += [about | {"radius": radius, "value": value} for radius, value in bounds.items()]
    made.notes += [*(each.remark for each in shown if each.remark), *flag_notes(made.doubts)]
    if any(each.statistic == "median" for each in shown):
        made.notes.append("Returns have no known floor here, so the median is certified. Unattacked is their mean.")
    return made.trimmed()


def attack_table(board: Board, shown: Sequence[Certified]) -> Table:
    """The marks of the figure."""
    caption = f"The {_statistic(shown)} return under each attack, beside the bound for the same weights and budget."
    header = ["Entry", "Attack", "Budget", "Attacked", "Certified", "Episodes", "Flags"]
    made, places = Table(f"{board.title}: attacks on the certified weights", caption, header), digits(board)
    for each in shown:
        for point in each.attacks():
            bound, doubts = each.at(point.x), ", ".join(point.flags)
            figures = [
                Item(f"{point.x:g}", "number"),
                measured(point, places),
                Item(bound_text(bound, places), "number"),
            ]
            made.rows.append(
                [Item(each.title), Item(rounded(point.label)), *figures, Item(point.episodes, "number"), Item(doubts)]
            )
            record = {"training_seed": each.seed, "unit": f"{each.statistic.title()} return", "attack": point.label}
            values = {"radius": point.x, "value": point.y, "certified": bound}
            made.records.append(setting(board) | each.entry.record | record | values | point_record(point))
    made.notes += flag_notes(made.doubts)
    return made.trimmed()


def bound_text(value: float | None, places: int) -> str:
    return "none" if value is None else rounded_down(value, places)
