"""Spreading an ensemble's members over workers.

Each bout is a job. A worker that would be idle plays a member before it is known whether an earlier one reaches the
floor, and the record disregards it if one does. A last job makes the ensemble's weights, exactly as one process does,
but finds every bout played.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from robustbench_rl import files
from robustbench_rl.building.checkpoints import checkpoint_name, claim_checkpoint
from robustbench_rl.building.contest_record import Bout, ContestRecord, Trial
from robustbench_rl.errors import DamagedFileError
from robustbench_rl.jobs.graph import Graph, Node
from robustbench_rl.jobs.job import Done
from robustbench_rl.jobs.training import MakingJob, TrainingJob
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.store import weights as store
from robustbench_rl.store.weights import Weights

Contents = dict[str, bytes]


async def spread(
    graph: Graph, training: AttackTraining, device: str, reporter: Reporter, priority: int
) -> Done[Contents]:
    """Its progress is kept where one process would keep it."""
    reporter.note(f"Searching for {training.label}: {training.cost}.")
    record, bouts = _record(training, reporter.warn), dict[Bout, Node[bool]]()

    async def play(bout: Bout, earlier: list[Bout]) -> bool:
        for teacher in (each for each in earlier if _learns_from(record, bout, each)):
            await bouts[teacher]
        done = await BoutJob(device=device, quiet=reporter.quiet, training=training, lent=_lent(training), bout=bout)
        if done.value:
            trial, contents = done.value
            if contents and (candidate := record.candidate(bout.name)):
                _keep(candidate.training, contents)
            if news := record.add(bout, trial):
                reporter.note(news)
        return done.value is not None

    while wanted := record.wanted():
        for place, bout in enumerate(wanted):
            if bout not in bouts:
                bouts[bout] = graph.start(partial(play, bout, wanted[:place]), (priority, place))
        if not await bouts[wanted[0]]:  # the last job meets the failure again, and reports it
            break
    for node in bouts.values():
        graph.cancel(node)
    done = await ChoiceJob(device=device, quiet=True, training=training, lent=_lent(training), trials=record.trials)
    if done.value:
        if not record.wanted():
            reporter.note(f"  The strongest is {record.winner().name}.")
        for path in (progress := _progress(training), progress.with_suffix(".json")):
            path.unlink(missing_ok=True)
    return done


@dataclass(frozen=True, kw_only=True, eq=False)
class BoutJob(MakingJob[tuple[Trial, Contents]]):
    training: AttackTraining
    lent: Mapping[int, Weights]
    """The weights of those members that have any, by their place. A cluster's worker has a cache of its own."""
    bout: Bout

    def _perform(self) -> tuple[Trial, Contents]:
        _borrow(self.training, self.lent)
        trial, weights = self._assets().play(self.training, self.bout)
        return trial, weights.contents() if weights else {}


@dataclass(frozen=True, kw_only=True, eq=False)
class ChoiceJob(TrainingJob):
    training: AttackTraining
    lent: Mapping[int, Weights]
    trials: Mapping[str, Trial]

    def _perform(self) -> Contents:
        _borrow(self.training, self.lent)
        _record(self.training, Reporter().warn).update(self.trials)
        return super()._perform()


def _learns_from(record: ContestRecord, bout: Bout, earlier: Bout) -> bool:
    """Whether it starts from the weights of that member, and so had better wait for them."""
    pupil, teacher = record.candidate(bout.name), record.candidate(earlier.name)
    if bout.stage or pupil is None or teacher is None or pupil.carried or teacher.carried:
        return False
    return teacher.training.attack.plugin in pupil.training.teachers.plugins


def _lent(training: AttackTraining) -> dict[int, Weights]:
    found = {}
    for place, member in enumerate(training.members):
        with suppress(DamagedFileError):  # the job that needs those weights names the damage
            if member.attack.plugin.trainer and (weights := member.find()):
                found[place] = weights
    return found


def _borrow(training: AttackTraining, lent: Mapping[int, Weights]) -> None:
    for place, weights in lent.items():
        _keep(training.members[place], weights.contents())


def _keep(member: AttackTraining, contents: Contents) -> None:
    """Put a member's weights in this machine's cache, unless it has them."""
    if not member.find():
        with suppress(OSError):  # another worker got there first
            Weights.receive(store.cache() / member.stem, contents)


def _progress(training: AttackTraining) -> Path:
    return files.home() / "unfinished" / checkpoint_name(training)


def _record(training: AttackTraining, warn: Callable[[str], None]) -> ContestRecord:
    claim_checkpoint(training, _progress(training), warn)
    return ContestRecord(training, _progress(training))
