"""The `robustbench-rl` command."""

import faulthandler
import io
import sys
from typing import Annotated

import typer

from robustbench_rl.cli import authoring, listing, making, publishing, scoring, shipping
from robustbench_rl.jobs.isolation import always_in_workers
from robustbench_rl.version import __version__

app = typer.Typer(
    help="Score reinforcement-learning agents and defenses under observation attacks.\n\n"
    "Try: robustbench-rl run --defense dmbp --agent cql",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(scoring.run)
app.command()(scoring.certify)
app.command()(shipping.stress)
app.command()(shipping.compare)
app.command()(shipping.export)
app.command()(making.train)
app.command()(making.collect)
app.command("list")(listing.show)
app.command()(publishing.report)
app.command()(publishing.app)
app.command()(publishing.submit)
app.command()(publishing.verify)
app.command()(authoring.new_plugin)
app.command()(authoring.check)


def _version(asked: bool) -> None:
    if asked:
        typer.echo(f"robustbench-rl {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for an encoding that has no σ
    if sys.__stderr__:
        faulthandler.enable(sys.__stderr__)  # planning runs plugins' code here too
    token = always_in_workers.set(True)
    try:
        app(prog_name="robustbench-rl")
    finally:
        always_in_workers.reset(token)
