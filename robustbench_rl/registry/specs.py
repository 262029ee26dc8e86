"""The grammar of specs: `name:key=value,key=value`, with `+` between chained defenses or attacks."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from robustbench_rl.errors import InputError

NAME = re.compile(r"[a-z][a-z0-9_-]*")
MAX_LENGTH = 100_000
CHAINED = ("defense", "attack")
"""The kinds of component that `+` can join."""

_WORD = re.compile(r"\s*([^\s:,=+\"]*)\s*")
_QUOTED = re.compile(r'\s*"((?:[^"]|"")*)"\s*')
_BARE = re.compile(r'[^,"]*')
_BARE_IN_CHAIN = re.compile(r'(?:[^,"+]|\+(?=\d))*')  # the + of 1e+3 starts no name
_PLAIN = re.compile(r"[\w./:\\~-]+")


@dataclass(frozen=True)
class Spec:
    """One component as typed. A key that was repeated has several values: a sweep."""

    name: str
    values: Mapping[str, tuple[str, ...]]

    def __str__(self) -> str:
        """With the first value of each key."""
        return spell(self.name, {key: values[0] for key, values in self.values.items()})

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values.values()))

    def sweep(self) -> Iterator[dict[str, str]]:
        for combination in itertools.product(*self.values.values()):
            yield dict(zip(self.values, combination, strict=True))


def parse(text: str, *, chain: bool = False) -> list[Spec]:
    """The components that the text names: exactly one, unless it may be a chain."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a spec can have at most {MAX_LENGTH:,} characters")
    reader = _Reader(text, chain)
    specs = [reader.component()]
    while reader.take("+"):
        if not chain:
            raise reader.error("only defenses and attacks can be chained with '+'; repeat the flag to add another")
        specs.append(reader.component())
    if reader.rest:
        advice = "repeat the flag to add another" if reader.rest[0] == "," else "write name:key=value"
        raise reader.error(f"unexpected {reader.rest!r}; {advice}")
    return specs


def spell(name: str, values: Mapping[str, object]) -> str:
    """The canonical text for JSON values, which `parse` reads back."""
    pairs = ",".join(f"{key}={_spell_value(values[key])}" for key in sorted(values))
    return f"{name}:{pairs}" if pairs else name


@lru_cache(maxsize=2**16)
def without(text: str, *keys: str) -> str:
    """A stored spec, or chain, with some keys left out. Text that is no spec stays as it is."""
    if not any(f"{key}=" in text for key in keys):
        return text
    try:
        links = parse(text, chain=True)
    except InputError:
        return text
    return "+".join(spell(link.name, {k: v[0] for k, v in link.values.items() if k not in keys}) for link in links)


@lru_cache(maxsize=2**12)
def names(text: str) -> tuple[str, ...]:
    """Of the components in a stored spec, or chain. Text that is no spec is its own name."""
    try:
        return tuple(link.name for link in parse(text, chain=True))
    except InputError:
        return (text,)


def _spell_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0").replace("e+", "e")  # adding zero turns -0.0 into 0.0
    text = str(value)
    return text if _PLAIN.fullmatch(text) else '"' + text.replace('"', '""') + '"'


class _Reader:
    def __init__(self, text: str, chain: bool) -> None:
        self.text = text
        self.at = 0
        self.bare = _BARE_IN_CHAIN if chain else _BARE

    @property
    def rest(self) -> str:
        return self.text[self.at :]

    def error(self, problem: str) -> InputError:
        return InputError(f"in {self.text[:200]!r}: {problem}")

    def take(self, mark: str) -> bool:
        found = self.text.startswith(mark, self.at)
        self.at += found
        return found

    def read(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self.text, self.at)
        if match is None:
            return None
        self.at = match.end()
        return match[match.lastindex or 0]

    def component(self) -> Spec:
        name = self.read(_WORD)
        if not name:
            raise self.error("a name is missing")
        values: dict[str, list[str]] = {}
        previous = ""
        more = self.take(":")
        while more:
            word = self.read(_WORD)
            if not word:
                raise self.error("expected key=value after ':' and after each comma")
            if not self.take("="):
                raise self.error(_not_a_pair(previous, word))
            value = self.value(word)
            values.setdefault(word.lower().replace("-", "_"), []).append(value)
            previous = f"{word}={value}"
            more = self.take(",")
        return Spec(name.lower(), {key: tuple(each) for key, each in values.items()})

    def value(self, key: str) -> str:
        quoted = self.read(_QUOTED)
        if quoted is not None:
            return quoted.replace('""', '"')
        bare = (self.read(self.bare) or "").strip()
        if self.take('"'):
            raise self.error(f"double quotes must enclose the whole value of {key}")
        if not bare:
            raise self.error(f"{key} has no value")
        return bare


def _not_a_pair(previous: str, word: str) -> str:
    if not previous:
        return f"expected key=value, not {word!r}"
    key, _, value = previous.partition("=")
    if value.lstrip("-").isdigit() and word.isdigit():
        return f"a comma separates keys, so write decimals with a point: {previous}.{word}"
    return (
        f"a comma separates keys, and {word!r} is not key=value. To sweep, repeat the key "
        f"({previous},{key}={word}); to keep a comma in a value, put the value in double quotes"
    )
