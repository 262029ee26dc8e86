"""A method's bundled weights: a table of their cards, and a figure of their validation scores."""

import io
import re
import textwrap
from statistics import fmean

from generators.markdown import code, folded, paragraph, shell
from generators.published import cards, names
from robustbench_rl.files import digest
from robustbench_rl.grouping import grouped
from robustbench_rl.registry.specs import without

DRAWING = 2
"""Raise it when `draw` changes, so that every figure is drawn again."""
COLUMNS, MAX_PANELS, MAX_SERIES, MAX_SPEC = 3, 12, 8, 60


def cards_of(plugin):
    """An ensemble's card holds its winner's curve, so it counts for both."""
    if plugin.kind == "attack":
        return [card for card in cards() if plugin.name in names(card.attack) + names(card.winner)]
    own = [card for card in cards() if not card.attack and plugin.name in names(getattr(card, plugin.kind))]
    return [card for card in own if plugin.kind == "defense" or not card.defense]


def section(plugin):
    if not (found := cards_of(plugin)):
        yield "The zoo has no weights for it. `run` trains them when they are first needed."
        return
    if drawn := panels(plugin):
        yield f"![Validation scores of {plugin.name} during training](curves/{plugin.name}.svg)"
        best = "The victim's return is shown, so lower is stronger. " if plugin.kind == "attack" else ""
        yield paragraph(
            f"Each line is one set of weights in the zoo, scored on validation seeds as it trained. {best}"
            "The dot marks the checkpoint that was kept. Training seeds of one spec share a colour."
        )
        count = sum(len(curves) for *_, series in drawn for curves in series.values())
        if count < (total := sum(bool(card.validations) for card in found)):
            yield f"The figure has room for {count} of the {total} curves."
    yield paragraph(
        "The table gives means over training seeds. The minutes are those that the cards record, on various machines "
        "that were doing other work too. The validation score is that of the best checkpoint, so it is optimistic."
    )
    rows = []
    for (task, label), seeds in sorted(grouped(found, lambda card: (card.task, _label(card))).items()):
        means = [fmean(values) for values in zip(*((c.steps, c.seconds / 60) for c in seeds), strict=True)]
        scores = [score for score in map(_kept, seeds) if score is not None]
        score = _short(fmean(scores)) if scores else "–"
        rows.append([code(task), label, len(seeds), f"{means[0]:,.0f}", f"{means[1]:.1f}", score])
    yield folded("Weights", ["Task", "Weights", "Seeds", "Updates", "Minutes", "Validation score"], *rows)
    yield "Each card holds the command that made its weights, such as:"
    yield shell(min((card.command for card in found), key=len))


def panels(plugin):
    """All that a figure shows, as JSON values: a title, the measure, and each label's curves with their kept points."""
    if getattr(plugin, "ensemble", None):
        return []
    found = []
    for title, group in sorted(grouped((c for c in cards_of(plugin) if c.validations), _title).items())[:MAX_PANELS]:
        series = {
            label: [[sorted(card.validations.items()), [card.selected_step, _kept(card)]] for card in seeds]
            for label, seeds in sorted(grouped(group, _series).items())[:MAX_SERIES]
        }
        found.append([title, "Validation score" if group[0].validation_return is None else "Validation return", series])
    return found


def stamp(data):
    """What a figure's file says of its data. The rest of the file depends on Matplotlib's version."""
    return f"data {digest([DRAWING, data])}"


def draw(data):
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    from robustbench_rl.board.formats.plots import STYLE

    columns, rows = min(COLUMNS, len(data)), -(-len(data) // COLUMNS)
    labels = dict.fromkeys(label for *_, series in data for label in series)
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": "curves", "font.sans-serif": ["DejaVu Sans"], "font.size": 9}):
        figure = Figure((3.2 * columns + 0.4, 2.6 * rows), layout="constrained")
        for place, (title, measure, series) in enumerate(data):
            axes = figure.add_subplot(rows, columns, place + 1)
            for number, (label, curves) in enumerate(series.items()):
                colour = f"C{[*labels].index(label) if len(labels) <= 10 else number}"
                for points, kept in curves:
                    (line,) = axes.plot(*zip(*points, strict=True), color=colour, linewidth=1.2, alpha=0.85)
                    axes.plot(*kept, "o", color=colour, markersize=4)
                line.set_label(label)
            axes.set(xlabel="Updates", ylabel=measure, xlim=0)
            axes.set_title(title, fontsize=9)
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            if len(labels) > 1:
                axes.legend(fontsize=7, framealpha=0.7, edgecolor="none")
        figure.savefig(file := io.StringIO(), format="svg", metadata={"Description": stamp(data), "Date": None})
    return _minified(file.getvalue())


def _minified(svg):
    """Without indents, groups' names, or thousandths of a point. The text between the tags is untouched."""
    svg = re.sub(r'<g id="[^"]*"', "<g", re.sub(r" *\n *", "\n", svg))
    return re.sub(r"<[^>]*>", lambda tag: re.sub(r"(?<=\d\.\d\d)\d+", "", tag[0]), svg)


def _kept(card):
    return card.validations.get(card.selected_step) if card.validation_return is None else card.validation_return


def _short(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _victim(card):
    """A defense may give its agent more keys than a legend has room for."""
    specs = [without(spec, "seed") for spec in (card.agent, card.defense) if spec and spec != "none"]
    return " + ".join(spec if len(spec) <= MAX_SPEC else f"{names(spec)[0]}:…" for spec in specs)


def _label(card):
    if not card.attack:
        return code(_victim(card))
    return f"{code(_series(card))} against {code(_victim(card))}" + (
        f", won by {code(card.winner)}" * bool(card.winner)
    )


def _series(card):
    return without(card.attack, "seed") if card.attack else _victim(card)


def _title(card):
    task = card.task.partition(":")[0]
    return f"{task}\n{textwrap.shorten(_victim(card), 45, placeholder='…')}" if card.attack else task
