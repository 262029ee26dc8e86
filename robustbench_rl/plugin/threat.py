"""What an attack declares that it may do."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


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
        required = {"none": (), "gaussian": ("eps",), "bounded": ("eps", "norm"), "mask": ("dims",)}
        for name in required[self.kind]:
            if getattr(self, name) is None:
                raise ValueError(f"a {self.kind} threat needs {name}")
        if self.per == "episode" and self.norm != "l2":
            raise ValueError("per=episode works only with norm=l2")
        return self
