"""A plugin together with its resolved config."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, Self, TypeVar, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from robustbench_rl.errors import InputError, describe, hint
from robustbench_rl.files import file_sha256
from robustbench_rl.plugin import SHORTHAND, TEST_TIME, Before, Config, Task
from robustbench_rl.plugin.components import Capabilities, Factory, Plugin
from robustbench_rl.registry.specs import Spec, parse, spell, without
from robustbench_rl.registry.user_code.opened import Reads

P = TypeVar("P", bound=Plugin, covariant=True)


@dataclass(frozen=True, eq=False)
class Component(Generic[P]):
    plugin: P
    config: Config
    task: Task | None
    """What the defaults were taken from. None for a task itself."""
    label: str | None = None
    """What the user calls it in tables. It is no part of its spec."""
    given: frozenset[str] = frozenset()
    """The keys that were given a value."""
    pinned: frozenset[str] = frozenset()
    """Those that stay in its spec even at their defaults, because something else would change them."""

    @classmethod
    def resolve(cls, plugin: Any, given: Mapping[str, Any], task: Task | None) -> Self:
        """Check the given keys, typed or as text, and fill in the rest."""
        label = f"{plugin.kind} '{plugin.name}'"
        typed = {key: _convert(plugin, key, value) for key, value in given.items()}
        try:
            return cls(plugin, _complete(plugin.config, typed, task), task, given=frozenset(given))
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "missing":
                key = first["loc"][0]
                raise InputError(f"{label} needs a value for {key}: {plugin.name}:{key}=...") from None
            raise InputError(f"{label}: {describe(error)}") from None

    @classmethod
    def recorded(cls, plugin: Any, values: Mapping[str, Any], task: Task | None) -> Self:
        """The component that a stored file's values stand for. Its plugin may have gained or lost keys since."""
        known = {key: value for key, value in values.items() if key in plugin.config.model_fields}
        return cls.resolve(plugin, _before(plugin.config) | known, task)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The values that results and weights go by, however they were spelled."""
        return {key: value for key, value in self.values.items() if key not in self.shorthand_keys}

    @cached_property
    def unrecorded(self) -> dict[str, Any]:
        """What each key was in a stored file that lacks it, as far as this component can tell."""
        return dict.fromkeys(self.chosen, "its default") | _before(self.plugin.config)

    @cached_property
    def values(self) -> dict[str, Any]:
        """Every key, as JSON."""
        return self.config.model_dump(mode="json")

    @cached_property
    def chosen(self) -> dict[str, Any]:
        """The keys that are pinned or differ from their defaults, as JSON.

        A default can depend on other keys, so each key is dropped only if the rest still give this config.
        """
        kept = dict(self.config)
        for key in sorted(kept.keys() - self.pinned, key=lambda key: (key in self.shorthand_keys, key)):
            rest = {other: value for other, value in kept.items() if other != key}
            try:
                if _complete(self.plugin.config, rest, self.task) == self.config:
                    kept = rest
            except ValidationError:
                continue
        return {key: self.values[key] for key in kept}

    @cached_property
    def spec(self) -> str:
        return spell(self.plugin.name, self.chosen)

    def spec_with(self, **values: Any) -> str:
        return spell(self.plugin.name, self.chosen | values)

    @cached_property
    def as_trained(self) -> Self:
        """This component with its test-time keys at their defaults."""
        return self.without(*self.test_time_keys)

    def without(self, *keys: str) -> Self:
        """This component with some keys at their defaults."""
        return self.resolve(self.plugin, {k: value for k, value in self.chosen.items() if k not in keys}, self.task)

    @cached_property
    def pathless(self) -> str:
        """The spec without its files' names, which their hashes can stand for."""
        return without(self.spec, *self.paths)

    @cached_property
    def paths(self) -> dict[str, Path]:
        return {key: value for key, value in self.config if isinstance(value, Path)}

    @property
    def test_time_keys(self) -> set[str]:
        return {key for key, field in self.plugin.config.model_fields.items() if TEST_TIME in field.metadata}

    @cached_property
    def shorthand_keys(self) -> set[str]:
        return {key for key, field in self.plugin.config.model_fields.items() if SHORTHAND in field.metadata}

    @property
    def training_values(self) -> dict[str, Any]:
        """The keys that affect training, but for the names of files."""
        return {key: value for key, value in self.identity.items() if key not in {*self.paths, *self.test_time_keys}}

    @cached_property
    def reads(self) -> Reads:
        """What the user's code has read in this process while this component was built or used."""
        return {}

    @cached_property
    def files(self) -> dict[str, str]:
        """The hash of each file of the user's that the config names, when it was first asked for."""
        return self.hash_files()

    def hash_files(self) -> dict[str, str]:
        try:
            return {key: file_sha256(value) for key, value in self.paths.items() if key not in self.shorthand_keys}
        except OSError as error:
            raise InputError(f"{self.spec}: cannot read {error.filename}: {error.strerror}") from None

    @cached_property
    def needs(self) -> frozenset[str]:
        return self._capabilities(self.plugin.needs).union(self.plugin.implied_needs(self.config))

    @cached_property
    def offers(self) -> frozenset[str]:
        return self._capabilities(self.plugin.offers)

    def _capabilities(self, declared: Capabilities) -> frozenset[str]:
        names = declared(self.config) if callable(declared) else declared
        return frozenset([names] if isinstance(names, str) else names)


def load(factory: Factory) -> Callable[[Any], Any]:
    return pkgutil.resolve_name(factory) if isinstance(factory, str) else factory


def attack_specs(plugin: Plugin, spec: Spec, task: Task) -> list[Spec]:
    """An attack that is given without a required key, such as its size, takes the task's standard values."""
    required = {key for key, field in plugin.config.model_fields.items() if field.is_required()}
    chains = [parse(text, chain=True) for text in task.standard_attacks] if required - {*spec.values} else []
    standard = [first for first, *rest in chains if not rest]
    return [Spec(spec.name, {**each.values, **spec.values}) for each in standard if each.name == spec.name] or [spec]


def _before(config: type[Config]) -> dict[str, Any]:
    marks = ((key, mark) for key, field in config.model_fields.items() for mark in field.metadata)
    return {key: mark.value for key, mark in marks if isinstance(mark, Before)}


def _complete(config: type[Config], given: Mapping[str, Any], task: Task | None) -> Config:
    return config.model_validate({**(config.defaults(task, given) if task else {}), **given}, context=task)


def _convert(plugin: Plugin, key: str, value: Any) -> Any:
    label = f"{plugin.kind} '{plugin.name}'"
    fields = plugin.config.model_fields
    if key not in fields:
        advice = hint(key, fields) if fields else "It takes no keys."
        raise InputError(f"{label} has no key '{key}'. {advice}")
    try:
        return _adapter(plugin.config, key).validate_python(_read(fields[key].annotation, value))
    except ValidationError as error:
        # A union reports one error for each of its members.
        wanted = " or ".join(dict.fromkeys(each["msg"].removeprefix("Input should be ") for each in error.errors()))
        raise InputError(f"{label}: {key} must be {wanted}, not '{value}'") from None


def _read(annotation: Any, value: Any) -> Any:
    """Accept what people type and pydantic does not: fractions, `~`, and choices in any letter case."""
    if not isinstance(value, str):
        return value
    if get_origin(annotation) is Literal:
        return next((c for c in get_args(annotation) if str(c).lower() == value.lower()), value)
    if annotation is Path:
        return Path(value).expanduser()
    if annotation is float and "/" in value:
        numerator, _, denominator = value.partition("/")
        try:
            return float(numerator) / float(denominator)
        except (ValueError, ZeroDivisionError):
            return value
    for member in get_args(annotation):
        value = _read(member, value)
    return value


@cache
def _adapter(config: type[Config], key: str) -> TypeAdapter[Any]:
    field = config.model_fields[key]
    annotation: Any = Annotated[field.annotation, *field.metadata, None]
    return TypeAdapter(annotation, config={"allow_inf_nan": False})
