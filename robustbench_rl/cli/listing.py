"""`list`."""

import shutil
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from robustbench_rl.cli.common import Json, print_json, working
from robustbench_rl.errors import InputError, hint

SECTIONS = ("tasks", "agents", "defenses", "attacks", "zoo")


def show(
    section: Annotated[
        str | None, typer.Argument(metavar=f"[{'|'.join(SECTIONS)}]", help="One kind, with its keys.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the installed components and trained weights."""
    from robustbench_rl.registry.discovery import installed
    from robustbench_rl.spec import listing

    with working():
        if section and section.lower() not in SECTIONS:
            raise InputError(f"cannot list '{section}'. {hint(section.lower(), SECTIONS)}")
        names = [section.lower()] if section else SECTIONS
        found = {name: list(listing.zoo() if name == "zoo" else listing.components(name)) for name in names}
    for problem in installed().problems:
        typer.echo(f"Warning: {problem}", err=True)
    if as_json:
        print_json([item for items in found.values() for item in items])
        return
    for name, items in found.items():
        typer.echo(typer.style(name, bold=True))
        rows = [row for item in items for row in (_weights(item) if name == "zoo" else _component(item, bool(section)))]
        indent = max((len(label) for label, _ in rows), default=0) + 4
        width = max(shutil.get_terminal_size((120, 0)).columns, indent + 30)
        for label, text in rows:
            typer.echo(textwrap.fill(f"  {label}".ljust(indent) + text, width, subsequent_indent=" " * indent))
        typer.echo()
    if not section:
        typer.echo("For each component's keys: robustbench-rl list agents (or tasks, defenses, attacks)")


def _component(item: dict[str, Any], with_keys: bool) -> Iterator[tuple[str, str]]:
    yield item["name"], item["summary"]
    for key, about in item["keys"].items() if with_keys else ():
        default = about["default"]
        shown = "" if default is None else f"={str(default).lower() if isinstance(default, bool) else default}"
        yield f"  {key}{shown}", about["description"] or ""


def _weights(item: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if item["problem"]:
        yield item["name"], item["problem"]
    else:
        score = "" if item["validation_return"] is None else f", validation return {item['validation_return']:.0f}"
        yield item["name"], f"on {item['task']}: {item['steps']:,} updates{score}"
