"""What tables call agents and defenses: their labels, or else their specs with paths cut short."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from robustbench_rl.errors import InputError
from robustbench_rl.registry.specs import Spec, parse
from robustbench_rl.store.schema import Result, Role

_SEPARATOR = re.compile(r"[/\\]")
# Other values hold slashes too, as the id ALE/Pong-v5 does. A path has a root, or a file's suffix.
_PATH = re.compile(r"^(?:[/\\.~]|[A-Za-z]:[/\\])|\.[A-Za-z]\w*(?::[\w.]+)?$")


def shortened(specs: Iterable[str]) -> dict[str, str]:
    """For each spec, a name that keeps no more of any path than tells it from the others."""
    names = {spec: spec for spec in specs}
    chains: dict[str, list[Spec]] = {}
    for spec in filter(_SEPARATOR.search, names):
        with suppress(InputError):
            chains[spec] = parse(spec, chain=True)
    rivals: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for link in (link for chain in chains.values() for link in chain):
        for key, values in link.values.items():
            if key == "path" or _PATH.search(values[0]):
                rivals[link.name, key].add(values[0])
    ends = {(*place, path): end for place, paths in rivals.items() for path, end in _ends(paths).items()}

    def written(link: Spec) -> str:
        pairs = ",".join(f"{key}={ends.get((link.name, key, v[0]), v[0])}" for key, v in link.values.items())
        return f"{link.name}:{pairs}" if pairs else link.name

    for spec, chain in chains.items():
        if any((link.name, key, v[0]) in ends for link in chain for key, v in link.values.items()):
            names[spec] = "+".join(map(written, chain))
    return _distinct(names)


def _ends(paths: Collection[str]) -> dict[str, str]:
    """Each path's last part and, if others share that, the nearest folder that is its own."""
    parts = {path: _SEPARATOR.split(path) for path in paths}
    counts = Counter(tuple(each[start:]) for each in parts.values() for start in range(len(each)))
    ends, brief = {}, {}
    for path, each in parts.items():
        start = next((i for i in reversed(range(len(each))) if counts[tuple(each[i:])] == 1 and each[i]), 0)
        ends[path] = "/".join(each[start:])
        brief[path] = f"{each[start]}/…/{each[-1]}" if len(each) - start > 2 else ends[path]
    return brief if len({*brief.values()}) == len(brief) else ends


def _distinct(names: dict[str, str]) -> dict[str, str]:
    uses = Counter(names.values())
    return {spec: name if uses[name] == 1 else spec for spec, name in names.items()}


def spec_names(results: Sequence[Result], role: Role) -> dict[str, str]:
    """A name of its own for each agent's or defense's spec. A label that several share is followed by the spec."""
    short = shortened(getattr(result, role) for result in results)
    names = short | {getattr(result, role): result.labels[role] for result in results if role in result.labels}
    uses = Counter(names.values())
    return {s: name if uses[name] == 1 or name == short[s] else f"{name} ({short[s]})" for s, name in names.items()}


def with_labels_shared(results: Sequence[Result]) -> Sequence[Result]:
    """A label belongs to a victim, so all of its results take it. Of two, the later result's wins."""
    labelled = sorted((result for result in results if result.labels), key=lambda result: result.provenance.created)
    if not labelled:
        return results

    def keys(result: Result) -> list[object]:
        """A gap may name no weights, so it also goes by its specs."""
        return [(result.environment, result.victim_identity), (result.task, result.agent, result.defense)]

    known: defaultdict[object, dict[Role, str]] = defaultdict(dict)
    for result in labelled:
        for key in keys(result):
            known[key].update(result.labels)
    found = (known.get(keys(r)[0]) or ({} if r.returns else known.get(keys(r)[1], {})) for r in results)
    return [result.labelled(labels) for result, labels in zip(results, found, strict=True)]
