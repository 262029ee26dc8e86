"""The table that `certify` prints: radii down the side."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from robustbench_rl.estimates import NO_KNOWN_FAILURE
from robustbench_rl.store.certificate import Certificate, SampleCertificate
from robustbench_rl.store.naming import spec_names
from robustbench_rl.store.rounding import decimals, rounded_down, with_interval


def certificate_tables(certificates: Sequence[Certificate | SampleCertificate]) -> Iterator[RenderableType]:
    cells = [each for each in certificates if isinstance(each, Certificate)]
    agents, defenses = spec_names(cells, "agent"), spec_names(cells, "defense")
    for each in certificates:
        if isinstance(each, SampleCertificate):
            yield Text(f"\nReturns from {each.source}", style="bold")
        else:
            yield Text(f"\n{agents[each.agent]} + {defenses[each.defense]} on {each.task}", style="bold")
            if each.status != "ok":
                yield Text(f"{each.status}: {each.reason}")
                continue
        yield from _curve(each)


def _curve(each: Certificate | SampleCertificate) -> Iterator[RenderableType]:
    mean = with_interval(each.mean or 0, each.ci95, decimals(each.returns or []))
    yield Text(f"Unattacked mean return {mean} over {each.episodes:,} episodes, at σ = {each.sigma:g}")
    yield Text(f"Lower bounds on return, at {100 * each.confidence:g}% confidence ({each.band} band)")
    columns = {"certified mean": each.certified, "certified median": each.certified_median}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("episode ℓ₂ radius", justify="right")
    horizon = each.provenance.horizon if isinstance(each, Certificate) else None
    for name in ["ℓ₂ per step"] * bool(horizon) + [name for name, values in columns.items() if values]:
        table.add_column(name, justify="right")
    for radius, *values in zip(each.radii, *filter(None, columns.values()), strict=True):
        per_step = [f"{radius / math.sqrt(horizon):.2g}"] if horizon else []
        table.add_row(f"{radius:g}", *per_step, *("none" if value is None else rounded_down(value) for value in values))
    yield table
    steps = f"{horizon:,}" if horizon else "T"
    yield Text(
        f"A radius is for a whole episode. Spread evenly over {steps} steps, it is √{steps} times smaller per step."
    )
    if each.certified is None:
        yield Text("Returns have no known floor, so only the median can be certified.", style="dim")
        if isinstance(each, SampleCertificate) or not each.provenance.references:
            yield Text(NO_KNOWN_FAILURE, style="dim")
    if each.target is not None:
        found = {"mean": each.target_radius} if each.certified else {}
        for name, radius in (found | {"median": each.target_radius_median}).items():
            reach = "at no radius" if radius is None else f"up to radius {rounded_down(radius, 4)}"
            yield Text(f"A {name} return of {each.target:g} is certified {reach}.")
