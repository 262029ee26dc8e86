"""`stress` and `compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import robustbench_rl
from robustbench_rl.cli.common import BAD_INPUT, FAILED, Json, print_json, working


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The folder of the last checkpoint's results.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The folder of the new one's.")],
    allow: Annotated[float, typer.Option(metavar="SHARE", help="A loss of this share of the return passes.")] = 0.005,
    as_json: Json = False,
) -> None:
    """Say whether new results are significantly worse than old ones, for a step in CI.

    The exit status is 1 only if they are. It is 2 if nothing can be compared, or a cell failed in NEW.
    """
    with working(otherwise=BAD_INPUT):
        from robustbench_rl.printing.comparison import lines

        found = robustbench_rl.compare(old, new, allow=allow)
    if as_json:
        print_json(asdict(found))
    else:
        typer.echo("\n".join(lines(found)))
    if found.worse:
        raise typer.Exit(FAILED)
    if found.failed:
        typer.echo(f"Error: {len(found.failed)} of the old cells failed in {new}, so it has not passed.", err=True)
        raise typer.Exit(BAD_INPUT)
