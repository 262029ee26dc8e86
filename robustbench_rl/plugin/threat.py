"""What an attack declares that it may do."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from robustbench_rl.files import digest
from robustbench_rl.plugin.fault_kinds import Chained, Delayed, Dropped, Frozen, Other, Pushed, Scaled
from robustbench_rl.plugin.perturbations import Bounded, Hidden, Noise, Perturbation, Place, Unchanged

KINDS: dict[str, type[Perturbation]] = {
    "none": Unchanged,
    "gaussian": Noise,
    "bounded": Bounded,
    "mask": Hidden,
    "delay": Delayed,
    "dropout": Dropped,
    "stuck": Frozen,
    "factor": Scaled,
    "force": Pushed,
    "other": Other,
    "chain": Chained,
}
_UNWRITTEN_DEFAULTS = ("on", "amount", "sensors", "sensor_sizes", "links")


class Threat(BaseModel):
    """A threat model. The runner holds every observation, action or change of physics to it.

    - `none`: nothing changes.
    - `gaussian`: noise of standard deviation `eps`, which has no bound. Noise that is far larger fails its cell.
    - `bounded`: a change whose `norm` is at most `eps`, `per` step or over the whole episode.
    - `mask`: at most `dims` dimensions read zero.
    - `delay`: each value is one from the last `amount` steps.
    - `dropout`: a value is the true one or, at a rate of `amount`, the one that was delivered last.
    - `stuck`: the same, at any rate, but only after `amount` steps.
    - `factor`: no value changes by more than `amount` times itself.
    - `force`: a force of at most `amount` newtons.
    - `other`: anything. Its `amount` is recorded, and not checked.
    - `chain`: its `links`, first to last. The core makes it for attacks that are joined by `+`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    kind: Literal[
        "none", "gaussian", "bounded", "mask", "delay", "dropout", "stuck", "factor", "force", "other", "chain"
    ]
    eps: float | None = Field(default=None, ge=0)
    norm: Literal["linf", "l2"] | None = None
    per: Literal["step", "episode"] = "step"
    units: Literal["raw", "std", "policy-std"] = "raw"
    dims: int | None = Field(default=None, ge=0)
    adaptive: bool = False
    """Whether the attack chooses by probing the victim, and not at random."""
    on: Place = "observations"
    amount: float | None = Field(default=None, ge=0)
    sensors: str = ""
    sensor_sizes: str = ""
    """These two are the attack's keys of the same names. The core fills them in."""
    links: tuple["Threat", ...] = ()

    @classmethod
    def chain(cls, links: Sequence["Threat"]) -> "Threat":
        """Its units are `std` if any link's are, because it then needs the dataset."""
        units: Any = "std" if any(each.units == "std" for each in links) else "raw"
        return Threat(kind="chain", links=tuple(links), units=units, adaptive=any(each.adaptive for each in links))

    @model_serializer(mode="wrap")
    def _briefly(self, whole: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Attackers are found by a hash of this, which these fields must not change until they are used."""
        unused = {name for name in _UNWRITTEN_DEFAULTS if getattr(self, name) == Threat.model_fields[name].default}
        return {name: value for name, value in whole(self).items() if name not in unused}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name in KINDS[self.kind].requires:
            if getattr(self, name) is None:
                raise ValueError(f"a {self.kind} threat needs {name}")
        if self.per == "episode" and self.norm != "l2":
            raise ValueError("per=episode works only with norm=l2")
        if self.on not in (places := KINDS[self.kind].places):
            raise ValueError(f"a {self.kind} threat acts on {' or '.join(places)}, not on {self.on}")
        if self.on != "observations" and (self.sensors or self.sensor_sizes or self.units != "raw"):
            raise ValueError(f"sensors, scale and units are for observations, and this acts on {self.on}")
        if self.sensor_sizes and self.units != "raw":
            raise ValueError(f"a scale is in the observation's own units, so leave out units={self.units}")
        return self

    @property
    def perturbation(self) -> Perturbation:
        """Its kind at its size, which describes and measures it."""
        kind = KINDS[self.kind]
        size = getattr(self, kind.requires[0]) if kind.requires else 0
        return kind(size=size, norm=self.norm, per=self.per, units=self.units, acts_on=self.on, scope=self.scope)

    @property
    def description(self) -> str:
        """Its model, in a few words."""
        sized = [] if self.links or self.amount is not None else [self.norm, f"per {self.per}", f"{self.units} units"]
        return ", ".join(filter(None, [self.kind, *sized, self.scope]))

    @property
    def scope(self) -> str:
        """What it acts on, in words. It is empty for a threat to the whole observation, with no scale."""
        if self.links:
            return " + ".join(f"{each.description}, size {each.size:g}" for each in self.links)
        place = self.sensors if self.on == "observations" else self.on
        scale = self.sensor_sizes and f"times each sensor's size (scale {digest(self.sensor_sizes)[:8]})"
        return ", ".join(filter(None, [place and f"on {place}", scale]))

    @property
    def model(self) -> tuple[str, str | None, str, str, str]:
        """The threat but for its size. Only within one model do sizes compare."""
        return self.kind, self.norm, self.per, self.units, self.scope

    @property
    def size(self) -> float:
        return self.eps or self.dims or self.amount or 0

    @property
    def bounded(self) -> bool:
        """Whether its size bounds a norm of the change."""
        return KINDS[self.kind] is Bounded

    @property
    def certifiable(self) -> bool:
        """Whether a certificate's radius is a budget of this kind."""
        return self.bounded and (self.per, self.units, self.scope) == ("episode", "raw", "")

    @property
    def harmless(self) -> bool:
        """Whether it allows no change at all."""
        return KINDS[self.kind] is Unchanged

    def within(self, outer: "Threat") -> bool:
        """Whether `outer` is this same threat, at this size or a larger one."""
        return self.model == outer.model and self.size <= outer.size

    def contains(self, inner: "Threat", size: float) -> bool:
        """Whether this threat, at that size, allows every bounded change that `inner` does.

        An ℓ₂ budget bounds the ℓ∞ norm too, and one for the episode bounds each step.
        """
        narrower = inner.norm in (self.norm, "l2") and inner.per in (self.per, "episode")
        alike = (inner.units, inner.scope) == (self.units, self.scope)
        return self.bounded and inner.bounded and narrower and alike and inner.size <= size
