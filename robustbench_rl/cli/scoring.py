"""`run` and `certify`."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import robustbench_rl
from robustbench_rl.cli.common import (
    BAD_INPUT,
    FAILED,
    Cluster,
    Device,
    DryRun,
    Jobs,
    Json,
    NoTrain,
    Tasks,
    Track,
    keywords,
    print_json,
    print_rich,
    specs,
    working,
)

Agents = Annotated[list[str] | None, specs("agent", "Default: the defense's or the task's usual agent.")]
Defenses = Annotated[list[str] | None, specs("defense", "'+' chains defenses, first to last.")]
Suite = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Grids from a file; flags override it.")]
Episodes = Annotated[int | None, typer.Option(metavar="N", help="Per cell. Default: the task's.")]
Seed = Annotated[int | None, typer.Option(metavar="S", help="Evaluation seed, 0 to 999. Default: 0.")]
Protocol = Annotated[str | None, typer.Option(metavar="strict|paper", help="Default: strict.")]
Rerun = Annotated[bool, typer.Option("--rerun", help="Score afresh, whatever is stored. Weights are kept.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where results are stored.")]


def run(
    task: Tasks = None,
    agent: Agents = None,
    defense: Defenses = None,
    attack: Annotated[
        list[str] | None, specs("attack", "'+' chains attacks. Default: the whole verdict, from noise to auto.")
    ] = None,
    track: Track = None,
    suite: Suite = None,
    episodes: Episodes = None,
    seed: Seed = None,
    protocol: Protocol = None,
    no_baseline: Annotated[bool, typer.Option("--no-baseline", help="Leave out the undefended agent.")] = False,
    trace: Annotated[bool, typer.Option("--trace", help="Store each cell's first episode, for the app.")] = False,
    video: Annotated[bool, typer.Option("--video", help="Film each cell's worst episode, beside no attack.")] = False,
    no_train: NoTrain = False,
    rerun: Rerun = False,
    dry_run: DryRun = False,
    device: Device = "auto",
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Out = Path("results"),
    as_json: Json = False,
) -> None:
    """Score every combination of task, agent, defense and attack.

    A SPEC is name or name:key=value,key=value, as in pgd:eps=8/255,steps=10. Repeat a flag to add a component,
    and a key to sweep it. Finished cells are reused, so the same command resumes.
    """
    with working():
        cells = robustbench_rl.run(**keywords(locals()))
    _show(cells, track, dry_run, as_json, out)


def certify(
    task: Tasks = None,
    agent: Agents = None,
    defense: Defenses = None,
    radius: Annotated[list[float] | None, typer.Option(metavar="R", help="Repeatable. Default: 0 to 5σ.")] = None,
    target: Annotated[float | None, typer.Option(metavar="RETURN", help="Also find this return's radius.")] = None,
    confidence: Annotated[float, typer.Option(metavar="P", help="That all the bounds hold together.")] = 0.95,
    band: Annotated[str, typer.Option(metavar="order|dkw|clopper-pearson", help="Choose before you look.")] = "order",
    track: Annotated[str | None, typer.Option(metavar="certified", help="Add its radii, and rank.")] = None,
    suite: Suite = None,
    episodes: Episodes = None,
    seed: Seed = None,
    no_train: NoTrain = False,
    rerun: Rerun = False,
    dry_run: DryRun = False,
    device: Device = "auto",
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: Out = Path("results"),
    returns: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own: .npy, JSON, CSV or text.")] = None,
    sigma: Annotated[float | None, typer.Option(metavar="S", help="With --returns: the smoothing noise.")] = None,
    min_return: Annotated[float | None, typer.Option(metavar="A", help="With --returns: a known floor.")] = None,
    max_return: Annotated[float | None, typer.Option(metavar="B", help="With --returns: a known maximum.")] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME|N", help="With --returns: which column.")] = None,
    as_json: Json = False,
    # The rest of run's flags. They are accepted at their only possible values, and otherwise refused with the reason.
    attack: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    protocol: Annotated[str | None, typer.Option(hidden=True)] = None,
    no_baseline: Annotated[bool, typer.Option("--no-baseline", hidden=True)] = False,
) -> None:
    """Prove lower bounds on a smoothed victim's return.

    They hold under every attack whose ℓ₂ norm over the whole episode is within the radius. The victim's first
    filter must be smoothing, as in --defense camp or --defense smoothing:sigma=0.1+dmbp.
    """
    with working():
        cells = robustbench_rl.certify(**keywords(locals() | {"no_baseline": False}))
    _show(cells, track, dry_run, as_json, None if returns else out)


def _show(cells: list[Any], track: str | None, dry_run: bool, as_json: bool, out: Path | None) -> None:
    """Print the cells, and exit with the status that they call for."""
    if as_json:
        print_json(cells if dry_run else [cell.model_dump(mode="json") for cell in cells])
    else:
        from robustbench_rl.printing.verdict import show
        from robustbench_rl.progress import Reporter

        print_rich(_preview(cells) if dry_run else show(cells, track, out, Reporter().warn))
    if dry_run:
        skipped = [cell["reason"] for cell in cells if cell["action"] == "skip"]
    else:
        skipped = [cell.reason for cell in cells if cell.status == "skipped"]
        if out:
            folder = out.expanduser().resolve()
            typer.echo(f"\nResults are in {folder}", err=as_json)
            typer.echo(f"To browse them: {shlex.join(['robustbench-rl', 'app', str(folder)])}", err=as_json)
        if failed := [cell.reason for cell in cells if cell.status == "failed"]:
            typer.echo(f"Error: {len(failed)} of {len(cells)} cells failed. The first: {failed[0]}", err=True)
            raise typer.Exit(FAILED)
    if len(skipped) == len(cells):
        typer.echo(f"Error: nothing could run: {skipped[0]}", err=True)
        raise typer.Exit(BAD_INPUT)


def _preview(cells: list[dict[str, Any]]) -> Iterator[str]:
    from robustbench_rl.spec.preview import total

    for cell in cells:
        yield "{action:<6}{agent} + {defense} under {attack} on {task}, {episodes} episodes".format(**cell)
    yield ""
    lines = ((cell["action"], line) for cell in cells if cell["reason"] for line in cell["reason"].split("; "))
    yield from (f"{action}: {line}" for action, line in dict.fromkeys(lines))
    counts = Counter(cell["action"] for cell in cells)
    yield (f"{len(cells)} cells: " + ", ".join(f"{count} to {action}" for action, count in counts.items()) + ".")
    yield from filter(None, [total(cell["seconds"] for cell in cells)])
