"""Sorting results into boards. Only what is on one board is ever ranked or drawn together."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from robustbench_rl.files import digest
from robustbench_rl.grouping import grouped
from robustbench_rl.leaderboard.entries import Entry, Replicate
from robustbench_rl.registry.specs import without
from robustbench_rl.results.certificate import Certificate
from robustbench_rl.results.doubts import Doubt, doubts
from robustbench_rl.results.schema import Result

Sourced = tuple[str, Result]
"""A result, after a word on where it is from. That is empty where all are from one place, and for published ones."""

# Gymnasium versions its environments by their ids, so these do not change what a task is.
GENERAL_LIBRARIES = frozenset({"robustbench-rl", "python", "torch", "numpy", "gymnasium"})


@dataclass(eq=False)
class Board:
    """One task under one protocol, with one version of its environment and one set of standard attacks."""

    results: Sequence[Sourced]
    variant: str = ""
    """What sets it apart from other boards of its task and protocol."""

    def __post_init__(self) -> None:
        self.example = example = self.results[0][1]
        self.task, self.protocol = example.task, example.protocol
        self.standard, self.references = example.provenance.standard_attacks, example.provenance.references
        self.unit = "Normalised score" if self.references else "Mean return"

    @property
    def title(self) -> str:
        return f"{self.task}, {self.protocol} protocol" + (f" ({self.variant})" if self.variant else "")

    @property
    def environment(self) -> str:
        return ", ".join([self.example.provenance.env_id, *(f"{name} {v}" for name, v in _simulators(self.example))])

    @cached_property
    def variety(self) -> int:
        """How many agents it has, whatever their keys."""
        return len({result.agent.partition(":")[0] for _, result in self.results})

    @cached_property
    def has_runs(self) -> bool:
        return any(result.kind == "run" for _, result in self.results)

    @cached_property
    def has_certificates(self) -> bool:
        return any(result.kind != "run" and result.returns for _, result in self.results)

    @cached_property
    def columns(self) -> dict[str, Result]:
        """Every attack that has a result, with one of them."""
        return {self._column(r): r for _, r in self.results if not isinstance(r, Certificate)}

    @cached_property
    def entries(self) -> list[Entry]:
        def name(item: Sourced) -> tuple[str, str, str]:
            return without(item[1].agent, "seed"), without(item[1].defense, "seed"), item[0]

        return [entry for key, items in grouped(self.results, name).items() for entry in self._entries(*key, items)]

    @cached_property
    def doubts(self) -> dict[int, list[Doubt]]:
        """By the id of the result."""
        return grouped(doubts([result for _, result in self.results]), lambda doubt: id(doubt.result))

    def _entries(self, agent: str, defense: str, source: str, items: list[Sourced]) -> Iterator[Entry]:
        """Training seeds of one recipe pool. Other weights or code under the same specs are another entry."""
        results = [result for _, result in items]
        pools: list[tuple[Hashable, dict[Hashable, Replicate], Result]] = []
        for runs in grouped((r for r in results if r.returns), lambda result: result.victim_identity).values():
            first = runs[0]
            recipe, seed = first.victim_identity.recipe, _seeds(first)
            if not (pool := next((each for each in pools if each[0] == recipe and seed not in each[1]), None)):
                pools.append(pool := (recipe, {}, first))
            parts = tuple(used.seed for used in first.provenance.weights)
            self._fill(pool[1].setdefault(seed, Replicate(parts)), runs)
        pools = pools or [(None, {}, results[0])]
        specs = {(r.agent, r.defense): _seeds(r) for r in results if r.returns}
        for gap in (r for r in results if not r.returns and not isinstance(r, Certificate)):
            for _, victims, _ in pools:  # a gap may name no weights, so it goes by its specs
                seed = specs.get((gap.agent, gap.defense), (gap.agent, gap.defense))
                self._fill(victims.setdefault(seed, Replicate()), [gap])
        for _, victims, example in pools:
            notes = [source, f"version {digest(example.victim)[:6]}" if len(pools) > 1 else ""]
            yield Entry(agent, defense, ", ".join(filter(None, notes)), list(victims.values()), example)

    def _fill(self, victim: Replicate, results: Iterable[Result]) -> None:
        for result in results:
            if isinstance(result, Certificate):
                victim.certificates.append(result)
            else:
                victim.runs.setdefault(self._column(result), []).append(result)

    @cached_property
    def _meanings(self) -> dict[str, Hashable]:
        """What each attack's spec stands for here: its newest revision, with that revision's commonest threat."""
        counts = Counter((result.attack, _meaning(result)) for _, result in self.results)
        ordered = sorted(counts, key=lambda key: (key[1][0].zfill(9), counts[key]))
        return dict(ordered)

    def _column(self, result: Result) -> str:
        if (meaning := _meaning(result)) == self._meanings[result.attack]:
            return result.attack
        return f"{result.attack} (revision {meaning[0]}: {' '.join(str(part) for part in meaning[1:] if part)})"


def boards(results: Iterable[Sourced]) -> list[Board]:
    found = [Board(items) for items in grouped(results, lambda item: _setting(item[1])).values()]
    for rivals in grouped(found, lambda board: (board.task, board.protocol)).values():
        if len(rivals) > 1:
            alike = Counter(board.environment for board in rivals)
            for board in rivals:
                rules = f", rules {digest(str(_setting(board.example)))[:6]}" if alike[board.environment] > 1 else ""
                board.variant = board.environment + rules
    return sorted(found, key=lambda board: (board.task, board.protocol != "strict"))


def _setting(result: Result) -> Hashable:
    provenance, own = result.provenance, f"{result.task.partition(':')[0]}."
    files = tuple(value for name, value in provenance.files.items() if name.startswith(own))
    environment = provenance.env_id, str(result.revisions.get("task")), _simulators(result), files
    return result.task, result.protocol, environment, provenance.references, *provenance.standard_attacks


def _simulators(result: Result) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in result.provenance.versions.items() if item[0] not in GENERAL_LIBRARIES))


def _meaning(result: Result) -> tuple[str, str, str | None, str, str, float]:
    return str(result.revisions.get("attack")), *result.threat.model, result.threat.size


def _seeds(result: Result) -> Hashable:
    """The training seeds, which may be written on the agent or on the defense that trains it."""
    return tuple(used.seed for used in result.provenance.weights) or (result.agent, result.defense)
