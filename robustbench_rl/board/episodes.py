"""How an entry fails: the attack that breaks it, and one episode under that attack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev

from robustbench_rl.board import tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure, Point, Series
from robustbench_rl.board.entries import Entry, Score
from robustbench_rl.board.flags import flagged
from robustbench_rl.board.ranking import ranking
from robustbench_rl.board.titles import described, rounded
from robustbench_rl.board.units import ended_early
from robustbench_rl.registry.specs import names
from robustbench_rl.store.rounding import returned
from robustbench_rl.store.schema import Result, Trace


def breaking_attack(board: Board, entry: Entry) -> str | None:
    """The most harmful of those at its breaking point or, if it has none, of all."""
    attacks = sorted(entry.columns - {board.clean})
    means = {name: mean for name in attacks if (mean := flagged(board, entry, name).mean) is not None}
    if (placing := ranking(board, "adversary").by_entry.get(entry)) and (point := placing.breaking):
        threats = {name: board.columns[name].threat for name in means}
        alike = (name for name, each in threats.items() if each.bounded and each.perturbation.label == point.unit)
        means = {name: means[name] for name in alike if threats[name].size == (point.budget or point.held)} or means
    return min(means, key=means.__getitem__, default=None)


def explanation(board: Board, entry: Entry, cell: Score) -> Iterator[str]:
    """Sentences on what the attack does, and what that does to the entry."""
    assert cell.estimate
    winners = {(each.provenance.attacker and each.provenance.attacker.winner): each for each in cell.results}
    played = {name: result for winner, result in winners.items() for name in names(winner or result.attack)}
    for name, result in played.items() if cell.name != board.clean else ():
        about = ": ".join(filter(None, [name, described("attack", name, result).summary]))
        yield f"The {'winning ' * any(winners)}attack is {about}."
    yield from [cell.results[0].threat.perturbation.rule] * (cell.name != board.clean)
    places, clean = tables.digits(board), flagged(board, entry.under([cell.name]), board.clean)
    start = f", from {clean.mean:z.{places}f} with no attack" if clean.estimate and cell.name != board.clean else ""
    yield f"Under {rounded(cell.name)}, the {board.unit.lower()} is {tables.number(cell.estimate, places)}{start}."
    if share := ended_early(cell.results):
        length = fmean(steps for result in cell.results for steps in result.lengths or ())
        yield f"{share:.0%} of episodes end before their time, and the mean length is {length:,.0f} steps."


def same_weights(board: Board, results: Sequence[Result]) -> list[Result]:
    """Every scored run of these results' victims on the board, however long it is and whoever made it."""
    victims, names = {each.victim_identity for each in results}, {each.agent for each in results}
    runs = (run for _, run in board.whole.results if run.agent in names and run.kind == "run" and run.returns)
    return [run for run in runs if run.victim_identity in victims]


@dataclass(frozen=True)
class TracedEpisode:
    """The first of a run, and the same start with no attack if that was traced too."""

    result: Result
    trace: Trace
    clean: Result | None

    @classmethod
    def among(cls, runs: Sequence[Result], attack: str) -> "TracedEpisode | None":
        """Of those that were traced, the one with the lowest return."""
        traced = [run for run in runs if run.trace]
        found = min((run for run in traced if run.attack == attack), key=_first_return, default=None)
        if not (found and found.trace):
            return None
        alike = (run for run in traced if (run.victim_identity, run.seed) == (found.victim_identity, found.seed))
        return cls(found, found.trace, next((run for run in alike if run.threat.harmless and run is not found), None))

    @property
    def unattacked(self) -> list[list[float]]:
        return self.clean.trace.true if self.clean and self.clean.trace else []

    @property
    def sensors(self) -> list[str]:
        size, given = len(self.trace.true[0]), self.trace.sensors
        return given if len({*given}) == len(given) == size else [f"dimension {i}" for i in range(size)]

    @property
    def outcome(self) -> str:
        def told(run: Result) -> str:
            return returned(_first_return(run)) + (f" in {run.lengths[0]:,} steps" if run.lengths else "")

        clean = f" With no attack, the same start returns {told(self.clean)}." if self.clean else ""
        return f"The first episode returns {told(self.result)}.{clean}"

    def errors(self, sensor: int) -> list[float]:
        return [seen[sensor] - true[sensor] for true, seen in zip(self.trace.true, self.trace.delivered, strict=True)]

    def telling_sensor(self) -> int:
        """The one that ends farthest from its unattacked range or, with no such episode, that is changed the most."""

        def departure(sensor: int) -> float:
            usual = [step[sensor] for step in self.unattacked or self.trace.true]
            away = (
                self.trace.true[-1][sensor] - fmean(usual) if self.unattacked else fmean(map(abs, self.errors(sensor)))
            )
            return abs(away) / (pstdev(usual) or 1)

        return max(range(len(self.sensors)), key=departure)

    def figure(self, sensor: int, steps: range) -> Figure:
        trace = self.trace
        parts = {"True, under attack": trace.true, "Delivered": trace.delivered, "With no attack": self.unattacked}
        parts |= {} if trace.estimate == trace.delivered else {"What the policy saw": trace.estimate}
        points = {name: [Point(i, rows[i][sensor]) for i in steps if i < len(rows)] for name, rows in parts.items()}
        series = [Series(name, each) for name, each in points.items() if each]
        return Figure(
            self.result.label, "The first episode", "Step", self.sensors[sensor], series, False, from_zero=False
        )


def _first_return(run: Result) -> float:
    assert run.returns
    return run.returns[0]
