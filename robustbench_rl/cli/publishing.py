"""`report`, `app`, `submit` and `verify`."""

import sys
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
    Jobs,
    Json,
    Track,
    keywords,
    print_json,
    working,
)
from robustbench_rl.errors import InputError, printable


def folders(text: str) -> Any:
    return typer.Argument(metavar="[DIR]...", help=text, show_default=False)


def report(
    places: Annotated[list[Path] | None, folders("Default: results; if there is none, the published results.")] = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="table|markdown|csv|latex|html|pdf|svg|png", help="Default: by --output, or table."
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: stdout.")] = None,
    task: Annotated[
        list[str] | None, typer.Option(metavar="SPEC", help="Only these environments, or tasks with a dataset.")
    ] = None,
    protocol: Annotated[str | None, typer.Option(metavar="strict|paper", help="Only this protocol.")] = None,
    view: Annotated[
        list[str] | None, typer.Option(metavar="scores|certificates|paper|failures", help="Default: the first two.")
    ] = None,
    published: Annotated[bool, typer.Option("--published", help="Add the published results.")] = False,
    attack: Annotated[
        list[str] | None, typer.Option(metavar="SPEC", help="Repeatable: the columns of one table for all tasks.")
    ] = None,
    track: Annotated[
        str | None,
        typer.Option(
            metavar="adversary|noise|certified|standard",
            help="Only this track. Default: adversary, with others beside it.",
        ),
    ] = None,
    entry: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Repeatable: only these, as in 'CQL + DMBP'.")
    ] = None,
    variants: Annotated[bool, typer.Option("--variants", help="Add the published ablations and variants.")] = False,
) -> None:
    """Write the leaderboard's tables or its web page, or draw its curves."""
    with working():
        made = robustbench_rl.report(*places or [], **keywords(locals(), kind="format"))
        if not output and isinstance(made, bytes) and sys.__stdout__ and sys.__stdout__.isatty():
            raise InputError(f"a {kind} cannot be shown here. Name a file with --output")
    if output:
        typer.echo(f"Wrote {output}", err=True)
    else:
        typer.echo(made, nl=False)


def app(
    places: Annotated[list[Path] | None, folders("Your own results. Default: results, if it is there.")] = None,
    port: Annotated[int | None, typer.Option(metavar="N", min=1, max=65_535, help="Default: 8501.")] = None,
    no_published: Annotated[bool, typer.Option("--no-published", help="Show only your own results.")] = False,
) -> None:
    """Serve the leaderboard on 127.0.0.1, with your results beside the published ones."""
    with working():
        from robustbench_rl.dashboard.launcher import launch

        launch([place.expanduser() for place in places or []], port, published=not no_published)


def submit(
    places: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The results to submit.")],
    to: Annotated[Path, typer.Option(metavar="DIR", help="A clone's leaderboards folder.")] = Path("leaderboards"),
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check them, and file nothing.")] = False,
    track: Track = None,
    as_json: Json = False,
) -> None:
    """Check results for completeness and protocol, and file them for a pull request."""
    with working():
        done = robustbench_rl.submit(*places, to=to, dry_run=dry_run, track=track)
    if as_json:
        print_json(vars(done))
        return
    filed = f"{len(done.filed):,} {'would be' if dry_run else 'were'} filed in {to}"
    typer.echo(f"All {len(done.filed) + done.present:,} results pass. {filed}; {done.present:,} were there already.")
    for task, reason in done.unbuilt.items():
        typer.echo(printable(f"Those of {task} were only partly checked: {reason}"))
    if done.self_reported and done.filed:
        typer.echo(
            f"{done.self_reported:,} rest on a plugin, weights or files that the project does not hold. "
            "The board marks them self-reported until a maintainer has run them again."
        )
    if done.filed and not dry_run:
        typer.echo("Commit them and open a pull request, as CONTRIBUTING.md describes.")


def verify(
    places: Annotated[list[Path] | None, folders("Folders or files. Default: the published results.")] = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Only this many cells, drawn at random.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Makes that draw repeatable.")] = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="Only the first N episodes of each.")] = None,
    max_seconds: Annotated[float | None, typer.Option(metavar="T", help="Only cells that took no longer.")] = None,
    trust: Annotated[bool, typer.Option("--trust", help="Import and run the code that the results name.")] = False,
    train: Annotated[bool, typer.Option("--train", help="Train weights that are missing.")] = False,
    record: Annotated[
        bool, typer.Option("--record", help="For maintainers: rerun what is self-reported, and list what agrees.")
    ] = False,
    device: Device = "auto",
    jobs: Jobs = None,
    cluster: Cluster = None,
    as_json: Json = False,
) -> None:
    """Run stored results again from their specs, and say whether the scores agree."""
    with working():
        verdicts = robustbench_rl.verify(*places or [], **keywords(locals()))
    if as_json:
        named = {"kind", "task", "agent", "defense", "attack", "protocol", "seed", "labels"}
        print_json([vars(each) | {"result": each.result.model_dump(include=named)} for each in verdicts])
    else:
        for line in _lines(verdicts):
            typer.echo(printable(line))
    statuses = {each.status for each in verdicts}
    if "disagrees" in statuses:
        raise typer.Exit(FAILED)
    if "agrees" not in statuses:
        typer.echo(f"Error: nothing could be verified: {printable(verdicts[0].reason or '')}", err=True)
        raise typer.Exit(BAD_INPUT)


def _lines(verdicts: list[Any]) -> Iterator[str]:
    for each in verdicts:
        yield f"{each.status:<11}{each.result.label}"
        if each.detectable is not None:
            means = f"stored {each.stored_mean:.5g}, rerun {each.rerun_mean:.5g}, over {each.episodes:,} episodes"
            share = f" ({each.detectable / abs(each.rerun_mean):.1%})" if each.rerun_mean else ""
            yield f"{'':<11}{means}; smallest detectable gap {each.detectable:.3g}{share}"
        if each.reason:
            yield f"{'':<11}{each.reason}"
    counts = Counter(each.status for each in verdicts)
    yield ""
    yield f"{counts['agrees']} agree, {counts['disagrees']} disagree, and {counts['unverified']} could not be verified."
    yield "The tests share a 5% level. A detectable gap, in mean return, would be found four times in five."
