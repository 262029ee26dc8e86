"""Vega-Lite charts. Names are only ever data here, never part of an expression."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import streamlit as st

from robustbench_rl.board.curves import COLOURS, Figure, Point, attack_name
from robustbench_rl.dashboard import page
from robustbench_rl.errors import printable

BINS = 40
LEGEND = {
    "orient": "bottom",
    "title": None,
    "labelLimit": {"expr": "min(330, containerSize()[0] - 110)"},
    "symbolOpacity": 1,
    "columns": {"expr": "max(1, floor(width / 360))"},
}
SHAPE_LEGEND = {"orient": "top", "title": None, "symbolFillColor": "#888", "symbolStrokeColor": "#888"}
DOT = {"type": "point", "filled": True, "size": 60, "opacity": 1, "strokeWidth": 1.5}
HOLLOW = {"condition": {"test": "datum.doubted", "value": 0}, "value": 1}


Layer = tuple[Sequence[dict[str, Any]], dict[str, Any], dict[str, Any]]
"""Its rows, its mark and its encoding."""


def _show(layers: Sequence[Layer], height: int, **more: Any) -> None:
    """`height` is the plot's own, without axes and legend. Data stays inside layers, which needs no pandas."""
    drawn = [{"data": {"values": rows}, "mark": mark, "encoding": encoding} for rows, mark, encoding in layers if rows]
    spec = {"layer": drawn, "height": height, "autosize": {"type": "fit-x", "contains": "padding"}, **more}
    st.vega_lite_chart(spec=spec, width="stretch")


def _number(field: str, title: str | None, **more: Any) -> dict[str, Any]:
    return {"field": field, "type": "quantitative", "title": title, **more}


def _row(name: str, point: Point, doubts: Sequence[str] = ()) -> dict[str, Any]:
    ends = dict(zip(("low", "high"), point.ends, strict=True))
    shown = {"size": f"{point.x:.3g}", "value": point.text or f"{point.y:.4g}"}
    flags = {"flags": printable(", ".join(sorted({*point.flags, *doubts}))) or "none", "doubted": bool(point.flags)}
    attack = {"attack": printable(point.label), "kind": printable(attack_name(point))}
    return {"name": name, **attack, "x": point.x, "y": point.y, **ends, **shown, **flags}


def _tips(*fields: str) -> list[dict[str, str]]:
    return [{"field": "name", "title": "Entry"}, *({"field": field, "title": field.title()} for field in fields)]


def lines(figure: Figure, height: int = 380, *, from_zero: bool = True) -> None:
    names, shapes = [printable(series.legend) for series in figure.series], figure.shapes()
    colours, dashes = zip(*figure.styles(), strict=True)
    points = [(names[i], point, each.flags) for i, each in enumerate(figure.series) for point in each.points]
    joined = [_row(*each) | {"order": order} for order, each in enumerate(points)]
    marks = [_row(names[i], mark, each.flags) for i, each in enumerate(figure.series) for mark in each.marks]
    whole = all(row["x"] % 1 == 0 for row in joined + marks)
    ticks = {"tickCount": 8} | ({"tickMinStep": 1} if whole else {})
    x = _number("x", figure.x_label, axis=ticks, scale={"nice": False, "padding": 8})
    y = _number("y", figure.y_label, scale={"zero": from_zero})
    colour = {"field": "name", "type": "nominal", "scale": {"domain": names, "range": colours}}
    legend = LEGEND | {"symbolType": "stroke", "symbolSize": 900, "symbolStrokeWidth": 2.5}
    dash = {"field": "name", "type": "nominal", "scale": {"domain": names, "range": dashes}, "legend": legend}
    plain = {"x": x, "color": colour | {"legend": None}}
    band = plain | {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    line = {"x": x, "y": y, "color": colour | {"legend": legend}, "strokeDash": dash, "order": _number("order", None)}
    tips = _tips("attack", "size", "value", "flags")
    dot = plain | {"y": y, "stroke": plain["color"], "fillOpacity": HOLLOW, "tooltip": tips}
    kinds = {"domain": [*map(printable, shapes)], "range": [*shapes.values()]}
    shape = {"field": "kind", "type": "nominal", "scale": kinds, "legend": SHAPE_LEGEND}
    gap = [{"x": at, "low": low, "high": high} for at, low, high in figure.gap]
    joint = {"interpolate": "step-before" if figure.bounds else "linear"}
    layers: list[Layer] = [
        (gap, {"type": "area", "color": "#888", "opacity": 0.22}, {key: band[key] for key in ("x", "y", "y2")}),
        (joined * figure.measured, {"type": "area", "opacity": 0.14} | joint, band),
        (joined, {"type": "line", "strokeWidth": 2} | joint, line | {"tooltip": _tips("size", "value")}),
        (joined * figure.measured, DOT, dot),
        (marks, {"type": "rule"}, band),
        (marks, DOT, dot | {"shape": shape}),
    ]
    _show(layers, height, resolve={"scale": {"color": "independent", "strokeDash": "independent"}})
    if any(row["doubted"] for row in joined + marks):
        page.notes(["A hollow point is a flagged score."])


def pairs(rows: Sequence[tuple[str, str, Point]], kinds: Sequence[str], unit: str) -> None:
    """For each name, a dot and interval of each kind. A point's `y` is its value."""
    data = [_row(printable(name), point) | {"kind": kind} for name, kind, point in rows]
    scale = {"domain": kinds, "range": COLOURS[: len(kinds)]}
    labels = {"labelLimit": {"expr": "max(130, containerSize()[0] / 3)"}, "labelOverlap": False, "labelFlush": False}
    shared = {
        "y": {"field": "name", "type": "nominal", "sort": None, "title": None, "axis": labels | {"grid": True}},
        "color": {"field": "kind", "type": "nominal", "scale": scale, "legend": LEGEND | {"orient": "top"}},
    }
    rule = shared | {"x": _number("low", unit, axis={"tickCount": 8}), "x2": {"field": "high"}}
    dot = shared | {"x": _number("y", unit), "tooltip": _tips("kind", "value", "flags")}
    layers = [
        (data, {"type": "rule", "strokeWidth": 2, "opacity": 0.6}, rule),
        (data, {"type": "circle", "size": 90, "opacity": 1}, dot),
    ]
    _show(layers, 26 * len({row["name"] for row in data}))


def histogram(returns: Sequence[float]) -> None:
    x = _number("value", "Return", axis={"tickCount": 6, "format": ",~f"}, scale={"zero": False})
    count = {"aggregate": "count", "title": "Episodes", "axis": {"tickMinStep": 1}}
    bars = {"type": "bar", "color": COLOURS[0], "tooltip": True}, {"x": x | {"bin": {"maxbins": BINS}}, "y": count}
    mean = {"type": "rule", "color": COLOURS[1], "strokeWidth": 2}, {"x": x}
    _show([([{"value": each} for each in returns], *bars), ([{"value": fmean(returns)}], *mean)], 220)
