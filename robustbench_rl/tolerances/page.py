"""A stress test as one HTML file, with no script and nothing to fetch."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from robustbench_rl.board.tables import Item, Table
from robustbench_rl.errors import printable
from robustbench_rl.grouping import grouped
from robustbench_rl.store.rounding import returned
from robustbench_rl.tolerances import plots, tables
from robustbench_rl.tolerances.findings import Example, StressReport
from robustbench_rl.version import __version__


def html(report: StressReport, example: Example | None) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    title = tables.title(report)
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width">{_tag("title", title)}'
    body = "\n".join([_tag("h1", title), *_sections(report, example)])
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}<style>{style}</style></head>\n<body>{body}</body></html>\n'


def _sections(report: StressReport, example: Example | None) -> Iterator[str]:
    yield _tag("p", tables.verdict(report), "verdict")
    yield from (_tag("p", remark, "remark") for remark in tables.remarks(report))
    if (table := tables.faults(report)).rows:
        yield _table(table)
    if (table := tables.sensors(report)).rows:
        fragility, (_, rows) = tables.fragility(report), tables.sensor_grid(report)
        table.caption += " Under each fault, the darkest sensors bear the least, for how much they vary in clean play."
        yield _table(table, [[0, *(fragility.get(each, 0) if each else 0 for each in row)] for row in rows.values()])
    drawn = (each for each in report.tolerances if len(each.curve) > (1 if each.sensor is None else 2))
    if curves := grouped(drawn, lambda each: each.name):
        yield _tag("h2", "As each fault grows")
        yield _tag("p", "The band is a 95% interval, the dashed line is the share to keep, and a ring is a tolerance.")
        images = (
            _image(plots.fault(name, found, report.keep), f"The curve of {name}") for name, found in curves.items()
        )
        yield f'<div class="curves">{"".join(images)}</div>'
    if (table := tables.ladder(report)).rows:
        yield _table(table)
        yield f'<div class="curves">{_image(plots.ladder(report), "The curve under the adversary")}</div>'
    yield _tag("h2", "One failure")
    if example:
        ends = f"returns {returned(example.faulty_return)}, where the same start with no fault returns"
        yield _tag("p", f"Under {example.attack}, this episode {ends} {returned(example.clean_return)}.")
        yield _image(plots.failure(example), f"The sensors through one episode under {example.attack}")
    else:
        yield _tag(
            "p", "There is none to plot. That takes vector observations, and a fault that spoils a first episode."
        )
    yield _tag("footer", f"robustbench-rl {__version__}; evaluation seed {report.seed}.")


def _safe(text: str) -> str:
    return escape(printable(text))


def _tag(name: str, text: str, kind: str = "") -> str:
    return f"""<{name}{f' class="{kind}"' * bool(kind)}>{_safe(text)}</{name}>"""


def _image(svg: bytes, description: str) -> str:
    return f'<img alt="{_safe(description)}" src="data:image/svg+xml;base64,{b64encode(svg).decode()}">'


def _table(table: Table, shades: Sequence[Sequence[float]] = ()) -> str:
    head = "".join(_tag("th", name, "number" * table.numeric(i)) for i, name in enumerate(table.header))
    shades = shades or [[0] * len(row) for row in table.rows]
    rows = ("".join(map(_cell, *row)) for row in zip(table.rows, shades, strict=True))
    grid = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(f'<tr>{row}</tr>' for row in rows)}</tbody></table>"
    notes = "".join(_tag("p", note, "note") for note in table.notes)
    return f'{_tag("h2", table.title)}{_tag("p", table.caption)}<div class="scroll">{grid}</div>{notes}'


def _cell(item: Item, shade: float) -> str:
    colour = f' style="background:rgba(213,94,0,{0.06 + 0.54 * shade**2:.2f})"' if shade else ""
    after = "".join(f" {_tag('small', each)}" for each in (item.interval, item.mark) if each)
    return f'<td class="{item.style}" title="{_safe(item.hint)}"{colour}>{_safe(item.text)}{after}</td>'
