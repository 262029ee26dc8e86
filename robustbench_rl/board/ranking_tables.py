"""A ranking as a table and as a figure, and the scores that it leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from robustbench_rl.board import breaking, tables
from robustbench_rl.board.curves import Figure, Point, Series, sample_size
from robustbench_rl.board.entries import Score
from robustbench_rl.board.flags import flag_notes, flagged
from robustbench_rl.board.ranking import Ranking
from robustbench_rl.board.tables import NAMES, Item, Table
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.tracks import Placing
from robustbench_rl.board.units import interval_notes
from robustbench_rl.store.rounding import rounded_down

TRACK_SCORE = "track score"
OTHER_COLUMNS = 7
SERIES = 8  # in a chart, so that each has a colour of its own
VARIANTS = "Each published method is shown once, at the settings nearest its defaults. Its variants are left out."
BOLD = "Bold marks the best score and those within noise of it, which means that their intervals overlap."


def table(ranking: Ranking, shown: Sequence[Placing] | None = None) -> Table:
    """`shown` picks rows. Ranks are always those of the whole ranking."""
    board, shown, proved = ranking.board, ranking.usual if shown is None else shown, ranking.track.proved
    columns = [rounded(rung.name) if rung.x is None else f"{rung.x:.3g}" for rung in ranking.rungs]
    others = [f"{other.track.name.capitalize()} track" for other in ranking.beside]
    header = ["Rank", *NAMES, "Score", "Within noise of", "Breaking point", *others, "Clean", *columns]
    header += ["Seeds", "Flags", "Rank rules"]
    made, places = Table(f"{board.title}: {ranking.track.name} track", _caption(ranking), header), tables.digits(board)
    for each in shown:
        row = [_rank(made, each), *tables.names(each.entry), score(ranking, each, places)]
        row += [Item(tables.peers(each.peers), "number"), breaking_point(each)]
        row += [score(other, other.by_entry.get(each.entry), places) for other in ranking.beside]
        row += [tables.number(each.clean, places) if each.clean else Item("–", "gap")]
        curve = [replace(made.score(rung, places, proved=proved), interval="") for rung in each.curve]
        row += curve or [Item("", "number")] * len(columns)
        row += [tables.seeds(each.entry, each.seeds), Item(", ".join(each.doubts)), Item(", ".join(each.rules))]
        made.rows.append(row)
        made.records += _records(ranking, each)
    made.notes += [breaking.meaning(board.example)] * any(each.breaking for each in shown)
    made.notes += [note for each in shown for note in credits(each)]
    made.notes += flag_notes(made.doubts | {flag for each in shown for flag in each.flags})
    made.notes += [f"{p.entry.title} has {f}{p.where(f)}." for p in shown for f in p.doubts if p.where(f)]
    made.notes += tables.seed_notes({each.entry: each.seeds for each in shown})
    made.notes += [VARIANTS] * (board.has_variants and not board.shows_variants)
    if earlier := tables.peers([(p.rank, p.rank) for p in ranking.searched_earlier if p.rank], whole=True):
        made.notes.append(f"The ranks {earlier} have met only an earlier search, so the present one may lower them.")
    made.notes += interval_notes([board.example])
    return made.trimmed()


def unit(ranking: Ranking) -> str:
    scale = ", on which a random policy scores 0 and an expert 100" if ranking.board.references else ""
    return f"The unit is the {ranking.unit.lower()}{scale}."


def budgets(ranking: Ranking) -> str:
    """What a score is over, as a sentence. It is empty where nothing has been run."""
    if not (rungs := ranking.rungs):
        return ""
    if not ranking.x_label:
        return f"Its attacks are {', '.join(rounded(rung.name) for rung in rungs)}."
    return f"The {ranking.x_label} goes from {rungs[0].x or 0:.3g} to {rungs[-1].x or 0:.3g}."


def baseline(ranking: Ranking) -> tuple[str, float] | None:
    """For a figure."""
    found = ranking.baseline
    return (f"Blind baseline: {found.entry.title}", found.score.mean) if found and found.score else None


def score(ranking: Ranking, placing: Placing | None, places: int) -> Item:
    if not (placing and placing.score):
        return Item("–", "gap")
    proved = ranking.track.proved and not placing.entry.blind
    return tables.number(placing.score, places, best=placing.best, proved=proved, doubts=placing.doubts)


def breaking_point(placing: Placing) -> Item:
    found = placing.breaking
    return Item(found.text, "number", found.interval) if found else Item("", "number")


def credits(placing: Placing) -> Iterator[str]:
    """Where an attack from outside the ladder did more harm than the ladder's own."""
    own = {rung.name for rung in placing.curve}
    for rung in placing.curve:
        if rung.credited and any(each.threat.size and each.attack not in own for each in rung.results):
            yield f"{placing.entry.title} is lowered at {rung.x:.3g} by {rung.credited}."


def other_attacks(ranking: Ranking, shown: Sequence[Placing] | None = None) -> Iterator[Table]:
    """The scores that the ranking's table lacks. Where it has no scores at all, these are all of them."""
    board, places, left = ranking.board, tables.digits(ranking.board), {}
    for each in ranking.usual if shown is None else shown:
        given = {board.clean, *(rung.name for rung in each.curve if rung.estimate)} if ranking.has_scores else set()
        left[each.entry] = each.entry.columns - given
    climbers = [entry for entry in left if not entry.columns.isdisjoint(board.lists.ladder)]
    ragged = {name for name in board.off_ladder if not all(entry.cell(name).estimate for entry in climbers)}
    extra = sorted(set().union(*left.values()) - ragged, key=board.column_order)
    for first in range(0, len(extra), OTHER_COLUMNS):
        columns = extra[first : first + OTHER_COLUMNS]
        header = [*NAMES, *(tables.heading(board, name) for name in columns), "Seeds"]
        title = f"{board.title}: scores under {'other attacks' if ranking.has_scores else 'each attack'}"
        made = Table(title, f"{board.unit} [95% interval].", header)
        entries = {entry: entry.training_seeds for entry, names in left.items() if not names.isdisjoint(columns)}
        for entry, count in entries.items():
            cells = [flagged(board, entry, name) for name in columns]
            scores = [made.score(cell, places) for cell in cells]
            made.rows.append([*tables.names(entry), *scores, tables.seeds(entry, count)])
            made.records += [tables.about(board, entry) | tables.record(c) for c in cells if c.name in left[entry]]
        made.notes += [*flag_notes(made.doubts), *tables.seed_notes(entries), *interval_notes([board.example])]
        yield made.trimmed()


def figure(ranking: Ranking, shown: Sequence[Placing] | None = None) -> Figure | None:
    """Each entry's curve from its clean score on, where the track has an axis and the entry has all of it."""
    series, board, proved = [], ranking.board, ranking.track.proved
    for each in ranking.usual if shown is None else shown:
        if each.score and (points := [replace(p, text=rounded_down(p.y)) if proved else p for p in each.points]):
            start = [Point.of(Score("clean", each.clean))] if each.clean and not proved else []
            sample = sample_size([result for rung in each.curve for result in rung.results], each.seeds)
            series.append(Series(each.entry.title, start + points, (), sample, tuple(each.flags)))
    title, notes = f"The {ranking.track.name} track", [] if proved else interval_notes([board.example])
    made = Figure(title, board.title, ranking.x_label, ranking.unit, series, notes=notes, bounds=proved)
    rungs = [*[0.0] * (not proved), *(rung.x or 0 for rung in ranking.rungs)]
    return replace(made, rungs=rungs, baseline=baseline(ranking)) if series else None


def _caption(ranking: Ranking) -> str:
    board, track = ranking.board, ranking.track
    text = f"{track.question} {track.method} {ranking.unit} [95% interval]; {board.simulator}."
    if references := board.references:
        text += f" 0 and 100 are returns of {references.low:.0f} and {references.high:.0f}: {references.source}."
    text += f" Numbers in the header are the {ranking.x_label}." if ranking.x_label else ""
    units = (
        f" The {each.track.name} track gives the {each.unit.lower()}." for each in ranking.beside if each.track.proved
    )
    return f"{text}{''.join(units)} {BOLD}"


def _rank(made: Table, placing: Placing) -> Item:
    if placing.rank or placing.entry.blind:
        return Item(str(placing.rank or "baseline"), "number")
    return made.gap(f"no rank: {placing.reason}")


def _records(ranking: Ranking, placing: Placing) -> Iterator[dict[str, Any]]:
    """The row `track score` is the one that ranks. A track beside it has a row such as `noise score`."""
    board = ranking.board
    row = tables.about(board, placing.entry) | {"training_seeds": placing.seeds, "track": ranking.track.name}
    row |= {"unit": ranking.unit, "rank": placing.rank, "within_noise_of": tables.peers(placing.peers, whole=True)}
    total = Score(TRACK_SCORE, placing.score, doubts=placing.flags, reason=placing.reason)
    yield row | tables.record(total) | {"best": placing.best}
    if found := placing.breaking:
        never = f"{found.text}: it broke at no budget that was tried" if found.budget is None else None
        values = {"value": found.budget, "low": found.held, "high": found.budget, "unit": found.unit}
        yield row | tables.record(Score(breaking.BREAKING_POINT, doubts=placing.doubts, reason=never)) | values
    for other in ranking.beside:
        if (each := other.by_entry.get(placing.entry)) and each.score:
            yield next(_records(other, each)) | {"attack": f"{other.track.name} score"}
    clean = Score(board.clean, placing.clean)
    for rung in [clean] * bool(placing.clean) + placing.curve:
        more = {"size": rung.x, "credited": rung.credited} | ({"unit": board.unit} if rung is clean else {})
        yield row | tables.record(rung) | more
