"""The ways in which a victim is stressed. They come from the sizes that attacks declare."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from robustbench_rl.board.breaking import SEARCH_KEYS
from robustbench_rl.errors import InputError, hint
from robustbench_rl.plugin import AttackPlugin, Size, Task
from robustbench_rl.registry.discovery import installed
from robustbench_rl.registry.specs import Spec, parse, spell
from robustbench_rl.spec.attackers import is_fitted
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.choices import AttackChoice
from robustbench_rl.spec.victims import VictimSpec

Direction = Literal["up", "down", "both"]
SIGNS = {"up": (1,), "down": (-1,), "both": (1, -1)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Axis:
    """One key of one fault, from its harmless value outwards. A distance is counted from that value."""

    fault: str
    label: str
    keys: Mapping[str, str]
    """The fault's other keys."""
    size: Size
    start: float
    direction: Direction
    reach: float
    """The largest distance to try."""
    relative: bool
    """Whether that counts standard deviations of what the fault acts on."""
    on: str
    sensor: str | None

    def value(self, distance: float, sign: int) -> float:
        value = float(f"{self.start + sign * distance:.12g}")
        return round(value) if self.size.whole else value

    def spec(self, distance: float, sign: int) -> str:
        return spell(self.fault, {**self.keys, self.size.key: self.value(distance, sign)})


@dataclass
class Chosen:
    axes: list[Axis] = field(default_factory=list)
    adversary: str | None = None
    """The spec of the task's adversary, if that is run too, for the breaking point."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The faults that this victim cannot have, each with the reason."""


def choose(asked: Sequence[str], victim: VictimSpec, protocol: str, catalog: Catalog) -> Chosen:
    """With none asked for, every installed fault. One that was asked for and cannot be had is refused."""
    faults = {name: plugin for name, plugin in installed().all(AttackPlugin).items() if plugin.sizes}
    adversary = parse(victim.task.built.adversary)[0].name
    chosen = Chosen(adversary=None if asked else adversary)
    for text in dict.fromkeys(asked or faults):
        if not isinstance(text, str):
            raise InputError(f"a fault is given as a spec, such as 'delay', not as a {type(text).__name__}")
        (spec,) = parse(text)
        if spec.name == adversary and adversary not in faults:
            if spec.size > 1 or spec.values.keys() - {*SEARCH_KEYS}:
                raise InputError(f"here, {adversary} takes one {' and one '.join(SEARCH_KEYS)}. Give other keys to run")
            chosen.adversary = text
        elif spec.name not in faults:
            raise InputError(f"'{spec.name}' is no fault with a size. {hint(spec.name, [*faults, adversary])}")
        else:
            try:
                chosen.axes += [*_axes(faults[spec.name], spec, victim, protocol, catalog)]
            except InputError as error:
                if asked:
                    raise
                chosen.skipped[spec.name] = str(error)
    return chosen


def _axes(plugin: AttackPlugin, spec: Spec, victim: VictimSpec, protocol: str, catalog: Catalog) -> Iterator[Axis]:
    """A size that the spec sets is the only one that is varied, and is the farthest that is tried."""
    task = victim.task.built
    for given in spec.sweep():
        for size in [each for each in plugin.sizes if each.key in given] or plugin.sizes:
            keys = {key: value for key, value in given.items() if key not in {each.key for each in plugin.sizes}}
            example = spell(plugin.name, {**keys, size.key: given.get(size.key, size.limits[0])})
            choice = only(catalog.attacks(example, task), "fault")
            _require_usable(choice, victim, protocol)
            label = spell(plugin.name, {key: value for key, value in keys.items() if key != "sensors"})
            telling = len(plugin.sizes) > 1 or size.key not in ("eps", size.unit, *plugin.name.split("-"))
            start, limits = size.start(task.horizon), [choice.values[size.key]] if size.key in given else size.limits
            for direction, reach in _directions([limit - start for limit in limits], example).items():
                for sensor in [choice.values["sensors"]] if keys.get("sensors") else [None, *_sensors(choice, task)]:
                    yield Axis(
                        fault=plugin.name,
                        label=label + f" {size.key}" * telling,
                        keys=keys | ({"sensors": sensor} if sensor else {}),
                        size=size,
                        start=start,
                        direction=direction,
                        reach=reach,
                        relative=size.relative and size.key not in given,
                        on=choice.threat.on,
                        sensor=sensor,
                    )


def _require_usable(choice: AttackChoice, victim: VictimSpec, protocol: str) -> None:
    if unmet := victim.unmet_under(choice, protocol):
        raise InputError("; ".join(unmet.values()))
    if is_fitted(choice):
        raise InputError(f"{choice.plugin.name} is trained anew for each size, so no tolerance is searched for")
    if choice.threat.units == "std":
        raise InputError("a tolerance is in the sensor's own units. Leave out units=std, or give scale=FILE")


def _directions(offsets: Sequence[float], example: str) -> dict[Direction, float]:
    """A fault that goes as far down as up has one tolerance, which holds for either sign."""
    up, down = max(0, *offsets), -min(0, *offsets)
    if not (up or down):
        raise InputError(f"{example} changes nothing. Give the farthest size to try, or leave the size out")
    found: dict[Direction, float] = {"both": up} if up == down else {"down": down, "up": up}
    return {direction: reach for direction, reach in found.items() if reach}


def _sensors(choice: AttackChoice, task: Task) -> list[str]:
    if not choice.plugin.takes_sensors or choice.threat.on != "observations":
        return []
    return [name for i, name in enumerate(task.sensor_names) if task.attackable is None or task.attackable[i]]
