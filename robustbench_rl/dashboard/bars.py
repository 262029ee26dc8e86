"""A ranking as a narrow table, with a bar for each score and a small curve."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass

from robustbench_rl.board import ranking_tables, tables
from robustbench_rl.board.flags import MEANINGS, RANK_RULES
from robustbench_rl.board.ranking import Ranking
from robustbench_rl.board.tables import Item
from robustbench_rl.board.tracks import Placing
from robustbench_rl.dashboard import choices
from robustbench_rl.dashboard.page import anchor, safe, spread
from robustbench_rl.estimates import Estimate

WIDTH, HEIGHT, EDGE = 112, 26, 3
BLUE, GREY = "#2b8cc4", "#888"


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


def in_order(found: Ranking, shown: Sequence[Placing]) -> list[Placing]:
    """With the best blind baseline where its score puts it among the ranked."""
    rows = [each for each in shown if each is not found.baseline]
    if (baseline := found.baseline) and baseline.score:
        ahead = sum(bool(each.rank and each.score and each.score.mean > baseline.score.mean) for each in rows)
        rows.insert(ahead, baseline)
    return rows


def figure(item: Item) -> str:
    """Its flags are left to `chips`."""
    text = f"<b>{safe(item.text)}</b>" if item.style == "best" else safe(item.text)
    return text + spread(Item("", interval=item.interval))


def chips(flags: Sequence[str]) -> str:
    return "".join(
        f' <span class="rb-flag" title="{safe(MEANINGS.get(f, ""))}">{"! " * (f not in RANK_RULES)}{safe(f)}</span>'
        for f in flags
    )


def board(found: Ranking, shown: Sequence[Placing], *, brief: bool = False) -> str:
    """`brief` leaves out the header, the clean score and the curve, and cuts long specs short."""
    means = [estimate.mean for each in found.placings for estimate in (each.score, each.clean) if estimate]
    scale = Scale.over([*means, *(end for each in found.ranked if each.score for end in each.score.interval or ())])
    heights = Scale.over([estimate.mean for each in shown for _, estimate in _levels(each) if estimate])
    line = found.baseline.score.mean if found.baseline and found.baseline.score else None
    places, rows = tables.digits(found.board), []
    for each in shown:
        number = figure(ranking_tables.score(found, each, places))
        unharmed = each.clean.mean if each.clean else 0
        bar = scale.bar(each.score.mean, each.score.interval, unharmed, line) if each.score else ""
        name = _name(found, each, brief=brief)
        cells = [("place", str(each.rank or "")), ("name", name), ("figure right", number), ("bar", bar)]
        if not brief:
            items = [ranking_tables.breaking_point(each)] * found.has_breaking_points
            items += [ranking_tables.score(other, other.by_entry.get(each.entry), places) for other in found.beside]
            items.append(tables.number(each.clean, places) if each.clean else Item("–"))
            cells += [("figure right wide", figure(item) + spread(Item("", mark=item.mark))) for item in items]
            cells.append(("spark wide", _spark(found, each, heights, places)))
        kind = "blind unranked" if each is found.baseline else "" if each.rank else "unranked"
        row = "".join(f'<td class="{classes}">{html}</td>' for classes, html in cells)
        rows.append(f'<tr class="{kind}">{row}</tr>')
    along = "as the budget grows" if found.x_label else "clean, then each attack"
    beside = '<th class="right wide">Breaking point</th>' * found.has_breaking_points + "".join(
        f'<th class="right wide">{other.track.name.capitalize()}<small>track</small></th>' for other in found.beside
    )
    head = (
        '<thead><tr><th class="right">Rank</th><th>Entry</th><th class="right">Score</th>'
        f"<th><small>with its 95% interval, over the clean score in grey</small></th>{beside}"
        f'<th class="right wide">Clean</th><th class="wide">Curve<small>{along}</small></th></tr></thead>'
    )
    return f'<table class="rb rb-board">{"" if brief else head}<tbody>{"".join(rows)}</tbody></table>'


def _name(found: Ranking, placing: Placing, *, brief: bool) -> str:
    entry = placing.entry
    target = choices.link("entry", found.board, entry=entry.label)
    if placing is found.baseline:
        count = sum(each.entry.blind for each in found.placings)
        why = (
            f"The best of {count} agents that ignore their observations."
            if count > 1
            else "It ignores its observations."
        )
        return f'Blind baseline: {anchor(entry.agent, target)}<span class="rb-why">{why}</span>'
    about = ", ".join(filter(None, [entry.trained_on, f"{placing.seeds} seeds" * (placing.seeds > 1)]))
    why = "" if placing.rank else f'<span class="rb-why">No rank: {safe(placing.reason or "")}.</span>'
    return f"{anchor(entry.label, target, brief=brief)} <small>{safe(about)}</small>{chips(placing.flags)}{why}"


def _levels(placing: Placing) -> list[tuple[str, Estimate | None]]:
    return [("clean", placing.clean), *((rung.name, rung.estimate) for rung in placing.curve)]


def _spark(found: Ranking, placing: Placing, scale: Scale, places: int) -> str:
    """A line where the rungs lie on an axis, and otherwise columns. A missing score leaves a hole."""
    if not any(rung.estimate for rung in placing.curve):
        return ""
    levels = _levels(placing)
    step = WIDTH / len(levels)

    def height(value: float) -> float:
        return round(HEIGHT - EDGE - (HEIGHT - 2 * EDGE) * scale.share(value), 1)

    points = [(round((i + 0.5) * step, 1), height(each.mean)) for i, (_, each) in enumerate(levels) if each]
    shapes = [f'<path d="M0 {height(0)}H{WIDTH}" stroke="{GREY}" opacity=".5"/>']
    if found.x_label:
        shapes.append(f'<polyline points="{" ".join(f"{x},{y}" for x, y in points)}" fill="none" stroke="{BLUE}"/>')
    for x, y in points:
        colour = GREY if x < step else BLUE
        column = f'<path d="M{x} {height(0)}V{y}" stroke="{colour}" stroke-width="{0.7 * step:.1f}"/>'
        shapes.append(f'<circle cx="{x}" cy="{y}" r="2" fill="{colour}"/>' if found.x_label else column)
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}">{"".join(shapes)}</svg>'
    texts = [tables.number(each, places, proved=found.track.proved).text if each else "no score" for _, each in levels]
    words = safe("; ".join(f"{name}: {text}" for (name, _), text in zip(levels, texts, strict=True)))
    return f'<img src="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}" alt="{words}" title="{words}">'
