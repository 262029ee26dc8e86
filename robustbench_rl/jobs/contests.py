"""Spreading the members of ensembles over workers.

Each bout is a job. A worker that would be idle plays a member before it is known whether an earlier one reaches the
floor, and the standings disregard it if one does. A last job makes the ensemble's weights, exactly as one process does,
but finds every bout played.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from robustbench_rl import files
from robustbench_rl.building.leftovers import checkpoint_name, claim_checkpoint
from robustbench_rl.building.standings import Bout, Standings, Trial
from robustbench_rl.errors import DamagedFileError
from robustbench_rl.jobs.jobs import Executor, JobResult
from robustbench_rl.jobs.training_job import TrainingJob
from robustbench_rl.jobs.travel import arrived
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.trainings import Trainable
from robustbench_rl.store import weights as store
from robustbench_rl.store.weights import Weights

Warn = Callable[[str], None]


def spread(
    jobs: Sequence[TrainingJob], executor: Executor, reporter: Reporter
) -> Generator[tuple[Trainable, JobResult]]:
    """Each training's outcome, as it finishes."""
    plain = [job for job in jobs if not has_members(job.training)]
    contests = {job.training.key: _Spreading(job, reporter) for job in jobs if has_members(job.training)}
    running = Counter[str]()

    def waiting() -> Iterator[TrainingJob | None]:
        yield from plain
        while True:  # the contest that has fewest workers goes first, because its next bout is the surest to count
            offers = (contests[key].next_job() for key in sorted(contests, key=running.__getitem__))
            if job := next(filter(None, offers), None):
                running[job.training.key] += 1
            yield job

    left = len(jobs)
    with closing(executor(waiting())) as finished:  # closing it stops the bouts that no longer count
        for job, outcome in finished:
            running[key := job.training.key] -= 1
            if isinstance(job, ContestJob) and job.bout:
                if key in contests:
                    contests[key].record(job.bout, outcome)
                continue
            if (contest := contests.pop(key, None)) and outcome.status == "ok":
                contest.finish()
            yield job.training, outcome
            if not (left := left - 1):
                return


def has_members(training: Trainable) -> bool:
    return isinstance(training, AttackTraining) and training.ensemble is not None


class _Spreading:
    """One contest, as the runner sees it. Its progress is kept where one process would keep it."""

    def __init__(self, whole: TrainingJob, reporter: Reporter) -> None:
        assert isinstance(whole.training, AttackTraining)
        self._training, self._reporter = whole.training, reporter
        self._job = partial(ContestJob, **vars(whole))
        self._standings = _standings(self._training, reporter.warn)
        self._started, self._failed, self._closed = set[Bout](), set[Bout](), False

    def next_job(self) -> "ContestJob | None":
        if self._closed:
            return None
        wanted = self._standings.wanted()
        # No bout after a failed one can count. The last job meets the failure again, and reports it.
        wanted = wanted[: next((place for place, bout in enumerate(wanted) if bout in self._failed), None)]
        if not wanted:
            self._closed = True
            return self._job(lent=self._lent(), trials=self._standings.trials, quiet=True)
        for place, bout in enumerate(wanted):
            if bout not in self._started and not self._learns_from(bout, wanted[:place]):
                self._started.add(bout)
                return self._job(lent=self._lent(), bout=bout)
        return None

    def record(self, bout: Bout, outcome: JobResult) -> None:
        if outcome.trial is None:
            self._failed.add(bout)
        elif not self._closed:
            if outcome.files and (candidate := self._standings.candidate(bout.name)):
                _keep(candidate.training, outcome.files, self._reporter.warn)
            if news := self._standings.record(bout, outcome.trial):
                self._reporter.note(news)

    def finish(self) -> None:
        if not self._standings.wanted():
            self._reporter.note(f"  The strongest is {self._standings.winner().name}.")
        for path in (progress := _progress(self._training), progress.with_suffix(".json")):
            path.unlink(missing_ok=True)

    def _learns_from(self, bout: Bout, earlier: list[Bout]) -> bool:
        """Whether it starts from the weights of a member that is still to be played, and so had better wait."""
        pupil, *others = (self._standings.candidate(each.name) for each in (bout, *earlier))
        if pupil is None or pupil.carried or bout.stage:
            return False
        teachers = pupil.training.teachers.plugins
        return any(each and not each.carried and each.training.attack.plugin in teachers for each in others)

    def _lent(self) -> dict[str, Weights]:
        found = {}
        for member in self._training.members:
            with suppress(DamagedFileError):  # the job that needs those weights names the damage
                if member.attack.plugin.trainer and (weights := member.find()):
                    found[member.key] = weights
        return found


@dataclass(frozen=True, kw_only=True)
class ContestJob(TrainingJob):
    """One bout or, with none, the ensemble's weights."""

    training: AttackTraining
    lent: Mapping[str, Weights]
    """The members' weights that exist, by key. A cluster's worker has a cache of its own."""
    bout: Bout | None = None
    trials: Mapping[str, Trial] = field(default_factory=dict)

    @property
    def supplies(self) -> list[Path]:
        return [*super().supplies, *(each.folder for each in self.lent.values())]

    def _perform(self) -> JobResult:
        training, assets = self.training, self._assets()
        for member in training.members:
            if member.key in self.lent:
                _keep(member, arrived(self.lent[member.key]).contents(), assets.reporter.warn)
        if self.bout is None:
            _standings(training, assets.reporter.warn).update(self.trials)
            return super()._perform()
        trial, weights = assets.play(training, self.bout)
        return JobResult(trial=trial, files=weights.contents() if weights else {})


def _progress(training: AttackTraining) -> Path:
    return files.home() / "unfinished" / checkpoint_name(training)


def _standings(training: AttackTraining, warn: Warn) -> Standings:
    claim_checkpoint(training, _progress(training), warn)
    return Standings(training, _progress(training))


def _keep(member: AttackTraining, contents: Mapping[str, bytes], warn: Warn) -> None:
    """Put a member's weights in this machine's cache, unless it has them."""
    if not member.find():
        with suppress(OSError):  # another worker got there first
            Weights.receive(store.cache() / member.place, contents)
