"""What `certify` adds to a grid: its options, and what the theorem does not cover."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from robustbench_rl.errors import InputError, Unsupported
from robustbench_rl.estimates import Limits, return_interval
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.grid import AnyCase, Checked, Grid, several
from robustbench_rl.store.certificate import Band, Bounds, SampleCertificate

MAX_RADII = 1_000
DEFAULT_RADII = [half / 2 for half in range(11)]  # in multiples of σ


class Question(Checked):
    radius: Annotated[list[Annotated[float, Field(ge=0)]], BeforeValidator(several)] = Field(
        default_factory=list, max_length=MAX_RADII
    )
    target: float | None = None
    confidence: float = Field(default=0.95, ge=0.5, le=0.999_999)
    band: Annotated[Band, AnyCase] = "order"
    for_track: bool = False
    """Whether each task's own radii are asked about too."""

    def about(self, sigma: float | None, min_return: float | None, max_return: float | None) -> Bounds:
        if self.target is not None and min_return is not None and self.target <= min_return:
            raise InputError(f"the target must be above the floor of {min_return:g}, which holds at any radius")
        return Bounds(
            sigma=sigma,
            confidence=self.confidence,
            band=self.band,
            min_return=min_return,
            max_return=max_return,
            radii=sorted({*self.radius}) or [float(f"{sigma * each:.12g}") for each in DEFAULT_RADII if sigma],
            target=self.target,
        )

    def about_cell(self, cell: Cell) -> Bounds:
        task = cell.victim.task.built
        asked = self.model_copy(update={"radius": [*self.radius, *task.radii]}) if self.for_track else self
        return asked.about(cell.victim.sigma, task.min_return, task.max_return)

    def unmet(self, cell: Cell) -> dict[str, str]:
        from robustbench_rl.certification.bands import whole_thresholds

        if cell.victim.sigma is None:
            return {
                "smoothing": "a certificate needs smoothing noise on each frame before anything else sees it, and "
                f"the defense '{cell.victim.defense_spec}' does not start with that. Put smoothing:sigma=... first"
            }
        if self.band == "clopper-pearson":
            try:
                whole_thresholds(cell.victim.task.built.min_return, cell.victim.task.built.max_return)
            except Unsupported as error:
                return {"return-bounds": str(error)}
        return {}


def unattacked(grid: Grid) -> Grid:
    """The grid whose episodes a certificate is worked out from."""
    if grid.track not in (None, "certified", "standard"):
        raise InputError(f"the {grid.track} track has no certificates. Score it with: run --track {grid.track}")
    if grid.protocol != "strict":
        raise InputError("a certificate holds only under the strict protocol: the victim must not know of the attack")
    if any(str(attack).strip().lower() != "none" for attack in grid.attack):
        raise InputError("certify takes no attack: it bounds every attack within each radius, from clean episodes")
    return grid.model_copy(update={"attack": ["none"], "baseline": False, "track": None})


class Sample(Checked):
    """Returns that the user measured."""

    returns: Any
    sigma: float = Field(gt=0)
    min_return: float | None = None
    max_return: float | None = None
    column: str | None = None

    def certify(self, question: Question) -> SampleCertificate:
        from robustbench_rl.certification import returns_file

        low, high = self.min_return, self.max_return
        if low is not None and high is not None and low >= high:
            raise InputError(f"the lowest possible return, {low:g}, must be below the highest, {high:g}")
        asked = question.about(self.sigma, low, high)
        source = Path(self.returns).expanduser() if isinstance(self.returns, str | Path) else None
        if source:
            returns = returns_file.read_returns(source, self.column, low, high)
        else:
            returns = returns_file.checked(returns_file.array_entries(self.returns), low, high)
        try:
            bounds = asked.bounds(returns)
        except Unsupported as error:
            raise InputError(str(error)) from None
        return SampleCertificate(
            **dict(asked) | bounds,
            source=str(source) if source else None,
            episodes=len(returns),
            mean=fmean(returns),
            ci95=return_interval(returns, Limits(low, high), None),
            returns=returns,
        )
