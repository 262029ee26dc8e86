"""Results as a tidy DataFrame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from statistics import fmean
from typing import TYPE_CHECKING, Any

from robustbench_rl.board.units import ended_early
from robustbench_rl.errors import InputError
from robustbench_rl.registry.specs import names, without
from robustbench_rl.store.certificate import Bounds, SampleCertificate
from robustbench_rl.store.naming import shortened, with_labels_shared
from robustbench_rl.store.schema import ROLES, Result

if TYPE_CHECKING:
    from pandas import DataFrame

TEXT, WHOLE, REAL = "string", "Int64", "float64"
COLUMNS = {
    **dict.fromkeys(["kind", "task", "agent", "defense", "attack", "agent_label", "defense_label"], TEXT),
    "attack_name": TEXT,
    "size": REAL,
    "protocol": TEXT,
    "training_seed": WHOLE,
    "seed": WHOLE,
    "episodes": WHOLE,
    **dict.fromkeys(["mean", "mean_low", "mean_high", "score", "score_low", "score_high"], REAL),
    **dict.fromkeys(["ended_early", "length"], REAL),
    **dict.fromkeys(["status", "reason", "flags", "winner"], TEXT),
    **dict.fromkeys(["seconds", "sigma", "radius", "certified", "certified_median"], REAL),
}


def to_frame(results: Iterable[Result | SampleCertificate] | Result) -> DataFrame:
    """A row for each result, and for each radius of a certificate. The columns are always the same.

    Every cell is one number or string. A score that is missing is NaN, and the row's `reason` says why.
    """
    from pandas import DataFrame

    single = isinstance(results, Result | SampleCertificate | str | PathLike) or not isinstance(results, Iterable)
    given: list[Any] = [results] if single else [*results]
    if wrong := [each for each in given if not isinstance(each, Result | SampleCertificate)]:
        raise InputError(
            f"to_frame takes results, not a {type(wrong[0]).__name__}. "
            "Give it what load_results returns, or what run or certify do without dry_run"
        )
    cells = with_labels_shared([each for each in given if isinstance(each, Result)])
    short = shortened(without(getattr(each, role), "seed") for each in cells for role in ROLES)
    rows = [_row(each, short) | radius for each in cells for radius in _radii(each)]
    rows += [_sample(each) | radius for each in given if not isinstance(each, Result) for radius in _radii(each)]
    return DataFrame(rows, columns=[*COLUMNS]).astype(COLUMNS)


def _row(result: Result, short: Mapping[str, str]) -> dict[str, Any]:
    made, row = result.provenance, {name: value for name, value in result if name in COLUMNS}
    for role in ROLES:
        row[f"{role}_label"] = result.labels.get(role) or short[without(getattr(result, role), "seed")]
    if result.ci95:
        for end, value in zip(("low", "high"), result.ci95, strict=True):
            row |= {f"mean_{end}": value, f"score_{end}": result.normalized(value)}
    return row | {
        "attack_name": "+".join(names(result.attack)),
        "ended_early": ended_early([result]),
        "length": fmean(result.lengths) if result.lengths else None,
        "size": result.threat.size,
        "training_seed": made.weights[0].seed if made.weights else None,
        "flags": ", ".join(result.flags),
        "winner": made.attacker.winner if made.attacker else None,
    }


def _sample(sample: SampleCertificate) -> dict[str, Any]:
    low, high = sample.ci95 or (None, None)
    return {name: value for name, value in sample if name in COLUMNS} | {"mean_low": low, "mean_high": high}


def _radii(result: object) -> Iterator[dict[str, Any]]:
    if not (isinstance(result, Bounds) and result.certified_median):
        yield {"certified": None, "certified_median": None}
        return
    means: Sequence[float | None] = result.certified or [None] * len(result.radii)
    for radius, mean, median in zip(result.radii, means, result.certified_median, strict=False):
        yield {"radius": radius, "certified": mean, "certified_median": median}
