"""A certificate: a result, with the bounds that follow from its returns."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from robustbench_rl.files import Record, stored_bytes
from robustbench_rl.store.schema import FORMAT, Result

if TYPE_CHECKING:
    from robustbench_rl.certification.curve import Curve

Band = Literal["order", "dkw", "clopper-pearson"]


class Bounds(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    sigma: float | None
    """None where the cell was skipped because it is not smoothed."""
    confidence: float
    band: Band
    min_return: float | None
    max_return: float | None
    radii: list[float]
    target: float | None
    certified: list[float] | None = None
    """The mean at each radius. None where returns have no known floor."""
    certified_median: list[float | None] | None = None
    target_radius: float | None = None
    """The largest radius at which the certified mean reaches the target, if any does."""
    target_radius_median: float | None = None

    def curve(self, returns: list[float]) -> Curve:
        from robustbench_rl.certification.curve import Curve

        return Curve(returns, **self.model_dump(include={"sigma", "confidence", "band", "min_return", "max_return"}))

    def bounds(self, returns: list[float]) -> dict[str, Any]:
        """The fields that follow from the returns."""
        curve, target = self.curve(returns), self.target
        return {
            "certified": None if self.min_return is None else [curve.mean(radius) for radius in self.radii],
            "certified_median": [curve.median(radius) for radius in self.radii],
            "target_radius": None if target is None else curve.mean_radius(target),
            "target_radius_median": None if target is None else curve.median_radius(target),
        }


class Certificate(Bounds, Result):
    kind: Literal["certificate"] = "certificate"  # type: ignore[assignment]

    @model_validator(mode="after")
    def _certifiable(self) -> Self:
        """So that its curve can always be worked out."""
        if self.returns:
            low, high = self.min_return, self.max_return
            if not (self.sigma and self.sigma > 0 and 0.5 <= self.confidence < 1):
                raise ValueError("its σ or confidence is out of range")
            if (low is not None and min(self.returns) < low) or (high is not None and max(self.returns) > high):
                raise ValueError("its returns pass its own bounds")
            if self.band == "clopper-pearson":
                known = low is not None and high is not None and 1 <= high // 1 - low // 1 <= 1e6
                if not known or any(value % 1 for value in self.returns):
                    raise ValueError("its band needs whole-number returns within known bounds")
        return self

    @property
    def settings(self) -> list[Any]:
        """Radii and a target only choose which points of one curve are listed."""
        return [*super().settings, self.band, self.confidence]

    def scored(self, returns: list[float], **changes: Any) -> Self:
        return super().scored(returns, **self.bounds(returns), **changes)

    def answering(self, wanted: Bounds) -> Self:
        """Bounds are always worked out afresh, so a file's own are never trusted."""
        assert self.returns
        asked = wanted.model_dump(include=set(Bounds.model_fields))
        return self.updated(**asked | wanted.bounds(self.returns))


class SampleCertificate(Bounds):
    """A certificate for returns that the user measured. It is not stored."""

    format: int = FORMAT
    kind: Literal["certificate"] = "certificate"
    status: Literal["ok"] = "ok"
    source: str | None
    episodes: int
    mean: float
    ci95: tuple[float, float] | None
    returns: list[float]


class _Kind(Record):
    format: int = FORMAT
    kind: str


@cache
def _either() -> TypeAdapter[Result]:
    return TypeAdapter(Annotated[Result | Certificate, Field(discriminator="kind")])


def parse_result(path: Path) -> Result:
    """A result as it is stored. A sound file is parsed once, and any other is read again to say what is wrong."""
    with suppress(OSError, ValueError, OverflowError):
        if (result := _either().validate_json(stored_bytes(path))).format <= FORMAT:
            return result
    return (Certificate if _Kind.read(path).kind == "certificate" else Result).read(path)
