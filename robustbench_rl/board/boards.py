"""Sorting results into boards. Only what is on one board is ever ranked or drawn together."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from robustbench_rl.board.doubts import Doubt, doubts
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.pooling import Sourced, pooled
from robustbench_rl.files import digest
from robustbench_rl.grouping import grouped
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.identity import TASK_FILES
from robustbench_rl.store.limits import ENOUGH_EPISODES
from robustbench_rl.store.naming import with_labels_shared
from robustbench_rl.store.schema import Result, TrackLists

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
        return pooled(self.results, self._column)

    @cached_property
    def lists(self) -> TrackLists:
        """The tracks' cells, as the newest result has them. Published results have the say, so that no rank moves."""
        recorded = [(not source, r.provenance.created, r.provenance.tracks) for source, r in self.results]
        newest = max((each for each in recorded if each[2]), key=lambda each: each[:2], default=None)
        return (
            newest[2] if newest and newest[2] else TrackLists(noise=[], ladder={}, radii=[0], episodes=ENOUGH_EPISODES)
        )

    def is_short(self, results: Sequence[Result]) -> bool:
        """Whether any of these has too few episodes to be trusted."""
        return any(result.episodes < min(ENOUGH_EPISODES, self.lists.episodes) for result in results if result.returns)

    def is_outside(self, entry: Entry) -> bool:
        """Whether it is the user's own beside published ones, or is self-reported."""
        return id(entry.example) in self._outside

    @cached_property
    def _outside(self) -> set[int]:
        return {id(result) for source, result in self.results if source}

    @cached_property
    def doubts(self) -> dict[int, list[Doubt]]:
        """By the id of the result."""
        return grouped(doubts([result for _, result in self.results]), lambda doubt: id(doubt.result))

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
    by_source = grouped(results, lambda item: item[0]).items()
    named = [(source, r) for source, items in by_source for r in with_labels_shared([result for _, result in items])]
    found = [Board(items) for items in grouped(named, lambda item: _setting(item[1])).values()]
    for rivals in grouped(found, lambda board: (board.task, board.protocol)).values():
        if len(rivals) > 1:
            alike = Counter(board.environment for board in rivals)
            for board in rivals:
                rules = f", rules {digest(str(_setting(board.example)))[:6]}" if alike[board.environment] > 1 else ""
                board.variant = board.environment + rules
    return sorted(found, key=lambda board: (board.task, board.protocol != "strict"))


def _setting(result: Result) -> Hashable:
    provenance, own = result.provenance, f"{result.task.partition(':')[0]}."
    own = TASK_FILES if any(name.startswith(TASK_FILES) for name in provenance.files) else own
    files = tuple(value for name, value in provenance.files.items() if name.startswith(own))
    environment = provenance.env_id, str(result.revisions.get("task")), _simulators(result), files
    return result.task, result.protocol, environment, provenance.references, *provenance.standard_attacks


def _simulators(result: Result) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in result.provenance.versions.items() if item[0] not in GENERAL_LIBRARIES))


def _meaning(result: Result) -> tuple[str, str, str | None, str, str, float]:
    return str(result.revisions.get("attack")), *result.threat.model, result.threat.size
