"""Vega-Lite charts. Names are only ever data here, never part of an expression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import streamlit as st

from robustbench_rl.board.curves import COLOURS, Figure, Point, attack_name
from robustbench_rl.dashboard import page
from robustbench_rl.errors import printable
from robustbench_rl.estimates import Estimate

BINS = 24
LEGEND = {
    "orient": "bottom",
    "title": None,
    "labelLimit": {"expr": "min(330, containerSize()[0] - 110)"},
    "symbolOpacity": 1,
    "columns": {"expr": "max(1, floor(width / 360))"},
}
SHAPE_LEGEND = {"orient": "top", "title": None, "symbolFillColor": "#888", "symbolStrokeColor": "#888"}


def _show(spec: dict[str, Any], height: int) -> None:
    """`height` is the plot's own, without axes and legend. Data stays inside layers, which needs no pandas."""
    sized = {"height": height, "autosize": {"type": "fit-x", "contains": "padding"}}
    st.vega_lite_chart(spec=spec | sized, width="stretch")


def _number(field: str, title: str | None, **more: Any) -> dict[str, Any]:
    return {"field": field, "type": "quantitative", "title": title, **more}


def _row(name: str, point: Point, doubts: Sequence[str] = ()) -> dict[str, Any]:
    ends = dict(zip(("low", "high"), point.ends, strict=True))
    shown = {"size": f"{point.x:.3g}", "value": point.text or f"{point.y:.4g}"}
    flags = {"flags": printable(", ".join(sorted({*point.flags, *doubts}))) or "none", "doubted": bool(point.flags)}
    return {"name": name, "attack": printable(point.label), "x": point.x, "y": point.y, **ends, **shown, **flags}


def _tips(*fields: str) -> list[dict[str, str]]:
    return [{"field": "name", "title": "Entry"}, *({"field": field, "title": field.title()} for field in fields)]


def lines(figure: Figure, height: int = 380, *, from_zero: bool = True) -> None:
    names, shapes = [printable(series.legend) for series in figure.series], figure.shapes()
    colours, dashes = zip(*figure.styles(), strict=True)
    points = [(names[i], point, each.flags) for i, each in enumerate(figure.series) for point in each.points]
    joined = [_row(*each) | {"order": order} for order, each in enumerate(points)]
    marks = [
        _row(names[i], mark, figure.series[i].flags) | {"x": x, "kind": printable(attack_name(mark))}
        for i, x, mark in figure.placed_marks()
    ]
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
    dot = plain | {"y": y, "tooltip": _tips("attack", "size", "value", "flags")}
    kinds = {"domain": [*map(printable, shapes)], "range": [*shapes.values()]}
    shape = {"field": "kind", "type": "nominal", "scale": kinds, "legend": SHAPE_LEGEND}
    gap = [{"x": at, "low": low, "high": high} for at, low, high in figure.gap]
    joint = {"interpolate": "step-before" if figure.bounds else "linear"}
    layers = [
        (gap, {"type": "area", "color": "#888", "opacity": 0.22}, {key: band[key] for key in ("x", "y", "y2")}),
        (joined * figure.measured, {"type": "area", "opacity": 0.14} | joint, band),
        (joined, {"type": "line", "strokeWidth": 2} | joint, line | {"tooltip": _tips("size", "value")}),
        *_dots(joined * figure.measured, dot),
        (marks, {"type": "rule"}, band),
        *_dots(marks, dot | {"shape": shape}),
    ]
    drawn = [{"data": {"values": rows}, "mark": mark, "encoding": encoding} for rows, mark, encoding in layers if rows]
    _show({"layer": drawn, "resolve": {"scale": {"color": "independent", "strokeDash": "independent"}}}, height)
    if any(row["doubted"] for row in joined + marks):
        page.notes(["A hollow point is a flagged score."])


def _dots(rows: list[dict[str, Any]], encoding: dict[str, Any]) -> list[tuple[Any, dict[str, Any], dict[str, Any]]]:
    mark = {"type": "point", "size": 60, "opacity": 1, "strokeWidth": 1.5}
    return [
        ([r for r in rows if r["doubted"] == hollow], mark | {"filled": not hollow}, encoding)
        for hollow in (False, True)
    ]


def pairs(rows: Sequence[tuple[str, str, Point]], kinds: Sequence[str], unit: str) -> None:
    """For each name, a dot and interval of each kind. A point's `y` is its value."""
    data = {"values": [_row(printable(name), point) | {"kind": kind} for name, kind, point in rows]}
    names = list(dict.fromkeys(row["name"] for row in data["values"]))
    scale = {"domain": kinds, "range": COLOURS[: len(kinds)]}
    label_width = {"expr": "max(130, containerSize()[0] / 3)"}
    shared = {
        "y": {
            "field": "name",
            "type": "nominal",
            "sort": None,
            "title": None,
            "axis": {"labelLimit": label_width, "grid": True, "labelOverlap": False, "labelFlush": False},
        },
        "color": {"field": "kind", "type": "nominal", "scale": scale, "legend": LEGEND | {"orient": "top"}},
    }
    tips = _tips("kind", "value", "flags")
    rule = shared | {"x": _number("low", unit, axis={"tickCount": 8}), "x2": {"field": "high"}}
    dot = shared | {"x": _number("y", unit), "tooltip": tips}
    layers = [
        {"data": data, "mark": {"type": "rule", "strokeWidth": 2, "opacity": 0.6}, "encoding": rule},
        {"data": data, "mark": {"type": "circle", "size": 90, "opacity": 1}, "encoding": dot},
    ]
    _show({"layer": layers}, 26 * len(names))


def histogram(values: Sequence[float], x_title: str, *, around_zero: bool = False) -> None:
    counts, edges = np.histogram(values, BINS if np.ptp(values) > 1e-6 else 1)
    bars = [
        {"from": a, "to": b, "count": n}
        for a, b, n in zip(edges.tolist(), edges[1:].tolist(), counts.tolist(), strict=False)
    ]
    encoding = {
        "x": _number(
            "from", x_title, scale={"zero": around_zero}, bin="binned", axis={"tickCount": 6, "format": ",~f"}
        ),
        "x2": {"field": "to"},
        "y": _number("count", "Episodes", axis={"tickMinStep": 1}),
        "tooltip": [
            _number("from", "From", format=".4~g"),
            _number("to", "To", format=".4~g"),
            _number("count", "Episodes"),
        ],
    }
    mean = {"values": [{"mean": Estimate(values).mean}]}
    layers = [
        {"data": {"values": bars}, "mark": {"type": "bar", "color": COLOURS[0]}, "encoding": encoding},
        {
            "data": mean,
            "mark": {"type": "rule", "color": COLOURS[1], "strokeWidth": 2},
            "encoding": {"x": _number("mean", x_title)},
        },
    ]
    _show({"layer": layers}, 220)
