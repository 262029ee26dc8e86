"""Vega-Lite charts. Names are only ever data here, never part of an expression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import streamlit as st

from robustbench_rl.errors import printable
from robustbench_rl.estimates import Estimate
from robustbench_rl.leaderboard.curves import COLOURS, Figure, Point

BINS = 24
LEGEND = {
    "orient": "bottom",
    "title": None,
    "labelLimit": 320,
    "symbolOpacity": 1,
    "columns": {"expr": "max(1, floor(width / 260))"},
}


def _show(spec: dict[str, Any], height: int) -> None:
    """`height` is the plot's own, without axes and legend. Data stays inside layers, which needs no pandas."""
    sized = {"height": height, "autosize": {"type": "fit-x", "contains": "padding"}}
    st.vega_lite_chart(spec=spec | sized, width="stretch")


def _number(field: str, title: str | None, **more: Any) -> dict[str, Any]:
    return {"field": field, "type": "quantitative", "title": title, **more}


def _row(name: str, point: Point) -> dict[str, Any]:
    ends = dict(zip(("low", "high"), point.ends, strict=True))
    return {"name": name, "attack": printable(point.label), "x": point.x, "y": point.y, **ends}


def lines(figure: Figure, height: int = 380, *, from_zero: bool = True) -> None:
    names = [printable(series.label) for series in figure.series]
    colours, dashes = zip(*figure.styles(), strict=True)
    joined, marks = (
        {"values": [_row(name, p) for name, s in zip(names, figure.series, strict=True) for p in getattr(s, part)]}
        for part in ("points", "marks")
    )
    whole = all(row["x"] % 1 == 0 for row in joined["values"])
    x = _number(
        "x", figure.x_label, axis={"tickCount": 8} | ({"tickMinStep": 1} if whole else {}), scale={"nice": False}
    )
    y = _number("y", figure.y_label, scale={"zero": from_zero})
    colour = {"field": "name", "type": "nominal", "scale": {"domain": names, "range": colours}}
    legend = LEGEND | {"symbolType": "stroke", "symbolSize": 900, "symbolStrokeWidth": 2.5}
    dash = {"field": "name", "type": "nominal", "scale": {"domain": names, "range": dashes}, "legend": legend}
    tips = [
        {"field": "name", "title": "Entry"},
        {"field": "attack"},
        _number("x", "Size"),
        _number("y", "Value", format=".4~g"),
    ]
    plain = {"x": x, "color": colour | {"legend": None}}
    band = plain | {"y": y | {"field": "low"}, "y2": {"field": "high"}}
    dots = {"mark": {"type": "circle", "size": 45, "opacity": 0.9}, "encoding": plain | {"y": y, "tooltip": tips}}
    line = {"x": x, "y": y, "color": colour | {"legend": legend}, "strokeDash": dash, "tooltip": tips}
    layers = [
        *([{"data": joined, "mark": {"type": "area", "opacity": 0.14}, "encoding": band}] if figure.measured else []),
        {"data": joined, "mark": {"type": "line", "strokeWidth": 2}, "encoding": line},
        *([{"data": joined, **dots}] if figure.measured else []),
        *([{"data": marks, "mark": "rule", "encoding": band}, {"data": marks, **dots}] if marks["values"] else []),
    ]
    _show({"layer": layers, "resolve": {"scale": {"color": "independent", "strokeDash": "independent"}}}, height)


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
    tips = [{"field": "name", "title": "Entry"}, {"field": "kind", "title": "Of"}, _number("y", unit, format=".4~g")]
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
