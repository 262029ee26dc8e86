"""An entry: one agent and defense on one board, over however many training seeds."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from robustbench_rl.board.titles import Key, keys_of, titled
from robustbench_rl.board.units import estimate
from robustbench_rl.estimates import Estimate, clustered
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import names, without
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.schema import ROLES, Result, Role, WeightsUsed

NOT_RUN = "not run"
SEEDS_FOR_A_CLAIM = 3
"""The training seeds that it takes to call one method better than another."""


@dataclass(eq=False)
class Replicate:
    """One training seed or, where several parts are trained, one seed of each."""

    seeds: tuple[Hashable, ...] = ()
    """One for each trained part. Where a label pools checkpoints, their hashes stand for their seeds."""

    runs: dict[str, list[Result]] = field(default_factory=dict)
    """By column, with skips and failures."""
    certificates: list[Certificate] = field(default_factory=list)

    def scored(self, column: str) -> list[Result]:
        """For each evaluation seed, its longest run, of which any shorter one is a part. Never the best one.

        Where two revisions of a search have each found an attack, the stronger counts.
        """
        found = [result for result in self.runs.get(column, ()) if result.returns]
        if len(found) < 2:
            return found
        alike = grouped(found, lambda result: (result.seed, str(result.revisions.get("attack")))).values()
        longest = (max(runs, key=lambda run: (run.episodes, run.provenance.created)) for runs in alike)
        by_seed = sorted(grouped(longest, lambda result: result.seed).items())
        return [min(runs, key=lambda run: run.mean or 0) for _, runs in by_seed]


@dataclass(frozen=True, eq=False)
class Score:
    """An entry under one attack, or at one budget or radius: an estimate, in the board's unit, or a gap."""

    name: str
    estimate: Estimate | None = None
    results: Sequence[Result] = ()
    doubts: Sequence[str] = ()
    """Those that have been looked for, which takes the board: see `flags.flagged`."""
    reason: str | None = None
    """Why there is no estimate."""
    waived: bool = False
    """Whether it is a gap that is waived, or a worst case that leaves one out."""
    x: float | None = None
    """On a track's curve, the budget or the radius. Attacks of different kinds lie on no axis."""
    credited: str = ""
    """On a ladder, the attack that did the most harm within this budget."""

    @property
    def mean(self) -> float | None:
        return self.estimate.mean if self.estimate else None


@dataclass(eq=False)
class Entry:
    agent: str
    defense: str
    """Both are labels, or specs without their training seed and with paths cut short."""
    note: str
    """What tells it from another entry of the same names: its folder, or other weights."""
    outside: bool
    """Whether it is the user's own beside published ones, or is self-reported."""
    victims: list[Replicate]
    example: Result
    datasets: dict[str, str]
    """The ids of those that its weights learned from, each with a short name."""
    namesake: bool = False
    """Whether only what it was trained on tells it from another entry."""
    published: bool = False
    shown_keys: dict[Role, list[Key]] = field(default_factory=dict)
    """Those that its titles have, where that is not all of them."""
    _cells: dict[str, Score] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """Its exact name, by its specs."""
        return f"{self.agent} + {self.defense}{self._apart}"

    @property
    def title(self) -> str:
        """Its name for people, such as "CQL + DMBP". No other on its board has the same."""
        agent, defense = self.titles
        return agent + (f" + {defense}" if self.defended else ", undefended" * (not self.blind)) + self._apart

    @property
    def _apart(self) -> str:
        apart = ", ".join([*filter(None, [self.note]), *(self.datasets.values() if self.namesake else ())])
        return f" ({apart})" if apart else ""

    @cached_property
    def titles(self) -> list[str]:
        """Of its agent and its defense."""
        return [self._titled(role, self.shown_keys.get(role, keys_of(getattr(self, role)))) for role in ROLES]

    @cached_property
    def methods(self) -> dict[Role, tuple[str, str]]:
        """The name and the title of its agent and of its defense, whatever their keys."""
        specs = {role: getattr(self, role) for role in ROLES}
        return {r: (self.example.labels.get(r) or "+".join(names(specs[r])), self._titled(r)) for r in ROLES}

    def _titled(self, role: Role, shown: Sequence[Key] = ()) -> str:
        return self.example.labels.get(role) or titled(role, getattr(self, role), self.example, shown)

    @cached_property
    def family(self) -> Hashable:
        """What a published entry shares with its variants, which differ from it only in their keys or revisions."""
        files = self.example.victim_identity.files
        return (*self.methods.values(), *self.datasets, *files) if self.published else self.label

    @cached_property
    def distance(self) -> tuple[int, int, str, str, list[int]]:
        """From the defaults: the agent's keys count first, and of two revisions the later is nearer. Scores do not."""
        revisions = re.findall(r"\d+", str([self.example.revisions.get(role) for role in ROLES]))
        later = [-int(each) for each in revisions]
        return len(keys_of(self.agent)), len(keys_of(self.defense)), self.agent, self.defense, later

    @cached_property
    def order(self) -> tuple[str, str, str, bool, str]:
        """Its place where nothing is ranked: by task and agent, and undefended first."""
        return self.task, self.agent.casefold(), self.note, self.defended, self.defense.casefold()

    @cached_property
    def results(self) -> list[Result]:
        runs = [run for each in self.victims for found in each.runs.values() for run in found]
        return [*runs, *(certificate for each in self.victims for certificate in each.certificates)] or [self.example]

    @cached_property
    def task(self) -> str:
        """The one that it was scored under. Of several, the shortest, which names no dataset if any does not."""
        return min({result.task for result in self.results}, key=lambda task: (len(task), task))

    @cached_property
    def trained_on(self) -> str:
        """Whether its weights learned in the simulator or had only a dataset."""
        if not (weights := self.example.provenance.weights):
            return ""
        found = [f"dataset {self.datasets[name]}" if (name := dataset(used)) else "simulator" for used in weights]
        return " + ".join(dict.fromkeys(["unknown"] * all(used.agent is None for used in weights) + found))

    @property
    def had_simulator(self) -> bool | None:
        """Whether any of its weights learned there. None where that is not known."""
        known = (weights := self.example.provenance.weights) and any(used.agent for used in weights)
        return not all(map(dataset, weights)) if known else None

    @cached_property
    def specs(self) -> list[tuple[str, str]]:
        """Of its agent and defense, without training seeds. Only a label pools several."""
        results = self.results if self.example.labels else []
        return sorted({(without(r.agent, "seed"), without(r.defense, "seed")) for r in [self.example, *results]})

    @cached_property
    def record(self) -> dict[str, str]:
        """Its names for a spreadsheet, where paths stay whole."""
        labels, (agent, defense) = self.example.labels, self.specs[0]
        found = {"task": self.task, "agent": labels.get("agent", agent), "defense": labels.get("defense", defense)}
        found |= {"entry": self.title, "note": self.note, "trained_on": self.trained_on}
        return (
            found
            | {"dataset": " | ".join(self.datasets)}
            | ({"specs": " | ".join(map(" + ".join, self.specs))} if labels else {})
        )

    @property
    def defended(self) -> bool:
        return self.example.defense != "none"

    @cached_property
    def blind(self) -> bool:
        return all(result.provenance.blind for result in [self.example, *(self.results if self.example.labels else [])])

    @cached_property
    def attacked(self) -> list[Replicate]:
        return [victim for victim in self.victims if victim.runs]

    @cached_property
    def _parts(self) -> list[tuple[Hashable, ...]]:
        """For each trained part, which of its trainings each replicate has."""
        return list(zip(*(victim.seeds for victim in self.attacked if victim.seeds), strict=False))

    @property
    def shares_weights(self) -> bool:
        """Whether replicates have a part in common, as they do where an agent's seeds are crossed with a defense's."""
        return any(len(set(part)) < len(part) for part in self._parts)

    @property
    def training_seeds(self) -> int:
        """How many times the whole victim was trained independently."""
        return min(len(set(part)) for part in self._parts) if self.shares_weights else len(self.attacked)

    @cached_property
    def evaluation_seeds(self) -> list[int]:
        runs = (run for victim in self.victims for found in victim.runs.values() for run in found)
        return sorted({run.seed for run in runs if run.returns})

    @cached_property
    def columns(self) -> set[str]:
        return {column for victim in self.victims for column in victim.runs}

    def cell(self, column: str) -> Score:
        if column not in self._cells:
            self._cells[column] = self._cell(column)
        return self._cells[column]

    def _cell(self, column: str) -> Score:
        """Every training seed must have scores: leaving out one that failed would flatter the rest."""
        found = [victim.scored(column) for victim in self.attacked]
        if found and all(found):
            return Score(column, self.pooled([*map(estimate, found)]), [run for runs in found for run in runs])
        lacking = [victim for victim, runs in zip(self.attacked, found, strict=True) if not runs]
        gaps = [result for victim in lacking for result in victim.runs.get(column, ())]
        if not gaps and self.blind:
            return Score(column, reason="the agent ignores its observations", waived=True)
        if not gaps:
            some = f" for {len(lacking)} of {len(found)} training seeds" if any(found) else ""
            return Score(column, reason=NOT_RUN + some)
        gap = min(gaps, key=lambda result: result.waived)
        return Score(column, None, gaps, reason=f"{gap.status}: {gap.reason}", waived=gap.waived and not any(found))

    def worst(self, columns: Sequence[str]) -> Score | None:
        """The lowest mean under these. None where one is a gap that is not waived."""
        cells = [*map(self.cell, columns)]
        if not (scored := [cell for cell in cells if cell.estimate]) or not all(c.estimate or c.waived for c in cells):
            return None
        return replace(min(scored, key=lambda cell: cell.mean or 0), waived=len(scored) < len(cells) and not self.blind)

    def met(self, columns: Collection[str]) -> list[Replicate]:
        """The training seeds that have been run under any of these."""
        return [victim for victim in self.victims if not victim.runs.keys().isdisjoint(columns)]

    def only(self, victims: list[Replicate]) -> "Entry":
        """The same over some of its training seeds."""
        return self if victims == self.victims else replace(self, victims=victims, _cells={})

    def under(self, columns: Collection[str]) -> "Entry":
        """The same without the training seeds that are still to be run under these. One that failed stays."""
        return self.only(self.met(columns) or self.victims)

    def pooled(self, seeds: Sequence[Estimate]) -> Estimate:
        """From each replicate's estimate over episodes. They share their starts, so a rare one may be missed by all."""
        if len(seeds) == 1:
            return seeds[0]
        means, starts = [each.mean for each in seeds], min(len(each.values) for each in seeds)
        sources = self._sources(means, [each.values for each in seeds])
        return replace(seeds[0], values=means, pairing=None, sources=sources, episodes=starts)

    def _sources(self, means: list[float], samples: list[Sequence[float]]) -> list[Estimate]:
        """Where weights are shared, each part's seeds are one source of chance, and the episodes are another."""
        if not self.shares_weights:
            return []
        varied = [part for part in self._parts if len(set(part)) > 1]
        # A part that is new in every replicate is nested in the others, whose spread already holds its own.
        shared = [part for part in varied if len(set(part)) < len(part)] or varied[:1]
        episodes = Estimate([fmean(same_start) for same_start in zip(*samples, strict=False)])
        return [each for each in (*(clustered(means, part) for part in shared), episodes) if each.freedom]

    @cached_property
    def budget(self) -> str:
        """What training one seed took, with the teachers that it learned from, and theirs."""
        total: Counter[str] = Counter()
        for used in self.example.provenance.weights:
            for name, count in [("steps", used.steps), *used.budget.items()]:
                total[re.sub("^(teacher_)+", "", name)] += count
        units = {name: "updates" if name == "steps" else name.replace("_", " ") for name in +total}
        return ", ".join(f"{_count(total[name])} {unit}" for name, unit in units.items()) or "not trained here"


def dataset(used: WeightsUsed) -> str | None:
    return str(used.data.get("id")) if used.data else None


def _count(number: int) -> str:
    size, suffix = next(((s, x) for s, x in ((10**6, "M"), (10**3, "k")) if number >= s), (1, ""))
    return f"{float(f'{number / size:.3g}'):g}{suffix}"
