"""A track's ranking as a table and as a figure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from robustbench_rl.board import tables
from robustbench_rl.board.curves import Figure, Point, Series, sample_size
from robustbench_rl.board.ranking import clean_column
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.board.tracks.placing import Placing, Ranking, Rung
from robustbench_rl.estimates import Estimate
from robustbench_rl.store.rounding import rounded_down

TRACK_SCORE = "track score"


def usual(ranking: Ranking) -> list[Placing]:
    """Of the agents that ignore their observations, only the best and any that are in doubt."""
    best = ranking.baseline
    return [each for each in ranking.placings if not each.entry.blind or each is best or each.flags]


def table(ranking: Ranking, shown: Sequence[Placing] | None = None) -> Table:
    """`shown` picks rows. Ranks are always those of the whole board."""
    board, shown = ranking.board, usual(ranking) if shown is None else shown
    rungs = max((each.curve for each in ranking.placings), key=len, default=[])
    columns = [rung.name if rung.x is None else f"{rung.x:.3g}" for rung in rungs]
    header = ["Rank", "Agent", "Defense", "Score", "Clean", *columns, "Seeds", "Flags"]
    made = Table(f"{board.title}: {ranking.track.name} track", _caption(ranking), header)
    places, proved = tables.digits(board), ranking.track.name == "certified"

    def item(estimate: Estimate, *, bound: bool, doubts: Sequence[str] = ()) -> Item:
        number = tables.number(estimate, places, doubts=doubts)
        return replace(number, text=rounded_down(estimate.mean, places)) if bound else number

    for each in shown:
        score = item(each.score, bound=proved and not each.entry.blind) if each.score else Item("–", "gap")
        curve = [
            replace(item(r.estimate, bound=proved, doubts=r.flags), margin="", interval="")
            if r.estimate
            else made.gap(r.reason or "")
            for r in each.curve
        ]
        made.rows.append(
            [
                Item(str(each.rank), "number") if each.rank else _unranked(made, each),
                *tables.names(each.entry),
                replace(score, style="strong") if each.rank else score,
                item(each.clean, bound=False) if each.clean else Item("–", "gap"),
                *(curve or [Item("", "number")] * len(rungs)),
                Item("1*" if each.seeds == 1 else str(each.seeds), "number"),
                Item(", ".join(each.flags)),
            ]
        )
        made.records += _records(ranking, each)
    made.notes += _credits(shown)
    made.notes += tables.flag_notes({flag for each in shown for flag in each.flags})
    if any(each.seeds == 1 for each in shown):
        made.notes.append("* One training seed, which says nothing of other seeds.")
    if any(each.seeds > 1 for each in shown):
        made.notes.append("With several training seeds, intervals are over the seeds.")
    made.notes += [] if proved else tables.pooling_notes([each.entry for each in shown])
    return made


def figure(ranking: Ranking, shown: Sequence[Placing] | None = None) -> Figure | None:
    """Each entry's curve from its clean score on, where the track has an axis."""
    series, proved = [], ranking.track.name == "certified"
    for each in usual(ranking) if shown is None else shown:
        points = [rung.point for rung in each.curve if rung.point]
        points = [replace(point, text=rounded_down(point.y)) for point in points] if proved else points
        if points:
            start = [Point.of(each.clean, 0, "clean")] if each.clean and not proved else []
            sample = sample_size([result for rung in each.curve for result in rung.results], each.seeds)
            group = each.entry.agent + each.entry.note
            series.append(Series(each.entry.label, group, start + points, (), sample, tuple(each.flags)))
    title = f"The {ranking.track.name} track"
    return Figure(title, ranking.board.title, ranking.x_label, ranking.unit, series, bounds=proved) if series else None


def _caption(ranking: Ranking) -> str:
    text = (
        f"{ranking.track.question} {ranking.track.method} {ranking.unit} ± 95% interval; {ranking.board.environment}."
    )
    if references := ranking.board.references:
        text += f" 0 and 100 are returns of {references.low:.0f} and {references.high:.0f}: {references.source}."
    return text + (f" Numbers in the header are the {ranking.x_label}." if ranking.x_label else "")


def _unranked(made: Table, placing: Placing) -> Item:
    return Item("baseline", "number") if placing.entry.blind else made.gap(f"unranked: {placing.reason}")


def _credits(shown: Sequence[Placing]) -> Iterator[str]:
    for each in shown:
        own = {rung.name for rung in each.curve}
        for rung in each.curve:
            if rung.credited and any(r.threat.size and r.attack not in own for r in rung.results):
                yield f"{each.entry.label} is lowered at {rung.x:.3g} by {rung.credited}."


def _records(ranking: Ranking, placing: Placing) -> Iterator[dict[str, Any]]:
    row = tables.about(ranking.board, placing.entry) | {"training_seeds": placing.seeds, "unit": ranking.unit}
    row |= {"rank": placing.rank, "within_noise_of": tables.peers(placing.peers, whole=True)}
    clean = Rung(clean_column(ranking.board) or "none", estimate=placing.clean)
    score = Rung(TRACK_SCORE, None, placing.score, placing.reason, flags=placing.flags)
    for rung in (score, *[clean] * bool(placing.clean), *placing.curve):
        episodes = sum(result.episodes for result in rung.results) if rung.estimate and rung.results else None
        more = {"episodes": episodes, "track": ranking.track.name, "size": rung.x, "credited": rung.credited}
        unit = {"unit": ranking.board.unit} if rung is clean else {}
        yield row | unit | tables.record(rung.name, rung.estimate, rung.reason, rung.flags) | more
