"""`stress`, `compare` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import robustbench_rl
from robustbench_rl.cli.common import (
    BAD_INPUT,
    FAILED,
    Cluster,
    Device,
    Jobs,
    Json,
    NoTrain,
    Tasks,
    keywords,
    print_json,
    specs,
    working,
)
from robustbench_rl.cli.scoring import Agents, Defenses, Out, Protocol, Rerun, Seed
from robustbench_rl.errors import printable


def stress(
    task: Tasks = None,
    agent: Agents = None,
    defense: Defenses = None,
    fault: Annotated[
        list[str] | None, specs("fault", "Repeatable. Default: every fault, and the task's adversary.")
    ] = None,
    keep: Annotated[float, typer.Option(metavar="SHARE", help="Of the clean return, above the lowest.")] = 0.9,
    output: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write the report as a page.")] = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="For each size. Default: 20.")] = None,
    seed: Seed = None,
    protocol: Protocol = None,
    no_train: NoTrain = False,
    rerun: Rerun = False,
    device: Device = "auto",
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Out = Path("stress-results"),
    as_json: Json = False,
) -> None:
    """Find how large each fault of sensors, actuators and physics may be before one victim loses its return.

    A size in a fault's SPEC is the farthest that is tried, as in physics:mass=2. The same command resumes.
    """
    with working():
        found = robustbench_rl.stress(**keywords(locals()))
    if as_json:
        print_json(asdict(found))
    else:
        from robustbench_rl.tolerances.tables import text

        typer.echo(text(found))
    if output:
        typer.echo(f"Wrote {output}", err=True)
    for name, reason in found.failed.items():
        typer.echo(printable(f"Error: {name} failed: {reason}"), err=True)
        raise typer.Exit(FAILED)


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


def export(
    output: Annotated[Path, typer.Option(metavar="FILE", help="FILE.onnx, or FILE.pt2 for torch.export.")],
    task: Tasks = None,
    agent: Annotated[list[str] | None, specs("agent", "The agent, as for run.")] = None,
    defense: Annotated[list[str] | None, specs("defense", "Its defenses, joined by +. Default: none.")] = None,
    no_train: NoTrain = False,
    device: Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where missing weights are trained.")] = "auto",
    as_json: Json = False,
) -> None:
    """Write one victim, filters included, as a file that runs without this package.

    The file is a function from observation and state to action and next_state. A state of zeros starts an episode.
    """
    with working():
        written = robustbench_rl.export(**keywords(locals()))
    if as_json:
        print_json(asdict(written))
    else:
        typer.echo("\n".join(map(printable, str(written).split("\n"))))
