"""A maintainer's reruns of a leaderboard's self-reported results, and the record of those that agree."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from robustbench_rl.board import ledger
from robustbench_rl.errors import InputError
from robustbench_rl.files import require_writable
from robustbench_rl.jobs.resources import Resources
from robustbench_rl.progress import Reporter
from robustbench_rl.publishing.verification import Verdict, Verification
from robustbench_rl.store.schema import Result
from robustbench_rl.version import __version__


def attest(
    asked: Verification, places: Sequence[Path], results: Sequence[Result], resources: Resources, reporter: Reporter
) -> list[Verdict]:
    """Verify what is still self-reported in one folder, and add each result that agrees to its ledger."""
    folder = places[0]
    if len(places) > 1 or not folder.is_dir() or any(folder.glob("*.json")):
        raise InputError("--record takes one folder: the whole leaderboard that submit filed into")
    if asked.episodes:
        raise InputError("--record vouches for whole results, so leave out --episodes")
    sealed = {each.sha256 for each in ledger.reruns(folder)}
    waiting = [r for r in results if r.returns and r.provenance.elsewhere and ledger.seal(r) not in sealed]
    if not waiting:
        raise InputError(f"no self-reported result in {folder} is waiting for a rerun. Leave out --record")
    require_writable(folder)
    verdicts = asked.verify(waiting, resources, reporter)
    if agreeing := [_rerun(each) for each in verdicts if each.status == "agrees"]:
        ledger.record(folder, agreeing)
    reporter.note(f"Recorded {len(agreeing):,} of {len(waiting):,} self-reported results in {folder / ledger.LEDGER}.")
    return verdicts


def _rerun(verdict: Verdict) -> ledger.Rerun:
    return ledger.Rerun(
        sha256=ledger.seal(verdict.result),
        result=verdict.result.label,
        date=datetime.now(UTC).date().isoformat(),
        version=__version__,
        rerun_mean=verdict.rerun_mean,
        detectable=verdict.detectable,
        note=verdict.reason,
    )
