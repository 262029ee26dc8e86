"""A ranking as a narrow table, with a bar for each score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from robustbench_rl.board import ranking_tables, tables
from robustbench_rl.board.entries import Entry
from robustbench_rl.board.ranking import Ranking
from robustbench_rl.board.tables import Item
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.tracks import Placing
from robustbench_rl.board.web.markup import chip, notes, number, tag


@dataclass(frozen=True)
class Scale:
    low: float
    high: float

    @classmethod
    def over(cls, values: Sequence[float]) -> "Scale":
        """It always holds zero, where bars start."""
        low, high = min([0, *values]), max([0, *values])
        return cls(low, high if high > low else low + 1)

    def share(self, value: float) -> float:
        return min(1, max(0, (value - self.low) / (self.high - self.low)))

    def bar(
        self, value: float, interval: tuple[float, float] | None, clean: float = 0, line: float | None = None
    ) -> str:
        def between(tag: str, *ends: float) -> str:
            left, right = sorted(100 * self.share(end) for end in ends)
            return f'<{tag} style="left:{left:.1f}%;width:{right - left:.1f}%"></{tag}>'

        parts = [between("em", 0, clean), between("i", 0, value), between("u", *interval) if interval else ""]
        return f'<div class="rb-bar">{"".join(parts)}{"" if line is None else between("s", line, line)}</div>'


def chips(placing: Placing) -> str:
    return "".join(chip(flag, placing.where(flag)) for flag in placing.flags)


def board(found: Ranking, shown: Sequence[Placing], name: Callable[[Entry], str]) -> str:
    """With its notes. `name` gives an entry's HTML. Published entries with no score here are folded away."""
    means = [estimate.mean for each in found.placings for estimate in (each.score, each.clean) if estimate]
    scale = Scale.over([*means, *(end for each in found.ranked if each.score for end in each.score.interval or ())])
    places, breaks = tables.digits(found.board), found.has_breaking_points
    others = [other for other in found.beside if any(p.entry in other.by_entry for p in shown if not p.entry.blind)]
    beside = ["Breaking point"] * breaks + [other.track.name.capitalize() for other in others] + ["Clean"]
    head = (
        '<thead><tr><th class="right">Rank</th><th>Entry</th><th class="right">Score</th>'
        "<th><small>with its 95% interval; clean is grey</small></th>"
        f"{''.join(tag('th', each, 'right wide') for each in beside)}</tr></thead>"
    )

    def row(each: Placing) -> str:
        line = found.baseline.score.mean if found.baseline and found.baseline.score else None
        unharmed = each.clean.mean if each.clean else 0
        bar = scale.bar(each.score.mean, each.score.interval, unharmed, line) if each.score else ""
        score = number(replace(ranking_tables.score(found, each, places), mark=""))
        score += tag("span", f"ties {tables.peers(each.peers).replace(' to ', '–')}", "rb-why") if each.peers else ""
        cells = [("place", str(each.rank or "")), ("name", _name(found, each, name)), ("figure right", score)]
        items = [ranking_tables.breaking_point(each)] * breaks
        items += [ranking_tables.score(other, other.by_entry.get(each.entry), places) for other in others]
        items.append(tables.number(each.clean, places) if each.clean else Item("–"))
        cells += [("bar", bar), *(("figure right wide", number(item)) for item in items)]
        kind = "blind unranked" if each is found.baseline else "" if each.rank else "unranked"
        return f"""<tr class="{kind}">{"".join(f'<td class="{classes}">{html}</td>' for classes, html in cells)}</tr>"""

    def grid(rows: Sequence[Placing]) -> str:
        return f'<table class="rb rb-board">{head}<tbody>{"".join(map(row, rows))}</tbody></table>'

    folded = [each for each in shown if each.entry.published and not each.score] if found.ranked else []
    rest = tag("summary", f"Published entries with no score on this track: {len(folded)}") + grid(folded)
    said = (note for note in ranking_tables.table(found, shown).notes if not note.startswith("["))  # those are in rows
    method = " ".join([found.track.method, ranking_tables.unit(found), ranking_tables.budgets(found)])
    beside_units = [
        f"{each.track.name.capitalize()} is the {each.unit.lower()}." for each in others if each.track.proved
    ]
    remarks = notes([" ".join([method, *beside_units]), ranking_tables.BOLD, *said])
    return grid([each for each in shown if each not in folded]) + f"<details>{rest}</details>" * bool(folded) + remarks


def _name(found: Ranking, placing: Placing, name: Callable[[Entry], str]) -> str:
    entry = placing.entry
    if placing is found.baseline:
        return name(entry) + tag("span", "Blind baseline: the best agent that ignores its observations.", "rb-why")
    seeds = f"{tables.seeds(entry, placing.seeds).text}\xa0seed{'s' * (placing.seeds != 1)}"
    about = tag("span", " · ".join(filter(None, [entry.trained_on, entry.budget, seeds])), "rb-why")
    broke = tag("span", placing.breaking.sentence, "rb-why narrow") if placing.breaking else ""
    why = "" if placing.rank else tag("span", f"No rank: {rounded(placing.reason or '')}.", "rb-why")
    return name(entry) + chips(placing) + about + broke + why
