"""What people call components: the titles that their plugins give, with as many keys as it takes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from robustbench_rl.errors import InputError
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import NAME, Spec, parse
from robustbench_rl.store.schema import PluginUsed, Result

_LONG_NUMBER = re.compile(r"(?<==)-?\d*\.\d{9,}(?![\w.])")


class Key(NamedTuple):
    """One that is written in a spec."""

    component: str
    name: str
    value: str

    def __str__(self) -> str:
        return self.value if self.name == "preset" else rounded(f"{self.name}={self.value}")


class Description(NamedTuple):
    title: str
    summary: str


def described(kind: str, name: str, result: Result) -> Description:
    """As the installed plugin says, or else as the result recorded. With no title, a component goes by its name."""
    known: Iterator[Plugin | PluginUsed] = chain(installed().packages, result.provenance.plugins)
    found = next((each for each in known if each.name == name and each.kind == kind), None)
    return Description(found.title or name, found.summary) if found else Description(name, "")


def rounded(spec: str) -> str:
    """For reading, with 4/255 as 0.0157. Commands and spreadsheets keep every digit."""
    return _LONG_NUMBER.sub(lambda found: f"{float(found[0]):.3g}", spec)


def keys_of(spec: str) -> list[Key]:
    return [Key(link.name, name, values[0]) for link in _links(spec) for name, values in link.values.items()]


def titled(role: str, spec: str, result: Result, shown: Sequence[Key] = ()) -> str:
    """With those of its keys that are `shown`. Text that is no spec stays as it is."""

    def title(link: Spec) -> str:
        own = [str(key) for key in shown if key.component == link.name]
        more = ["…"] * (len(own) < len(link.values))
        return described(role, link.name, result).title + (f" ({', '.join(own + more)})" if own else "")

    return " + ".join(map(title, _links(spec))) or spec


def telling(specs: Iterable[str]) -> dict[str, list[Key]]:
    """For each setting of one method, the first keys that no simpler one has taken: its preset, and then the rarest.

    The simplest needs none, unless another has as few keys.
    """
    family = {spec: keys_of(spec) for spec in sorted(specs, key=lambda spec: (len(keys_of(spec)), spec))}
    uses, sizes = Counter(key for keys in family.values() for key in keys), [*map(len, family.values())]
    least, found = int(sizes.count(sizes[0]) > 1), dict[str, list[Key]]()
    for spec, keys in family.items():
        ordered = sorted(keys, key=lambda key: (key.name != "preset", uses[key]))
        starts = (ordered[:count] for count in range(least, len(keys)))
        found[spec] = next((start for start in starts if start not in found.values()), ordered)
    return found


@lru_cache(maxsize=2**12)
def _links(spec: str) -> list[Spec]:
    with suppress(InputError):
        if all(NAME.fullmatch(link.name) for link in parse(spec, chain=True)):
            return parse(spec, chain=True)
    return []
