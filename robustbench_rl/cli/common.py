"""What the commands share: flags, exit statuses and output."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer

from robustbench_rl.errors import InputError, describe, printable

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


def specs(flag: str, text: str) -> Any:
    return typer.Option(f"--{flag}", metavar="SPEC", help=text, show_default=False)


Tasks = Annotated[list[str] | None, specs("task", "Default: the agent's usual task.")]
Device = Annotated[
    str,
    typer.Option(
        metavar="auto|cpu|cuda", help="Where networks run. With auto, a GPU takes training and large victims."
    ),
]
Jobs = Annotated[int | None, typer.Option(metavar="N", help="Cores to use. Default: all.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run the work on.")]
NoTrain = Annotated[bool, typer.Option("--no-train", help="Refuse to train missing weights.")]
Track = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only noise, adversary, certified or standard (the papers' attacks).")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done and its cost, and do nothing.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON on stdout.")]


@contextmanager
def working(otherwise: int = FAILED) -> Iterator[None]:
    """Turn errors into one line and an exit status, and keep what plugins print off stdout."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command carries on from here.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except Exception as error:
        typer.echo("\n".join(map(printable, f"Error: {describe(error)}".split("\n"))), err=True)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else otherwise) from None


def keywords(flags: Mapping[str, Any], **renamed: str) -> dict[str, Any]:
    """A command's flags as its Python function takes them, where `--no-train` is `train=False`."""
    given = {renamed.get(name, name): value for name, value in flags.items() if name not in ("as_json", "places")}
    denied = {name.removeprefix("no_"): False for name, value in given.items() if name.startswith("no_") and value}
    return {name: value for name, value in given.items() if not name.startswith("no_")} | denied


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=1, allow_nan=False, default=str))


def print_rich(items: Iterable[Any]) -> None:
    """Strings are printed as they are. Into a file or a pipe, nothing is wrapped."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000)
    for item in items:
        console.print(item)
