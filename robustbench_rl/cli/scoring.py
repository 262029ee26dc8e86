"""`run`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import robustbench_rl
from robustbench_rl.cli.common import BAD_INPUT, FAILED, Device, Json, NoTrain, print_json, print_rich, specs, working


def run(
    task: Annotated[list[str] | None, specs("task", "Default: the agent's usual task.")] = None,
    agent: Annotated[list[str] | None, specs("agent", "Default: the defense's or the task's usual agent.")] = None,
    defense: Annotated[list[str] | None, specs("defense", "'+' chains defenses, first to last.")] = None,
    attack: Annotated[list[str] | None, specs("attack", "Default: the task's standard attacks.")] = None,
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Grids from a file; flags override it.")
    ] = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="Per cell. Default: the task's.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Evaluation seed, 0 to 999. Default: 0.")] = None,
    protocol: Annotated[str | None, typer.Option(metavar="strict|paper", help="Default: strict.")] = None,
    no_baseline: Annotated[bool, typer.Option("--no-baseline", help="Leave out the undefended agent.")] = False,
    no_train: NoTrain = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and do nothing.")] = False,
    device: Device = "auto",
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Worker processes. Default: one a core.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where results are stored.")] = Path("results"),
    as_json: Json = False,
) -> None:
    """Score every combination of task, agent, defense and attack.

    A SPEC is name or name:key=value,key=value, as in pgd:eps=8/255,steps=10. Repeat a flag to add a component,
    and a key to sweep it. Finished cells are reused, so the same command resumes.
    """
    with working():
        cells = robustbench_rl.run(
            task=task or None,
            agent=agent or None,
            defense=defense or None,
            attack=attack or None,
            suite=suite,
            episodes=episodes,
            seed=seed,
            protocol=protocol,
            baseline=False if no_baseline else None,
            train=not no_train,
            dry_run=dry_run,
            device=device,
            jobs=jobs,
            out=out,
        )
    if dry_run:
        print_json(cells) if as_json else print_rich(_preview(cells))
        skipped = all(cell["action"] == "skip" for cell in cells)
    else:
        from robustbench_rl.results.table import tables

        print_json([cell.model_dump(mode="json") for cell in cells]) if as_json else print_rich(tables(cells))
        typer.echo(f"\nResults are in {out.expanduser().resolve()}", err=as_json)
        if failed := [cell for cell in cells if cell.status == "failed"]:
            typer.echo(f"Error: {len(failed)} of {len(cells)} cells failed. The first: {failed[0].reason}", err=True)
            raise typer.Exit(FAILED)
        skipped = all(cell.status == "skipped" for cell in cells)
    if skipped:
        reason = cells[0]["reason"] if dry_run else cells[0].reason
        typer.echo(f"Error: nothing could run: {reason}", err=True)
        raise typer.Exit(BAD_INPUT)


def _preview(cells: list[dict[str, Any]]) -> Iterator[str]:
    for cell in cells:
        yield "{action:<6}{agent} + {defense} under {attack} on {task}, {episodes} episodes".format(**cell)
    yield ""
    for reason in dict.fromkeys((cell["action"], cell["reason"]) for cell in cells if cell["reason"]):
        yield "{}: {}".format(*reason)
    counts = Counter(cell["action"] for cell in cells)
    yield (f"{len(cells)} cells: " + ", ".join(f"{count} to {action}" for action, count in counts.items()) + ".")
