"""The list that `run`, `certify` and `load_results` return, which a notebook shows as a table."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

from robustbench_rl.board.units import interval_notes
from robustbench_rl.errors import printable
from robustbench_rl.printing.table import brief
from robustbench_rl.store.certificate import Bounds, SampleCertificate
from robustbench_rl.store.naming import shortened, spec_names, with_labels_shared
from robustbench_rl.store.rounding import returned, rounded_down
from robustbench_rl.store.schema import ROLES, Result

MAX_ROWS = 60
SCORE, RETURN, CERTIFIED = "Normalised score [95% interval]", "Mean return [95% interval]", "Certified (radius: bound)"
COLUMNS = ("Task", "Agent", "Defense", "Attack", "Protocol", "Seed", "Episodes", SCORE, RETURN, CERTIFIED, "Notes")


class ResultList(list[Any]):
    def _repr_html_(self) -> str | None:
        """None, so that it shows as any list does, if it is empty or has been given something else."""
        if not self or not all(isinstance(each, Result | SampleCertificate) for each in self):
            return None
        cells = with_labels_shared([each for each in self if isinstance(each, Result)])[:MAX_ROWS]
        names = {"task": shortened(each.task for each in cells)} | {role: spec_names(cells, role) for role in ROLES}
        rows = [_row(each, names) for each in cells] + [_sample(each) for each in self if not isinstance(each, Result)]
        header = [name for name in COLUMNS if any(row.get(name) for row in rows)]
        body = "".join(_line("td", (row.get(name, "") for name in header)) for row in rows)
        more = f"<p>These are the first {len(rows)} of {len(self):,}. to_frame gives them all.</p>"
        # The classes keep MathJax from reading a name's dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{_line("th", header)}</thead><tbody>{body}'
        notes = "".join(f"<p>{note}</p>" for note in interval_notes(cells))
        return f"{table}</tbody></table>{notes}{more * (len(self) > len(rows))}"


def _line(tag: str, texts: Iterable[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(printable(text))}</{tag}>' for text in texts)}</tr>"


def _row(result: Result, names: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    attacker = result.provenance.attacker
    winner = f"strongest member: {attacker.winner}" if attacker and attacker.winner else None
    return {role.title(): names[role][getattr(result, role)] for role in names} | {
        "Attack": result.attack,
        "Protocol": result.protocol,
        "Seed": str(result.seed),
        "Episodes": f"{result.episodes:,}",
        SCORE if result.provenance.references else RETURN: brief(result),
        CERTIFIED: _bounds(result) if isinstance(result, Bounds) else "",
        "Notes": "; ".join(filter(None, [result.reason, *result.flags, winner])),
    }


def _sample(sample: SampleCertificate) -> dict[str, str]:
    interval = f" [{', '.join(map(returned, sample.ci95))}]" if sample.ci95 else ""
    return {"Episodes": f"{sample.episodes:,}", RETURN: returned(sample.mean) + interval, CERTIFIED: _bounds(sample)}


def _bounds(bounds: Bounds) -> str:
    pairs = zip(bounds.radii, bounds.certified or bounds.certified_median or (), strict=False)
    listed = ", ".join(f"{radius:g}: {'none' if bound is None else rounded_down(bound)}" for radius, bound in pairs)
    return listed and f"{'mean' if bounds.certified else 'median'} return at {listed}"
