"""The first screen: one chart, and which defense to try. Both are worked out from the rankings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from robustbench_rl.board import ranking_tables, tables
from robustbench_rl.board.boards import Board
from robustbench_rl.board.curves import Figure
from robustbench_rl.board.entries import SEEDS_FOR_A_CLAIM, Score
from robustbench_rl.board.ranking import Ranking, ranking
from robustbench_rl.board.tracks import Placing
from robustbench_rl.store.commands import command

TITLE = "How much return does an agent keep when its observations are corrupted?"
CASES = {
    True: ("With a simulator", "You can train the agent in its environment."),
    False: ("With data alone", "You have only recorded episodes to learn from."),
    None: ("For a proof", "You need a bound that holds under every attack."),
}
"""By whether an entry had the simulator, where that matters."""
MAX_TIES = 2


class Advice(NamedTuple):
    case: str
    situation: str
    ranking: Ranking | None = None
    placing: Placing | None = None
    """None where no entry fits the case."""
    evidence: str = "No such entry ranks above the blind baseline here yet."

    @property
    def choice(self) -> str:
        if not self.placing:
            return ""
        return f"try {self.placing.entry.methods['defense'][1]}" if self.placing.entry.defended else "no defense leads"

    @property
    def command(self) -> str:
        if not (self.ranking and self.placing):
            return ""
        (agent, defense), track = self.placing.entry.specs[0], self.ranking.track
        verb = "certify" if track.proved else "run"
        return command(verb, task=self.placing.entry.task, agent=agent, defense=defense, track=track.name)


def featured(boards: Sequence[Board], track: str) -> Ranking | None:
    """The board that says the most: it has entries of both kinds, and the most methods that beat the baseline."""

    def appeal(found: Ranking) -> tuple[bool, int, int]:
        entries = [each.entry for each in found.contenders]
        return found.board.protocol == "strict", len({each.had_simulator for each in entries}), len(entries)

    return max((found for board in boards if (found := ranking(board, track)).contenders), key=appeal, default=None)


def compared(found: Ranking) -> list[Placing]:
    """The best entry of each kind, the defense that most entries have, and the leaders' agents undefended."""
    leaders = [*{each.entry.had_simulator: each for each in reversed(found.contenders)}.values()]
    defenses = Counter(each.entry.methods["defense"] for each in found.ranked if each.entry.defended)
    agents = {each.entry.agent for each in leaders}
    for common, _ in defenses.most_common(1):
        having = (each for each in found.ranked if each.entry.methods["defense"] == common)
        leaders.append(min(having, key=lambda each: each.entry.agent not in agents))
    chosen = {*leaders, *(_undefended(found, each) for each in leaders)}
    return [each for each in found.ranked if each in chosen]


def figure(found: Ranking) -> Figure | None:
    if not (made := ranking_tables.figure(found, shown := compared(found))):
        return None
    kinds = {True: "simulator", False: "data alone", None: ""}
    details = (kinds[each.entry.had_simulator] for each in shown)
    return replace(made, series=[replace(each, detail=kind) for each, kind in zip(made.series, details, strict=True)])


def caption(found: Ranking) -> str:
    return (
        f"On {found.board.task}, under the worst attack found within each budget, which is how far it may move "
        "the observations. These are the best entry of each kind, the most tested defense, and no defense. "
        f"{ranking_tables.unit(found)} Whiskers are 95% intervals."
    )


def advice(boards: Sequence[Board]) -> Iterator[Advice]:
    attacked, proved = featured(boards, "adversary"), featured(boards, "certified")
    for kind, case in CASES.items():
        found = proved if kind is None else attacked
        rivals = [each for each in found.contenders if kind in (None, each.entry.had_simulator)] if found else []
        if found and rivals:
            evidence = (_proof if kind is None else _attack)(found, rivals[0])
            others = _elsewhere(boards, found, rivals[0])
            yield Advice(*case, found, rivals[0], " ".join([evidence, *_caveats(found, rivals[0], rivals), *others]))
        else:
            yield Advice(*case)


def _undefended(found: Ranking, placing: Placing) -> Placing | None:
    """The same agent, from the same data."""
    own = placing.entry
    bare = (each for each in found.ranked if not each.entry.defended and each.entry.agent == own.agent)
    return next((each for each in bare if each.entry.datasets.keys() <= own.datasets.keys()), None)


def _value(found: Ranking, rung: Score) -> str:
    assert rung.estimate
    return tables.number(rung.estimate, tables.digits(found.board), proved=found.track.proved).text


def _attack(found: Ranking, placing: Placing) -> str:
    """At the largest budget of the ladder that it withstands, or else at the first."""
    broke = placing.breaking.budget if placing.breaking else None
    at = max((i for i, rung in enumerate(placing.curve) if not broke or (rung.x or 0) < broke), default=0)
    rung, bare = placing.curve[at], _undefended(found, placing)
    text = f"On {found.board.task}, it scores {_value(found, rung)} when the {found.x_label} is {rung.x:.3g}"
    text += f", against {_value(found, bare.curve[at])} undefended." if bare and bare is not placing else "."
    return f"{text} {placing.breaking.sentence}" if placing.breaking else text


def _proof(found: Ranking, placing: Placing) -> str:
    first, last = placing.curve[0], placing.curve[-1]
    return (
        f"On {found.board.task}, its {found.unit.lower()} is {_value(found, first)} when the {found.x_label} is "
        f"{first.x:.3g}, and {_value(found, last)} at {last.x:.3g}. One such budget must last a whole episode."
    )


def _elsewhere(boards: Sequence[Board], found: Ranking, placing: Placing) -> Iterator[str]:
    """The same method's worst task, if that is another, since one task may flatter it."""
    own = placing.entry
    alike = (
        (each.breaking, board.task)
        for board in boards
        if board.protocol == found.board.protocol
        for each in ranking(board, found.track.name).ranked
        if (each.entry.methods, each.entry.had_simulator) == (own.methods, own.had_simulator)
    )
    broken = [(point.budget, task) for point, task in alike if point and point.budget and point.unit == found.x_label]
    if broken and (earliest := min(broken))[1] != found.board.task:
        yield f"On {earliest[1]}, it has broken by {earliest[0]:.3g}."


def _caveats(found: Ranking, placing: Placing, rivals: Sequence[Placing]) -> Iterator[str]:
    if tied := [each.entry.title for each in rivals if placing.ties_with(each)]:
        more = f" and {len(tied) - MAX_TIES} more" * (len(tied) > MAX_TIES)
        yield f"It ties with {'; '.join(tied[:MAX_TIES])}{more}."
    if placing in found.searched_earlier:
        yield "It has met only an earlier search."
    if placing.seeds < SEEDS_FOR_A_CLAIM:
        yield f"That is from {placing.seeds} training seed{'s' * (placing.seeds > 1)}, too few to judge a method."
