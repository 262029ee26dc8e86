"""The keys `sensors` and `scale`, which confine an attack to some sensors and give each its own size."""

import copyreg
import math
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, create_model, model_validator

from robustbench_rl.errors import InputError
from robustbench_rl.plugin.config import SHORTHAND, Config
from robustbench_rl.plugin.scale_file import read_scale
from robustbench_rl.plugin.task import Task


class SensorConfig(Config):
    """The core adds these keys to an attack's own config, and holds the attack to them."""

    sensors: str = Field(default="", description="the sensors that may change, as names or indices joined by /")
    scale: Annotated[Path | None, SHORTHAND] = Field(
        default=None, description="a CSV file of sensors and their sizes, which eps multiplies"
    )
    sensor_sizes: str = Field(default="", description="those sizes in the sensors' order, joined by /; scale sets it")

    @model_validator(mode="before")
    @classmethod
    def _fit_the_task(cls, given: Any, info: ValidationInfo) -> Any:
        """Results go by the sensors' own names and by the file's numbers, however either was written."""
        task = info.context
        if not (isinstance(task, Task) and any(map(given.get, SensorConfig.model_fields))):
            return given
        chosen, sizes = _chosen(task, given.get("sensors", "")), given.get("sensor_sizes")
        if given.get("scale") and not sizes:
            sizes = "/".join(f"{size:.12g}" for size in read_scale(given["scale"], task, chosen))
        sensors = _spelled(task, chosen) if given.get("sensors") else ""
        if not any(sensor_units(task, sensors, sizes or "") or [True]):
            raise InputError("every sensor's size is 0, so nothing could change")
        return {**given, "sensors": sensors, "sensor_sizes": sizes or ""}

    def names_code(self) -> bool:
        return super(SensorConfig, self.model_copy(update=dict(SensorConfig()))).names_code()

    def units_on(self, task: Task) -> list[float] | None:
        """Each sensor's size, which is 0 where nothing may change. None where every dimension's is 1."""
        return sensor_units(task, self.sensors, self.sensor_sizes)


@cache
def with_sensors(config: type[Config]) -> type[Config]:
    """A config that has a key of its own by one of these names stays as it is."""
    if config.model_fields.keys() & SensorConfig.model_fields.keys():
        return config
    extended = create_model(config.__name__, __base__=(SensorConfig, config), __module__=config.__module__)
    copyreg.pickle(extended, lambda each: (_unpickled, (config, dict(each))))  # its name leads to the plugin's own
    return extended


def _unpickled(config: type[Config], values: dict[str, Any]) -> Any:
    return with_sensors(config)(**values)


def sensor_units(task: Task, sensors: str, sizes: str) -> list[float] | None:
    if not (sensors or sizes):
        return None if task.attackable is None else task.attackable.astype(float).tolist()
    chosen, count = _chosen(task, sensors), len(task.sensor_names)
    try:
        numbers = [*map(float, sizes.split("/"))] if sizes else [1.0] * count
    except ValueError:
        numbers = []
    if len(numbers) != count or not all(0 <= size < math.inf for size in numbers):
        raise InputError(f"sensor_sizes must be {count} numbers, none below 0, joined by /")
    return [size if place in chosen else 0.0 for place, size in enumerate(numbers)]


def _spelled(task: Task, chosen: list[int]) -> str:
    """In order, with the name of a group in place of its members where all of them are chosen."""

    def shortest(name: str) -> str:
        groups = (".".join(name.split(".")[:count]) for count in range(1, name.count(".") + 1))
        whole = (each for each in groups if {place_of[name]} < {*task.sensors_named(each, strict=False)} <= {*chosen})
        return next(whole, name)

    place_of = {task.sensor_names[place]: place for place in chosen}
    return "/".join(dict.fromkeys(map(shortest, place_of)))


def _chosen(task: Task, sensors: str) -> list[int]:
    """With none named, those that an attack may change."""
    if not task.sensor_names:
        raise InputError(f"{task.env_id} observes images, so it has no sensors to name or to scale")
    free = [place for place in range(len(task.sensor_names)) if task.attackable is None or task.attackable[place]]
    places = sorted({place for word in sensors.split("/") for place in task.sensors_named(word)}) if sensors else free
    for place in {*places} - {*free}:
        raise InputError(f"the task lets no attack change the sensor '{task.sensor_names[place]}'")
    return places
