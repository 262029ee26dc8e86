"""The bouts that a search has played so far. They are kept in a file, so that a killed search carries on."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from robustbench_rl.building.search import Bout, Lacking, Search, Trial
from robustbench_rl.errors import Unsupported
from robustbench_rl.files import Record
from robustbench_rl.progress import roughly
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.store.limits import lowest_return


class _Trials(Record):
    format: int = 2
    trials: dict[str, Trial]
    """By their bouts' keys."""


class SearchRecord:
    def __init__(self, training: AttackTraining, path: Path) -> None:
        assert training.ensemble
        self._training, self._ensemble, self._path = training, training.ensemble, path
        self.trials = _Trials.read(path).trials if path.exists() else {}

    def search(self) -> Search:
        """The finished search. This raises `Lacking` while there are bouts to play."""
        training = self._training
        trained = {spec for spec, member in training.members.items() if member.attack.plugin.trainer}
        search = Search(self._ensemble, trained, training.threat.size, lowest_return(training.task.built), self.trials)
        try:
            search.run()
        except Unsupported as error:
            raise Unsupported(f"no member of {training.attack.plugin.name} suits it: {error}") from None
        return search

    def wanted(self) -> list[Bout]:
        """The bouts to play, in order. The first counts, and the others probably do."""
        try:
            self.search()
        except Lacking as lacking:
            return lacking.bouts
        except Unsupported:
            pass
        return []

    def weights(self, bout: Bout) -> bytes:
        """Those that it starts from."""
        return self.trials[bout.source.key].weights if bout.source else b""

    def add(self, bout: Bout, trial: Trial) -> str | None:
        """Return the news, if there is any."""
        self.update({bout.key: trial})
        if not bout.spec:
            if not (seconds := self._ensemble.steps * trial.seconds / trial.steps):
                return None
            return f"  Unattacked, they would take {roughly(seconds)} on one core. Attacks can take several times that."
        if bout.spec in self._ensemble.scouts and not bout.source:
            return f"  {bout.spec}: {trial.reason or 'trained'}"
        if bout.origin != bout or (trial.reason and bout.eps != next(iter(self._ensemble.budgets), bout.eps)):
            return None  # a member that does not suit is named once, at the first budget
        outcome = trial.reason or f"validation return {fmean(trial.returns):.5g}"
        return f"  At {bout.eps:g}, {bout.spec}{', trained on' * bout.trains_on}: {outcome}"

    def update(self, trials: Mapping[str, Trial]) -> None:
        self.trials.update(trials)
        _Trials(trials=self.trials).write(self._path)
