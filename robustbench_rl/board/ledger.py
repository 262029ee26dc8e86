"""Self-reported results, and the ledger of those that a maintainer has run again.

The ledger is one file at the top of a leaderboard's folder. Nothing in a result can stand in for it, and `submit`
never writes to it.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from robustbench_rl.board.pooling import Sourced
from robustbench_rl.errors import DamagedFileError, describe
from robustbench_rl.files import atomic
from robustbench_rl.grouping import grouped
from robustbench_rl.store.schema import Result

SELF_REPORTED = "self-reported"
LEDGER = "verified.jsonl"
_CLAIMS = {"kind", "protocol", "seed", "returns"}  # specs are respelled when a default changes; the identity is not


class Rerun(BaseModel):
    """One line of the ledger."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    sha256: str
    """The result's `seal`."""
    result: str
    date: str
    version: str
    rerun_mean: float | None
    detectable: float | None
    note: str | None


def seal(result: Result) -> str:
    """A hash of what a result claims, so that a rerun counts for no other cell, weights, package or returns."""
    plugins = [[each.package, each.version, each.source] for each in result.provenance.plugins]
    claims = [result.identity, result.model_dump(include=_CLAIMS), plugins]
    return hashlib.sha256(json.dumps(claims, sort_keys=True).encode()).hexdigest()


def reruns(folder: Path) -> list[Rerun]:
    if not (path := folder / LEDGER).is_file():
        return []
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
        return [Rerun.model_validate_json(line) for line in lines if line.strip()]
    except (OSError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged: {describe(error)}. Restore it from version control") from None


def record(folder: Path, new: Sequence[Rerun]) -> None:
    lines = [f"{each.model_dump_json()}\n" for each in (*reruns(folder), *new)]
    with atomic(folder / LEDGER) as draft:
        draft.write_text("".join(lines), encoding="utf-8")


def sourced(results: Sequence[Result], folder: Path, warn: Callable[[str], None]) -> list[Sourced]:
    """A folder's results, of which only those that its ledger lacks stay self-reported.

    A victim from elsewhere is set apart until all its scores have been rerun, so it moves no other entry's.
    """
    if not any(result.provenance.elsewhere for result in results):
        return [("", result) for result in results]
    try:
        sealed = {each.sha256 for each in reruns(folder)}
    except DamagedFileError as error:
        warn(str(error))
        sealed = set()
    rerun = {id(r) for r in results if r.provenance.elsewhere and seal(r) in sealed}
    apart, kept = set[int](), set[tuple[str, str, str]]()
    for runs in grouped((r for r in results if r.returns), lambda r: (r.environment, r.victim_identity)).values():
        if all(run.provenance.elsewhere for run in runs) and not all(id(run) in rerun for run in runs):
            apart.update(map(id, runs))
        else:
            kept.add(_specs(runs[0]))
    specs = {_specs(result) for result in results if id(result) in apart}
    for gap in (result for result in results if not result.returns and _specs(result) in specs):
        if gap.provenance.elsewhere or _specs(gap) not in kept:
            apart.add(id(gap))
    return [(SELF_REPORTED * (id(r) in apart), r.noting(elsewhere=[]) if id(r) in rerun else r) for r in results]


def _specs(result: Result) -> tuple[str, str, str]:
    """A gap may name no weights, so it goes by these."""
    return result.task, result.agent, result.defense
