"""Where the victims that were just scored stand among the published entries."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from robustbench_rl.board import sources
from robustbench_rl.board.boards import Board
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.flags import NOT_LEARNED, SHORT_RUN
from robustbench_rl.board.ranking import Ranking, ranking
from robustbench_rl.board.tracks import Placing
from robustbench_rl.store.identity import VictimIdentity
from robustbench_rl.store.schema import Result


class Place(NamedTuple):
    ranking: Ranking
    placing: Placing

    def rivals(self) -> tuple[list[Placing], list[Placing]]:
        """The published entries ahead of it, and the rest. One with the same weights is no rival."""
        assert self.placing.score
        own, mean = _victims(self.placing), self.placing.score.mean
        rivals = [each for each in self.ranking.ranked if not each.entry.outside and _victims(each) != own]
        ahead = [each for each in rivals if each.score and each.score.mean > mean]
        return ahead, rivals[len(ahead) :]

    def __str__(self) -> str:
        placing, entry = self.placing, self.placing.entry
        if not placing.score or entry.blind or NOT_LEARNED in placing.rules:
            return f"It has no rank: {placing.reason}."
        ahead, behind = self.rivals()
        if not (rivals := ahead + behind):
            return "No other published entry ranks on this board."
        nearest = ahead[-1] if ahead else behind[0]
        # One that is barred from a rank by a short run has no peers.
        tied = nearest.score and nearest.score.within_noise_of(placing.score)
        tied = placing.ties_with(nearest) if self.ranking.track.proved else tied
        relation = "within noise of" if tied else "behind" if ahead else "ahead of"
        text = f"Among the published entries it takes place {len(ahead) + 1} of {len(rivals) + 1}"
        text += f", {relation} {nearest.entry.title}."
        alike = [each for each in rivals if each.entry.datasets == entry.datasets]
        if entry.datasets and 0 < len(alike) < len(rivals):
            text += f" On its dataset it is {sum(each in ahead for each in alike) + 1} of {len(alike) + 1}."
        return text + " That is from too few episodes to count." * (SHORT_RUN in placing.rules)


class Places:
    """For results that were just stored in a folder, where others may complete or lower their entries."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = folder, warn
        self._boards: dict[str, list[Board]] = {}

    def of(self, results: Sequence[Result], track: str) -> Place | None:
        """The results are of one victim on one task."""
        made = {_mark(result) for result in [each for each in results if each.returns] or results}

        def holds(entry: Entry) -> bool:
            return any(_mark(result) in made for result in entry.results)

        for board in (each for each in self._read(results[0].environment) if each.protocol == results[0].protocol):
            found = ranking(board, track)
            if placing := next((each for each in found.placings if holds(each.entry)), None):
                return Place(found, placing)
        return None

    def _read(self, environment: str) -> list[Board]:
        if environment not in self._boards:
            shelf = sources.read([self._folder], sources.published(), [environment])
            for problem in shelf.problems:
                self._warn(problem)
            self._boards[environment] = [board for board in shelf.boards if board.task == environment]
        return self._boards[environment]


def _mark(result: Result) -> tuple[str, str, str, str]:
    return result.agent, result.defense, result.attack, result.provenance.created


def _victims(placing: Placing) -> set[VictimIdentity]:
    return {result.victim_identity for rung in placing.curve for result in rung.results}
