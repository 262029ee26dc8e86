"""The table that `run` prints for one agent: attacks down the side, in sections, and defenses across."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from robustbench_rl.board import breaking, ranking_tables, tables, units
from robustbench_rl.board.curves import episode_range
from robustbench_rl.board.doubts import Doubt
from robustbench_rl.board.flags import flag_notes
from robustbench_rl.board.places import Place
from robustbench_rl.errors import printable
from robustbench_rl.store.rounding import decimals, with_interval
from robustbench_rl.store.schema import Result

MAX_COLUMNS = 3
HEADINGS = {"noise": "Noise", "standard": "The papers' attacks", "adversary": "Adversary", "": "Other attacks"}


def brief(result: Result) -> str:
    """The score (the return, where there are no references) and its interval; or why there is none."""
    if result.mean is None:
        return result.status
    raw = result.score is None
    mean, *interval = (x if raw else result.normalized(x) or 0.0 for x in (result.mean, *(result.ci95 or ())))
    return with_interval(mean, interval, decimals(result.returns or []) if raw else 1) + (" !" if result.flags else "")


@dataclass
class AgentTable:
    results: Sequence[Result]
    agent: str
    names: Mapping[str, str]
    """For each defense's spec."""
    places: Mapping[str, Mapping[str, Place]]
    """For each track to show, by the defense's spec."""

    def show(self, doubts: Sequence[Doubt]) -> Iterator[RenderableType]:
        first, episodes = self.results[0], episode_range(self.results)
        yield Text(f"\n{self.agent} on {first.task}", style="bold")
        references = first.provenance.references
        spread = " of one episode" if episodes == "1" else f" [95% interval] over {episodes} episodes"
        measure = "Normalised score" if references else "Mean return"
        yield Text(f"{measure}{spread}; protocol {first.protocol}, seed {first.seed}")
        defenses = [*dict.fromkeys(result.defense for result in self.results)]
        for start in range(0, len(defenses), MAX_COLUMNS):
            yield self._table(defenses[start : start + MAX_COLUMNS])
        for line in (*self._harms(), *self._standings(), *self._notes(doubts)):
            yield Text(printable(line))
        if references:
            scale = f"0 and 100 are returns of {references.low:.0f} and {references.high:.0f}: {references.source}."
        else:
            scale = "These are raw returns, because the task has no reference scores."
        yield Text(" ".join([scale, *units.interval_notes([first])]), style="dim")

    @cached_property
    def _cells(self) -> dict[tuple[str, str], Result]:
        return {(result.attack, result.defense): result for result in self.results}

    @cached_property
    def _clean(self) -> list[str]:
        return [*dict.fromkeys(result.attack for result in self.results if result.threat.harmless)]

    @cached_property
    def _off_ladder(self) -> list[Result]:
        """Each victim has its own budgets there, so they are given in a sentence."""
        places = self.places.get("adversary", {})
        return [
            r for r in self.results if r.defense in places and r.attack in places[r.defense].ranking.board.off_ladder
        ]

    def _sections(self) -> dict[str, list[str]]:
        """Each attack once, under the first track that has it. A ladder is whole, wherever it stopped."""
        made = self.results[0].provenance
        apart = {*self._clean, *(result.attack for result in self._off_ladder)}
        left = [name for name in dict.fromkeys(result.attack for result in self.results) if name not in apart]
        lists = {"noise": made.tracks.noise, "adversary": [*made.tracks.ladder]} if made.tracks else {}
        lists = {track: attacks for track, attacks in lists.items() if track in self.places}
        if self.places and {*made.standard_attacks} <= {*left, *self._clean}:
            lists["standard"] = [name for name in made.standard_attacks if name not in self._clean]
        sections: dict[str, list[str]] = {}
        for track in HEADINGS:
            taken = {name for attacks in sections.values() for name in attacks}
            sections[track] = [name for name in lists.get(track, () if track else left) if name not in taken]
        return {track: attacks for track, attacks in sections.items() if attacks or track in self.places}

    def _table(self, defenses: Sequence[str]) -> Table:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        table.add_column("attack \\ defense", overflow="fold")
        for defense in defenses:
            table.add_column(Text(self.names[defense]), justify="right", overflow="fold")
        for attack in self._clean:
            table.add_row(Text(f"{attack} (clean)"), *(Text(self._cell(attack, each)) for each in defenses))
        indent = "  " * bool(self.places)
        for track, attacks in self._sections().items():
            if self.places:
                table.add_row()
                table.add_row(Text(HEADINGS[track], style="italic"))
            for attack in attacks:
                table.add_row(Text(indent + attack), *(Text(self._cell(attack, each)) for each in defenses))
            if track in self.places:
                table.add_row(f"{track} track score", *(Text(_score(self.places[track].get(d))) for d in defenses))
                if any(points := [_breaking_point(self.places[track].get(each)) for each in defenses]):
                    table.add_row(breaking.BREAKING_POINT, *map(Text, points))
        return table

    def _cell(self, attack: str, defense: str) -> str:
        result, place = self._cells.get((attack, defense)), self.places.get("adversary", {}).get(defense)
        if not (result and result.returns) and place:
            rung = next((each for each in place.placing.curve if each.name == attack), None)
            if rung and rung.estimate:  # the ladder stopped below it
                return f"at most {rung.estimate.mean:z.{tables.digits(place.ranking.board)}f}"
        return brief(result) if result else ""

    def _harms(self) -> Iterator[str]:
        """A defense's cost with no attack, which no track's score shows."""
        clean = {each.defense: each for each in self.results if each.threat.harmless and each.returns}
        if bare := clean.pop("none", None):
            before, places = units.estimate([bare]), decimals(bare.returns or []) if bare.score is None else 1
            for defense, result in clean.items():
                if (after := units.estimate([result])).mean < before.mean and not after.within_noise_of(before):
                    change = f"from {before.mean:z.{places}f} to {after.mean:z.{places}f}"
                    yield f"! With no attack, {self.names[defense]} lowers the score {change}."

    def _standings(self) -> Iterator[str]:
        for track, places in self.places.items():
            if places:
                yield f"The {track} track. {next(iter(places.values())).ranking.track.method}"
            for defense, place in places.items():
                pooled = f" Its score is over {place.placing.seeds} training seeds." * (place.placing.seeds > 1)
                yield f"  {self.agent} + {self.names[defense]}: {place}{pooled}"
                yield from (f"  {note}" for note in ranking_tables.credits(place.placing))
                own = [r for r in self._off_ladder if r.defense == defense and track == "adversary"]
                if scores := [f"{brief(each)} at {each.threat.size:.3g}" for each in own]:
                    yield f"  Off the ladder, it has {', '.join(scores)}."
            if any(place.placing.breaking for place in places.values()):
                yield breaking.meaning(self.results[0])

    def _notes(self, doubts: Sequence[Doubt]) -> Iterator[str]:
        notes: defaultdict[str, list[str]] = defaultdict(list)
        winners: defaultdict[str, list[str]] = defaultdict(list)
        for result in self.results:
            cell = f"{self.names[result.defense]} under {result.attack}"
            if (attacker := result.provenance.attacker) and attacker.winner:
                if "adversary" in self.places:
                    winners[result.defense].append(f"{attacker.winner.partition(':')[0]} at {result.threat.size:.3g}")
                else:
                    notes[f"strongest member: {attacker.winner}"].append(cell)
            for note in [f"{result.status}: {result.reason}"] if result.reason else [f"! {f}" for f in result.flags]:
                notes[note].append(cell)
        for defense, found in winners.items():
            yield f"The strongest attacks on {self.agent} + {self.names[defense]}: {', '.join(found)}."
        for note, cells in notes.items():
            yield f"{note} ({cells[0] if len(cells) == 1 else f'{len(cells)} cells'})"
        members = {id(result) for result in self.results}
        doubts = [doubt for doubt in doubts if id(doubt.result) in members]
        for doubt in doubts:
            yield f"! {doubt.name} ({self.names[doubt.result.defense]} under {doubt.result.attack}): {doubt.detail}"
        told = {flag for result in self.results for flag in result.flags} | {doubt.name for doubt in doubts}
        raised = {flag for places in self.places.values() for place in places.values() for flag in place.placing.doubts}
        yield from (f"! {note}" for note in flag_notes(raised - told))


def _breaking_point(place: Place | None) -> str:
    return str(ranking_tables.breaking_point(place.placing)) if place else ""


def _score(place: Place | None) -> str:
    if not (place and place.placing.score):
        return "incomplete"
    return str(ranking_tables.score(place.ranking, place.placing, tables.digits(place.ranking.board)))
