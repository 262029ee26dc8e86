"""Which of a board's results make one entry, and which make one of its training seeds."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from robustbench_rl.board.entries import Entry, Replicate, dataset
from robustbench_rl.board.titles import telling
from robustbench_rl.files import digest
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import names, without
from robustbench_rl.store.certificate import Certificate
from robustbench_rl.store.identity import SOURCE_CODE, TASK_FILES
from robustbench_rl.store.naming import shortened
from robustbench_rl.store.schema import ROLES, Result

Sourced = tuple[str, Result]
"""A result, after a word on where it is from. That is empty where all are from one place, and for published ones."""


class _Method(NamedTuple):
    agent: str
    defense: str
    labelled: frozenset[str]
    """Which of those two are labels. A label never pools with a spec that reads the same."""
    source: str
    datasets: tuple[str, ...] = ()

    @classmethod
    def of(cls, item: Sourced) -> "_Method":
        source, result = item
        agent = result.labels.get("agent") or without(result.agent, "seed")
        defense = result.labels.get("defense") or without(result.defense, "seed")
        return cls(agent, defense, frozenset(result.labels), source)


@dataclass
class _Pool:
    recipe: Hashable
    example: Result
    victims: dict[Hashable, Replicate] = field(default_factory=dict)


def pooled(results: Sequence[Sourced], column: Callable[[Result], str], *, published: bool) -> list[Entry]:
    """`published` says that the results with no source are the published ones."""
    methods = _methods(results)
    ids = {name for method in methods for name in method.datasets}
    ends = Counter(name.rpartition("/")[2] for name in ids)
    datasets = {name: end if ends[end := name.rpartition("/")[2]] == 1 else name for name in ids}
    short = {role: shortened(getattr(each, role) for each in methods if role not in each.labelled) for role in ROLES}

    def shown(method: _Method) -> list[str]:
        return [getattr(method, r) if r in method.labelled else short[r][getattr(method, r)] for r in ROLES]

    def looks(method: _Method) -> tuple[str, str]:
        return " + ".join(shown(method)), method.source

    entries, alike = [], grouped(methods, looks)
    for method, items in methods.items():
        pools, (agent, defense), others = _pools(items, column), shown(method), alike[looks(method)]
        clashes = method.labelled and any(each.labelled != method.labelled for each in others)
        clash = f"labelled {' and '.join(sorted(method.labelled))}" if clashes else ""
        own = {name: datasets[name] for name in method.datasets}
        for pool in pools:
            version = f"version {_version(pool.example)}" if len(pools) > 1 else ""
            note = ", ".join(filter(None, [method.source, clash, version]))
            made = Entry(agent, defense, note, bool(method.source), [*pool.victims.values()], pool.example, own)
            made.published = published and not made.outside
            entries.append(made)
    _tell_apart(entries)
    return entries


def _tell_apart(entries: Sequence[Entry]) -> None:
    """Published entries' titles keep only the keys that they need. Users know their own entries by all of theirs."""
    for alike in grouped(entries, lambda each: (*each.methods.values(), each.outside)).values():
        datasets = {tuple(each.datasets) for each in alike}
        for each in alike:
            each.namesake = len(datasets) > 1
    published = [each for each in entries if each.published]
    for role in ROLES:  # a defense's keys need only tell it from others in front of the same agent
        likeness = {each: (each.methods[role], each.agent * (role == "defense"), *each.datasets) for each in published}
        for family in grouped(published, likeness.__getitem__).values():
            keys = telling({getattr(each, role) for each in family})
            for each in family:
                each.shown_keys[role] = keys[getattr(each, role)]
    for alike in grouped(entries, lambda each: each.title).values():  # a label, or another plugin, may take a title
        for each in alike if alike[1:] else ():
            own = "labelled" if each.example.labels else f"{each.agent} + {each.defense}"
            each.note = ", ".join(filter(None, [each.note, own]))


def _methods(results: Sequence[Sourced]) -> dict[_Method, list[Result]]:
    """One agent on two datasets is two methods. A gap may name no weights, so it goes with its task's scores."""
    methods: dict[_Method, list[Result]] = {}
    for (method, _), items in grouped(results, lambda item: (_Method.of(item), item[1].task)).items():
        usual = next((_datasets(result) for _, result in items if result.returns), None)
        for _, result in items:
            datasets = _datasets(result) if result.returns or usual is None else usual
            methods.setdefault(method._replace(datasets=datasets), []).append(result)
    return methods


def _datasets(result: Result) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(dataset, result.provenance.weights))))


def _pools(results: Sequence[Result], column: Callable[[Result], str]) -> list[_Pool]:
    """Training seeds of one recipe pool. Other weights or code under the same specs are another entry."""
    pools: list[_Pool] = []
    alike = grouped((r for r in results if r.returns), lambda result: result.victim_identity).values()
    victims = [version for runs in alike for version in _versions(runs)]
    if results[0].labels:  # so that a checkpoint which has since been overwritten is the one left out
        victims.sort(key=lambda runs: max(run.provenance.created for run in runs), reverse=True)
    for runs in victims:
        recipe, seed = _recipe(first := runs[0]), _seed(first)
        if not (pool := next((each for each in pools if each.recipe == recipe and seed not in each.victims), None)):
            pools.append(pool := _Pool(recipe, first))
        _fill(pool.victims.setdefault(seed, Replicate(_parts(first))), runs, column)
    pools = pools or [_Pool(None, results[0])]
    seeds = {(r.agent, r.defense): _seed(r) for r in results if r.returns}
    for gap in (r for r in results if not r.returns and not isinstance(r, Certificate)):
        specs = gap.agent, gap.defense  # a gap may name no weights
        for pool in pools:
            _fill(pool.victims.setdefault(seeds.get(specs, specs), Replicate()), [gap], column)
    if results[0].labels:
        for pool in pools:
            pool.victims = dict(sorted(pool.victims.items(), key=lambda item: str(item[0])))
    return pools


def _version(result: Result) -> str:
    return digest([str(result.victim_identity), result.provenance.opened, result.provenance.replay])[:6]


def _versions(results: list[Result]) -> list[list[Result]]:
    """One victim's results, set apart where the user's code met other data in them."""
    if not any(result.provenance.opened or result.provenance.replay for result in results):
        return [results]
    versions: list[list[Result]] = []
    for result in results:
        if not (same := next((each for each in versions if not any(map(result.conflicts, each))), [])):
            versions.append(same)
        same.append(result)
    return versions


def _fill(victim: Replicate, results: Iterable[Result], column: Callable[[Result], str]) -> None:
    for result in results:
        if isinstance(result, Certificate):
            victim.certificates.append(result)
        else:
            victim.runs.setdefault(column(result), []).append(result)


def _recipe(result: Result) -> Hashable:
    """What the seeds of one entry have in common. A label is its author's word that they belong together."""
    return None if result.labels else result.victim_identity.recipe


def _seed(result: Result) -> Hashable:
    """The training seeds, which may be written on the agent or on the defense that trains it."""
    seeds = () if result.labels else tuple(used.seed for used in result.provenance.weights)
    return seeds or (result.agent, result.defense)


def _parts(result: Result) -> tuple[Hashable, ...]:
    """What each trained part is. Under a label that is its contents, so that a copy is not counted as another seed."""
    weights = result.provenance.weights
    if not result.labels:
        return tuple(used.seed for used in weights)
    agent = result.agent.partition(":")[0]
    by_name = grouped(result.provenance.files.items(), lambda item: item[0].partition(".")[0])
    files = {name: tuple(sha for key, sha in items if not key.endswith(SOURCE_CODE)) for name, items in by_name.items()}
    task = result.task.partition(":")[0]
    others = {agent, task, TASK_FILES + task, *names(result.attack)}
    own = [] if any(used.agent for used in weights) else [files.get(agent) or result.agent]
    return (
        *own,
        *(used.sha256 for used in weights),
        *(each for name, each in files.items() if each and name not in others),
    )
