"""Vega-Lite charts. Names are only ever data here, never part of an expression."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import streamlit as st

from robustbench_rl.board.curves import BASELINE, COLOURS, DASHES, Figure, Point, attack_name
from robustbench_rl.board.titles import rounded
from robustbench_rl.board.web.markup import safe
from robustbench_rl.dashboard import page
from robustbench_rl.errors import printable

BINS, MAX_STEPS = 40, 200
NAMES = {"labelLimit": {"expr": "max(150, containerSize()[0] / 3)"}, "labelOverlap": False, "labelFlush": False}
SHAPE_LEGEND = {"orient": "top", "title": None, "symbolFillColor": "#888", "symbolStrokeColor": "#888"}
DOT = {"type": "point", "filled": True, "size": 60, "opacity": 1, "strokeWidth": 1.5}
HOLLOW = {"condition": {"test": "datum.doubted", "value": 0}, "value": 1}


Layer = tuple[Sequence[dict[str, Any]], dict[str, Any], dict[str, Any]]
"""Its rows, its mark and its encoding."""


def _show(layers: Sequence[Layer], height: int) -> None:
    """`height` is the plot's own, without axes and legend. Data stays inside layers, which needs no pandas."""
    drawn = [{"data": {"values": rows}, "mark": mark, "encoding": encoding} for rows, mark, encoding in layers if rows]
    spec = {"layer": drawn, "height": height, "autosize": {"type": "fit-x", "contains": "padding"}}
    st.vega_lite_chart(spec=spec, width="stretch")


def _number(field: str, title: str | None, **more: Any) -> dict[str, Any]:
    return {"field": field, "type": "quantitative", "title": title, **more}


def _row(name: str, point: Point, doubts: Sequence[str] = ()) -> dict[str, Any]:
    ends = dict(zip(("low", "high"), point.ends, strict=True))
    shown = {"size": f"{point.x:.3g}", "value": point.text or f"{point.y:.4g}"}
    flags = {"flags": printable(", ".join(sorted({*point.flags, *doubts}))) or "none", "doubted": bool(point.flags)}
    attack = {"attack": printable(rounded(point.label)), "kind": printable(attack_name(point))}
    return {"name": name, **attack, "x": point.x, "y": point.y, **ends, **shown, **flags}


def _tips(*fields: str) -> list[dict[str, str]]:
    return [{"field": "name", "title": "Entry"}, *({"field": field, "title": field.title()} for field in fields)]


def _legend(styles: Sequence[tuple[str, tuple[str, Sequence[float]]]]) -> None:
    """Vega's own would cut long names short."""
    items = []
    for name, (colour, dashes) in styles:
        line = f'<path d="M0 5H32" stroke="{colour}" stroke-width="3" stroke-dasharray="{" ".join(map(str, dashes))}"/>'
        svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="32" height="10">{line}</svg>'
        items.append(
            f'<span><img src="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}">{safe(name)}</span>'
        )
    st.html(f'<div class="rb-legend">{"".join(items)}</div>')


def lines(figure: Figure, height: int = 380) -> None:
    styles, shapes, joined, marks = figure.styles(), figure.shapes(), list[Any](), list[Any]()
    for place, series in enumerate(figure.series):
        name = printable(series.label)
        for order, (point, piece) in enumerate(zip(series.points, series.pieces, strict=True)):
            more = {"x": figure.place(point.x), "series": place, "piece": piece, "order": order}
            joined.append(_row(name, point, series.flags) | more)
        marks += [_row(name, mark, series.flags) | {"series": place} for mark in series.marks]
    ticks: dict[str, Any] = {"tickCount": 8} | ({"tickMinStep": 1} if all(r["x"] % 1 == 0 for r in joined) else {})
    if figure.rungs:
        labels = json.dumps([f"{x:.3g}" for x in figure.rungs])
        ticks = {"values": [*range(len(figure.rungs))], "labelExpr": f"{labels}[datum.value]"}
    x = _number("x", figure.x_label, axis=ticks, scale={"nice": False, "padding": 8})
    y = _number("y", figure.y_label, scale={"domain": figure.heights(), "nice": False})

    def by_series(values: Sequence[object]) -> dict[str, Any]:
        scale = {"domain": [*range(len(values))], "range": values}
        return {"field": "series", "type": "nominal", "scale": scale, "legend": None}

    colour, dash = (by_series([style[i] for style in styles]) for i in range(2))
    span = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}}
    line: dict[str, Any] = {"x": x, "y": y, "color": colour, "strokeDash": dash, "detail": {"field": "piece"}}
    line |= {"order": _number("order", None), "tooltip": _tips("size", "value")}
    dot: dict[str, Any] = {"x": x, "y": y, "color": colour, "stroke": colour, "fillOpacity": HOLLOW}
    dot |= {"tooltip": _tips("attack", "size", "value", "flags")}
    kinds = {"domain": [*map(printable, shapes)], "range": [*shapes.values()]}
    shape = {"field": "kind", "type": "nominal", "scale": kinds, "legend": SHAPE_LEGEND}
    gap = [{"x": at, "low": low, "high": high} for at, low, high in figure.gap]
    blind, dots = [figure.baseline] if figure.baseline else [], joined * figure.measured
    rule = {"type": "rule", "color": BASELINE[0], "strokeDash": BASELINE[1], "strokeWidth": 1.5}
    layers: list[Layer] = [
        (gap, {"type": "area", "color": "#888", "opacity": 0.22}, span),
        ([{"y": level} for _, level in blind], rule, {"y": y}),
        (dots + marks, {"type": "rule", "clip": True, "opacity": 0.7}, span | {"color": colour}),
        (joined, {"type": "line", "strokeWidth": 2, "interpolate": "step-before" if figure.bounds else "linear"}, line),
        (dots, DOT, dot),
        (marks, DOT, dot | {"shape": shape}),
    ]
    _show(layers, height)
    _legend([*zip((each.legend for each in figure.series), styles, strict=True), *((n, BASELINE) for n, _ in blind)])
    page.notes(["A hollow point is a flagged score."] * any(row["doubted"] for row in dots + marks))


def errors(by_sensor: Mapping[str, Sequence[float]], steps: range) -> None:
    """A row for each sensor, with its error at each step as a colour. A long range is sampled."""
    stride = -(-len(steps) // MAX_STEPS)
    rows: list[dict[str, Any]] = [
        {"name": printable(name), "step": step, "end": step + stride, "error": float(f"{values[step]:.3g}")}
        for name, values in by_sensor.items()
        for step in steps[::stride]
        if step < len(values)
    ]
    largest = max((abs(row["error"]) for row in rows), default=0) or 1
    scale = {"domain": [-largest, 0, largest], "range": [COLOURS[0], "#8882", COLOURS[1]], "interpolate": "rgb"}
    encoding = {
        "x": _number("step", "Step", scale={"domain": [steps.start, steps.stop], "nice": False}, axis={"tickCount": 8}),
        "x2": {"field": "end"},
        "y": {"field": "name", "type": "nominal", "sort": None, "title": None, "axis": NAMES},
        "color": _number("error", "Error", scale=scale, legend={"orient": "top", "gradientLength": 180}),
        "tooltip": [{"field": field} for field in ("name", "step", "error")],
    }
    _show([(rows, {"type": "rect", "clip": True}, encoding)], 17 * len(by_sensor))


def pairs(rows: Sequence[tuple[str, str, Point]], kinds: Sequence[str], unit: str) -> None:
    """For each name, a dot and interval of each kind. A point's `y` is its value."""
    data = [_row(printable(name), point) | {"kind": kind} for name, kind, point in rows]
    scale = {"domain": kinds, "range": COLOURS[: len(kinds)]}
    shared = {
        "y": {"field": "name", "type": "nominal", "sort": None, "title": None, "axis": NAMES | {"grid": True}},
        "color": {"field": "kind", "type": "nominal", "scale": scale, "legend": None},
    }
    rule = shared | {"x": _number("low", unit, axis={"tickCount": 8}), "x2": {"field": "high"}}
    dot = shared | {"x": _number("y", unit), "tooltip": _tips("kind", "value", "flags")}
    layers = [
        (data, {"type": "rule", "strokeWidth": 2, "opacity": 0.6}, rule),
        (data, {"type": "circle", "size": 90, "opacity": 1}, dot),
    ]
    _show(layers, 26 * len({row["name"] for row in data}))
    _legend([(kind, (colour, DASHES[0])) for kind, colour in zip(kinds, COLOURS, strict=False)])


def histogram(returns: Sequence[float]) -> None:
    x = _number("value", "Return", axis={"tickCount": 6, "format": ",~f"}, scale={"zero": False})
    count = {"aggregate": "count", "title": "Episodes", "axis": {"tickMinStep": 1}}
    bars = {"type": "bar", "color": COLOURS[0], "tooltip": True}, {"x": x | {"bin": {"maxbins": BINS}}, "y": count}
    mean = {"type": "rule", "color": COLOURS[1], "strokeWidth": 2}, {"x": x}
    _show([([{"value": each} for each in returns], *bars), ([{"value": fmean(returns)}], *mean)], 220)
