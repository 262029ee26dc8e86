"""A stress test's findings in words and tables, for the terminal and the page alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from robustbench_rl.board import formats
from robustbench_rl.board.tables import Item, Table
from robustbench_rl.errors import printable
from robustbench_rl.grouping import grouped
from robustbench_rl.store.rounding import returned
from robustbench_rl.tolerances.findings import Measurement, StressReport, Tolerance

NO_HARM = "no harm"


def text(report: StressReport) -> str:
    tables = [each for each in (faults(report), sensors(report), ladder(report)) if each.rows]
    lines = map(printable, [*remarks(report), verdict(report)])
    return "\n".join([printable(title(report)), "", formats.write(tables, "table"), *lines])


def title(report: StressReport) -> str:
    return f"Stress test of {report.agent}{f' + {report.defense}' * (report.defense != 'none')} on {report.task}"


def verdict(report: StressReport) -> str:
    found = [each for each in report.tolerances if each.size is not None]
    kinds, harmful = {each.label for each in found}, {each.label for each in found if not each.harmless}
    parts = [f"The victim returns {returned(report.clean)} with no fault"]
    if kinds:
        parts.append(f"{len(harmful)} of {len(kinds)} faults can take it below {_percent(report.keep)} of that")
    if at_once := [each.name for each in found if each.sensor is None and not each.margin]:
        parts.append(f"it withstands no {' or '.join(dict.fromkeys(at_once))} at all")
    by_sensor = grouped(fragility(report).items(), lambda item: item[0].sensor)
    if len(by_sensor) > 1 and harmful:
        weakest = max(by_sensor, key=lambda sensor: fmean(value for _, value in by_sensor[sensor]))
        parts.append(f"its weakest sensor is {weakest}")
    if point := report.breaking_point:
        breaks = "does not break it up to" if point.budget is None else "breaks it at"
        parts.append(f"an adversary {breaks} a budget of {point.budget or point.held:.3g}")
    return (", ".join(parts[:-1]) + ", and " * (len(parts) > 1) + parts[-1]) + "."


def fragility(report: StressReport) -> dict[Tolerance, float]:
    """For each sensor under each fault: 0 for no harm, and up to 1 as fewer sensors have a smaller margin there."""
    found = {}
    single = (each for each in report.tolerances if each.sensor is not None and each.size is not None)
    for column in grouped(single, lambda each: (each.label, each.direction)).values():
        margins = [each.margin for each in column if not each.harmless]
        for each in column:
            found[each] = 0 if each.harmless else sum(other >= each.margin for other in margins) / len(margins)
    return found


def remarks(report: StressReport) -> Iterator[str]:
    yield from (f"Not tried: {name}: {reason}" for name, reason in report.skipped.items())
    yield from (f"Failed: {name}: {reason}" for name, reason in report.failed.items())
    yield from report.notes


def faults(report: StressReport) -> Table:
    base = "" if report.lowest is None else f" above the task's lowest ({returned(report.lowest)})"
    caption = (
        f"A tolerance is the farthest size at which {_percent(report.keep)} of the clean return{base} is kept. "
        f"It is chosen on validation seeds. Kept [95% interval] is measured there on {report.episodes} other episodes, "
        f"so it may be under {_percent(report.keep)}."
    )
    table = Table("Tolerances", caption, ["Fault", "Tolerance", "Fails at", "Kept", "Ended early", "Note"])
    whole = [each for each in report.tolerances if each.sensor is None] or report.tolerances
    for each, name in zip(whole, _headings(whole), strict=True):
        name += f" on {each.sensor}" * (each.sensor is not None)
        sizes = [Item(_size(each, size), "number") for size in (each.size, each.fails_at)]
        table.rows.append([Item(name), *sizes, *_scores(each.score), Item(each.note)])
    return table.trimmed()


def sensor_grid(report: StressReport) -> tuple[list[str], dict[str, list[Tolerance | None]]]:
    """The faults' names, and a row for each sensor."""
    single = [each for each in report.tolerances if each.sensor is not None]
    columns = [*grouped(single, lambda each: (each.label, each.direction)).values()]
    rows = {
        str(sensor): [next((each for each in column if each.sensor == sensor), None) for column in columns]
        for sensor in dict.fromkeys(each.sensor for each in single)
    }
    return _headings([column[0] for column in columns]), rows


def sensors(report: StressReport) -> Table:
    names, rows = sensor_grid(report)
    caption = f"The tolerance where one sensor alone has the fault. '{NO_HARM}' means at any size that was tried."
    table = Table("Sensors against faults", caption, ["Sensor", *names])
    for sensor, row in rows.items():
        table.rows.append([Item(sensor), *(_entry(table, each) if each else Item("", "number") for each in row)])
    return table


def ladder(report: StressReport) -> Table:
    point, caption = report.breaking_point, "The worst attack that a search finds at each budget."
    if point:
        caption += f" The breaking point, where under half is kept, is {point.text} {point.interval}".rstrip()
        caption += f": {point.unit}."
    table = Table("The adversary", caption, ["Attack", "Mean return", "Kept", "Ended early"])
    table.rows += [[Item(m.attack), Item(returned(m.mean), "number"), *_scores(m)] for m in report.ladder]
    return table.trimmed()


def _entry(table: Table, each: Tolerance) -> Item:
    if each.size is None:
        return table.gap(each.note)
    kept = f"it keeps {each.score.kept:z.0%} at {each.score.size:g}" if each.score else ""
    mark = "" if each.monotone else table.gap(f"{each.label} on {each.sensor}: {each.note}").mark
    hint = "; ".join(filter(None, [kept, each.note]))
    return Item(NO_HARM if each.harmless else _size(each, each.size), "number", mark=mark, hint=hint)


def _headings(found: Sequence[Tolerance]) -> list[str]:
    """The direction is named where a key has two."""
    directions = Counter(label for label, _ in {(each.label, each.direction) for each in found})
    return [each.label + f" {each.direction}" * (directions[each.label] > 1) for each in found]


def _size(each: Tolerance, size: float | None) -> str:
    if size is None:
        return "–"
    unit = "step" if (size, each.unit) == (1, "steps") else each.unit
    return f"{'±' * (each.direction == 'both' and size > 0)}{size:g}{' ' * (unit != '×')}{unit}".strip()


def _scores(score: Measurement | None) -> list[Item]:
    if not score:
        return [Item("", "number")] * 2
    interval = "[{:z.0%}, {:z.0%}]".format(*score.interval) if score.interval else ""
    early = "" if score.ended_early is None else f"{score.ended_early:.0%}"
    return [Item(f"{score.kept:z.0%}", "number", interval), Item(early, "number")]


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
