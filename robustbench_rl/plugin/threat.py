"""What an attack declares that it may do."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from robustbench_rl.plugin.perturbations import KINDS, Bounded, Perturbation, Unchanged


class Threat(BaseModel):
    """A threat model. The runner holds every delivered observation to it.

    - `none`: nothing changes.
    - `gaussian`: noise of standard deviation `eps`, which has no bound. Noise that is far larger fails its cell.
    - `bounded`: a change whose `norm` is at most `eps`, `per` step or over the whole episode.
    - `mask`: at most `dims` dimensions read zero.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    kind: Literal["none", "gaussian", "bounded", "mask"]
    eps: float | None = Field(default=None, ge=0)
    norm: Literal["linf", "l2"] | None = None
    per: Literal["step", "episode"] = "step"
    units: Literal["raw", "std", "policy-std"] = "raw"
    dims: int | None = Field(default=None, ge=0)
    adaptive: bool = False
    """Whether the attack chooses by probing the victim, and not at random."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name in KINDS[self.kind].requires:
            if getattr(self, name) is None:
                raise ValueError(f"a {self.kind} threat needs {name}")
        if self.per == "episode" and self.norm != "l2":
            raise ValueError("per=episode works only with norm=l2")
        return self

    @property
    def perturbation(self) -> Perturbation:
        """Its kind at its size, which describes and measures it."""
        kind = KINDS[self.kind]
        size = getattr(self, kind.requires[0]) if kind.requires else 0
        return kind(size=size, norm=self.norm, per=self.per, units=self.units)

    @property
    def description(self) -> str:
        """Its model, in a few words."""
        return ", ".join(filter(None, [self.kind, self.norm, f"per {self.per}", f"{self.units} units"]))

    @property
    def model(self) -> tuple[str, str | None, str, str]:
        """The threat but for its size. Only within one model do sizes compare."""
        return self.kind, self.norm, self.per, self.units

    @property
    def size(self) -> float:
        return self.eps or self.dims or 0

    @property
    def bounded(self) -> bool:
        """Whether its size bounds a norm of the change."""
        return KINDS[self.kind] is Bounded

    @property
    def certifiable(self) -> bool:
        """Whether a certificate's radius is a budget of this kind."""
        return self.bounded and (self.per, self.units) == ("episode", "raw")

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
        return self.bounded and inner.bounded and narrower and inner.units == self.units and inner.size <= size
