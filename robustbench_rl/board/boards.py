"""Sorting results into boards. Only what is on one board is ever ranked or drawn together."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from robustbench_rl.board.doubts import Doubt, doubts
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.pooling import Sourced, pooled
from robustbench_rl.files import digest
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import without
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.identity import TASK_FILES, VictimIdentity
from robustbench_rl.store.limits import ENOUGH_EPISODES
from robustbench_rl.store.naming import with_labels_shared
from robustbench_rl.store.schema import Provenance, Result, TrackLists

# Gymnasium versions its environments by their ids, so these do not change what a task is.
GENERAL_LIBRARIES = frozenset({"robustbench-rl", "python", "torch", "numpy", "gymnasium"})
NO_TRACKS = TrackLists.model_construct(noise=[], ladder={}, radii=[], episodes=ENOUGH_EPISODES)


@dataclass(eq=False)
class Board:
    """One version of one environment under one protocol, whatever its entries were trained on."""

    results: Sequence[Sourced]
    version: str = ""
    """What sets it apart from other boards of its environment and protocol."""
    published: bool = False
    """Whether its results that have no source are the published ones."""
    shows_variants: bool = False

    def __post_init__(self) -> None:
        self.example = example = self.results[0][1]
        self.task, self.protocol, self.references = example.environment, example.protocol, example.provenance.references
        self.whole = self
        self.unit = "Normalised score" if self.references else "Mean return"

    @property
    def title(self) -> str:
        return f"{self.task}, {self.protocol} protocol" + (f" ({self.version})" if self.version else "")

    @property
    def simulator(self) -> str:
        return ", ".join([self.example.provenance.env_id, *(f"{name} {v}" for name, v in _simulators(self.example))])

    @cached_property
    def variety(self) -> int:
        """How many agents it has, whatever their keys."""
        return len({result.agent.partition(":")[0] for _, result in self.results})

    @cached_property
    def has_certificates(self) -> bool:
        return any(result.kind != "run" and result.returns for _, result in self.results)

    @cached_property
    def columns(self) -> dict[str, Result]:
        """Every attack that has a result, with one of them."""
        return {self._column(r): r for _, r in self.results if not isinstance(r, Certificate)}

    @cached_property
    def clean(self) -> str:
        """The column of the clean score."""
        return next((name for name, result in self.columns.items() if result.threat.harmless), "none")

    def column_order(self, name: str) -> tuple[bool, str, float, str]:
        return name != self.clean, name.partition(":")[0], self.columns[name].threat.size, name

    @cached_property
    def entries(self) -> list[Entry]:
        return pooled(self.results, self._column, published=self.published)

    @cached_property
    def baselines(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.blind]

    @cached_property
    def parts(self) -> list["Board"]:
        """For each task that names a dataset, the board with only the baselines and the entries scored under it."""
        tasks = {result.task for _, result in self.results} - {self.task} if self.task == self.whole.task else ()
        return [*map(self._part, sorted(tasks))]

    def _part(self, task: str) -> "Board":
        return self.only(lambda entry: any(result.task == task for result in entry.results), task)

    @cached_property
    def has_variants(self) -> bool:
        return len({entry.family for entry in self.entries if not entry.blind}) + len(self.baselines) < len(
            self.entries
        )

    @cached_property
    def with_variants(self) -> "Board":
        return self.only(lambda _: True, variants=True) if self.has_variants else self

    def lineup(self, entries: Collection[Entry], preferred: Collection[Entry] = ()) -> list[Entry]:
        """Those to show, of the entries that a view has scores for: of each family, the nearest to the defaults.

        A nearer one gives way to one that is `preferred`.
        """
        if self.shows_variants or not self.has_variants:
            return [*entries]
        families = grouped(entries, lambda entry: entry.family).values()
        kept = {min(family, key=lambda entry: (entry not in preferred, entry.distance)) for family in families}
        return [entry for entry in entries if entry.blind or entry in kept]

    def only(self, wanted: Callable[[Entry], bool], task: str = "", *, variants: bool = False) -> "Board":
        """With just these entries and the baselines, which rank among themselves."""
        entries = [each for each in self.entries if each.blind or wanted(each)]
        kept = {id(result) for entry in entries for result in entry.results}
        results = [item for item in self.results if id(item[1]) in kept]
        part = Board(results, self.version, self.published, variants or self.shows_variants)
        part.task, part.whole, part.entries = task or self.task, self.whole, entries
        # Scores and flags must be those of the whole board.
        part._newest, part._meanings, part._ensembles = self._newest, self._meanings, self._ensembles
        part.doubts, part.bounded = self.doubts, self.bounded
        return part

    @cached_property
    def _newest(self) -> Provenance:
        """Its lists of attacks count. Published results have the say, so that a user's own move no rank."""
        made = (
            (bool(r.provenance.tracks), not source, r.provenance.created, r.provenance) for source, r in self.results
        )
        return max(made, key=lambda each: each[:3])[3]

    @property
    def standard(self) -> list[str]:
        return self._newest.standard_attacks

    @property
    def lists(self) -> TrackLists:
        return self._newest.tracks or NO_TRACKS

    def is_adversary(self, attack: str, *free: str) -> bool:
        """Whether this is the ladder's attack at any budget, whatever its values for the keys that are `free`."""
        return without(attack, "eps", *free) == without(next(iter(self.lists.ladder), ""), "eps", *free)

    @cached_property
    def off_ladder(self) -> set[str]:
        """The columns that narrow down breaking points: the adversary at budgets of some climbers' own."""
        found = {name for name in self.columns if self.is_adversary(name)} - {*self.lists.ladder}
        others = (entry for entry in self.entries if next(iter(self.lists.ladder), None) not in entry.columns)
        return found.difference(*(entry.columns for entry in others))

    @cached_property
    def bounded(self) -> dict[VictimIdentity, list[list[Result]]]:
        """Each victim's runs under each bounded attack, whoever made them, unless they are short."""
        found = (victim.scored(name) for entry in self.entries for victim in entry.victims for name in victim.runs)
        usable = (runs for runs in found if runs and runs[0].threat.bounded and not self.is_short(runs))
        return grouped(usable, lambda runs: runs[0].victim_identity)

    def is_short(self, results: Sequence[Result]) -> bool:
        """Whether any of these has too few episodes to be trusted."""
        return any(result.episodes < min(ENOUGH_EPISODES, self.lists.episodes) for result in results if result.returns)

    @cached_property
    def doubts(self) -> dict[int, list[Doubt]]:
        """By the id of the result."""
        return grouped(doubts([result for _, result in self.results]), lambda doubt: id(doubt.result))

    @cached_property
    def _meanings(self) -> dict[str, Hashable]:
        """What each attack's spec stands for here: its newest revision, with that revision's commonest threat."""
        counts = Counter((result.attack, self._meaning(result)) for _, result in self.results)
        ordered = sorted(counts, key=lambda key: (key[1][0].zfill(9), counts[key]))
        return dict(ordered)

    @cached_property
    def _ensembles(self) -> set[str]:
        return {r.attack for _, r in self.results if r.provenance.attacker and r.provenance.attacker.winner}

    def _meaning(self, result: Result) -> tuple[str, str, str | None, str, str, str, float]:
        """An ensemble's revision is left out. Whichever search found an attack, its harm still counts."""
        revision = "" if result.attack in self._ensembles else str(result.revisions.get("attack"))
        return revision, *result.threat.model, result.threat.size

    def _column(self, result: Result) -> str:
        if (meaning := self._meaning(result)) == self._meanings[result.attack]:
            return result.attack
        return f"{result.attack} (revision {meaning[0]}: {' '.join(str(part) for part in meaning[1:] if part)})"


def boards(results: Iterable[Sourced], *, published: bool = False) -> list[Board]:
    by_source = grouped(results, lambda item: item[0]).items()
    named = [(source, r) for source, items in by_source for r in with_labels_shared([result for _, result in items])]
    found = [Board(items, published=published) for items in grouped(named, lambda item: _setting(item[1])).values()]
    for rivals in grouped(found, lambda board: (board.task, board.protocol)).values():
        if len(rivals) > 1:
            alike = Counter(board.simulator for board in rivals)
            for board in rivals:
                rules = f", rules {digest(str(_setting(board.example)))[:6]}" if alike[board.simulator] > 1 else ""
                board.version = board.simulator + rules
    return sorted(found, key=lambda board: (board.task, board.protocol != "strict"))


def _setting(result: Result) -> Hashable:
    provenance, own = result.provenance, f"{result.task.partition(':')[0]}."
    own = TASK_FILES if any(name.startswith(TASK_FILES) for name in provenance.files) else own
    names = (name for name in provenance.files if name.startswith(own))
    files = tuple(provenance.files[name] for name in names if not (provenance.family and name.endswith(".dataset")))
    version = provenance.env_id, str(result.revisions.get("task")), _simulators(result), files
    scale = provenance.references and (provenance.references.low, provenance.references.high)
    return result.environment, result.protocol, version, scale


def _simulators(result: Result) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in result.provenance.versions.items() if item[0] not in GENERAL_LIBRARIES))
