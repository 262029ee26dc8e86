"""`list`."""

import re
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated, Any

import typer

from robustbench_rl.cli.common import Json, print_json, working
from robustbench_rl.errors import InputError, hint
from robustbench_rl.grouping import grouped

SECTIONS = ("tasks", "agents", "defenses", "attacks", "zoo")
CREDIT = re.compile(r" \([^()]+ \d{4}\)$")  # the plain list is shorter without it


def show(
    section: Annotated[
        str | None, typer.Argument(metavar=f"[{'|'.join(SECTIONS)}]", help="One kind with its keys, or the weights.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the installed components, or the trained weights."""
    from robustbench_rl.registry.discovery import installed
    from robustbench_rl.spec import listing

    with working():
        if section and section.lower() not in SECTIONS:
            raise InputError(f"cannot list '{section}'. {hint(section.lower(), SECTIONS)}")
        names = [section.lower()] if section else SECTIONS if as_json else SECTIONS[:-1]
        found = {name: list(listing.zoo() if name == "zoo" else listing.components(name)) for name in names}
    for problem in installed().problems:
        typer.echo(f"Warning: {problem}", err=True)
    if as_json:
        print_json([item for items in found.values() for item in items])
        return
    width = max(shutil.get_terminal_size((120, 0)).columns, 60)
    for name, items in found.items():
        typer.echo(typer.style(name, bold=True))
        if name == "zoo":
            rows = list(_weights(items))
        elif name == "tasks" and not section:
            rows = [("", ", ".join(item["name"] for item in items))]
        else:
            rows = [row for item in items for row in _component(item, bool(section))]
        indent = min(max((len(label) + 4 for label, _ in rows if label), default=2), width // 3)
        for label, text in rows:
            line = (f"  {label}  " if label else "").ljust(indent) + text
            typer.echo(textwrap.fill(line, width, subsequent_indent=" " * indent, break_on_hyphens=False))
        typer.echo()
    if not section:
        typer.echo("For each component's keys: robustbench-rl list agents (or tasks, defenses, attacks)")
        typer.echo("For the trained weights: robustbench-rl list zoo")
    elif "zoo" in found:
        typer.echo("For each set of weights, with its folder and its command: robustbench-rl list zoo --json")
    elif "tasks" not in found:
        typer.echo("A task, a preset or an effort may change these defaults. A result records the values it used.")


def _component(item: dict[str, Any], with_keys: bool) -> Iterator[tuple[str, str]]:
    yield item["name"], item["summary"] if with_keys else CREDIT.sub("", item["summary"])
    for key, about in item["keys"].items() if with_keys else ():
        default = about["default"]
        shown = "" if default is None else f"={str(default).lower() if isinstance(default, bool) else default}"
        yield f"  {key}{shown}", about["description"] or ""


def _weights(items: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    """A row for each task, which counts its weights by method, and then one for each damaged folder."""
    for task, members in grouped([item for item in items if not item["problem"]], itemgetter("task")).items():
        methods = Counter(_method(item) for item in members if not item["attack"])
        parts = [f"{name} ({count})" if count > 1 else name for name, count in sorted(methods.items())]
        if attackers := len(members) - methods.total():
            parts.append(f"{attackers:,} {'attacker' if attackers == 1 else 'attackers'}")
        yield task, ", ".join(parts)
    yield from (("damaged", item["problem"]) for item in items if item["problem"])


def _method(item: dict[str, Any]) -> str:
    return "+".join(spec.partition(":")[0] for spec in (item["agent"], item["defense"]) if spec)
