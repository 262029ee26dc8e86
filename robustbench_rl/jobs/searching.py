"""Spreading an ensemble's search over workers.

Each bout is a job. A worker that would be idle plays a bout before it is known whether the search needs it. A last job
makes the ensemble's weights, exactly as one process does, but finds every bout played.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from robustbench_rl import files
from robustbench_rl.building.checkpoints import checkpoint_name, claim_checkpoint
from robustbench_rl.building.search import Bout, Trial
from robustbench_rl.building.search_record import SearchRecord
from robustbench_rl.jobs.graph import Graph, Node
from robustbench_rl.jobs.job import Done
from robustbench_rl.jobs.training import MakingJob, TrainingJob
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining

Contents = dict[str, bytes]


async def spread(
    graph: Graph, training: AttackTraining, device: str, reporter: Reporter, priority: int
) -> Done[Contents]:
    """Its progress is kept where one process would keep it."""
    reporter.note(training.announcement)
    record, bouts = _record(training, reporter.warn), dict[Bout, Node[Done[Trial]]]()

    async def play(bout: Bout) -> Done[Trial]:
        done = await BoutJob(device=device, quiet=True, training=training, bout=bout, start=record.weights(bout))
        if done.value and (news := record.add(bout, done.value)):
            reporter.note(news)
        return done

    failure = None
    while not failure and (wanted := record.wanted()):
        for needless in bouts.keys() - wanted:
            graph.cancel(bouts.pop(needless))
        for place, bout in enumerate(wanted):
            if bout not in bouts:
                bouts[bout] = graph.start(partial(play, bout), (priority, not bout.source, place))
        if not (done := await bouts[wanted[0]]).value:
            failure = Done[Contents](status=done.status, reason=done.reason, refused=done.refused)
    for node in bouts.values():
        graph.cancel(node)
    saved = failure or await ChoiceJob(device=device, quiet=True, training=training, trials=record.trials)
    if saved.value:
        reporter.note(record.search().summary)
        for path in (progress := _progress(training), progress.with_suffix(".json")):
            path.unlink(missing_ok=True)
    return saved


@dataclass(frozen=True, kw_only=True, eq=False)
class BoutJob(MakingJob[Trial]):
    training: AttackTraining
    bout: Bout
    start: bytes

    def _perform(self) -> Trial:
        return self._assets().play(self.training, self.bout, self.start)


@dataclass(frozen=True, kw_only=True, eq=False)
class ChoiceJob(TrainingJob):
    training: AttackTraining
    trials: Mapping[str, Trial]

    def _perform(self) -> Contents:
        _record(self.training, Reporter().warn).update(self.trials)
        return super()._perform()


def _progress(training: AttackTraining) -> Path:
    return files.home() / "unfinished" / checkpoint_name(training)


def _record(training: AttackTraining, warn: Callable[[str], None]) -> SearchRecord:
    claim_checkpoint(training, _progress(training), warn)
    return SearchRecord(training, _progress(training))
