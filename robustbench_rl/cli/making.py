"""`train` and `collect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import robustbench_rl
from robustbench_rl.cli.common import (
    Device,
    DryRun,
    Json,
    NoTrain,
    Tasks,
    keywords,
    print_json,
    print_rich,
    specs,
    working,
)
from robustbench_rl.store.rounding import returned

# Components are lists here too, so that a repeated flag is refused and not silently dropped.


def train(
    task: Tasks = None,
    agent: Annotated[list[str] | None, specs("agent", "The agent to train, or that the defense trains.")] = None,
    defense: Annotated[list[str] | None, specs("defense", "The defense to train.")] = None,
    attack: Annotated[list[str] | None, specs("attack", "The attack to train against that agent and defense.")] = None,
    protocol: Annotated[
        str | None, typer.Option(metavar="strict|paper", help="For an attack. Default: strict.")
    ] = None,
    device: Device = "auto",
    threads: Annotated[int, typer.Option(metavar="N", help="CPU threads. Only large networks gain from more.")] = 1,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="A zoo folder. Default: your cache.")] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Train one agent, defense or attack, unless its weights exist. The same command resumes."""
    with working():
        weights = robustbench_rl.train(**keywords(locals()))
    if dry_run:
        _preview(weights, as_json)
        return
    card = weights.card
    if as_json:
        print_json({"folder": weights.folder, **card.model_dump(mode="json")})
        return
    score = "" if card.validation_return is None else f" Validation return: {returned(card.validation_return)}."
    kept = card.winner or f"update {card.selected_step:,} of {card.steps:,}"
    typer.echo(f"Kept {kept} ({card.selection}).{score}")
    typer.echo(f"Weights are in {weights.folder}")


def _preview(work: list[dict[str, Any]], as_json: bool) -> None:
    from robustbench_rl.spec.preview import total

    if as_json:
        print_json(work)
        return
    last = total(each["seconds"] for each in work) if work else "Its weights exist, so there is nothing to train."
    print_rich(filter(None, [*(each["work"] for each in work), last]))


def collect(
    task: Tasks = None,
    agent: Annotated[list[str] | None, specs("agent", "The agent to roll out. Default: the task's recipe.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="Default: the recipe's, or 100,000.")] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Collection seed, 0 to 999.")] = 0,
    dataset_id: Annotated[str | None, typer.Option("--id", metavar="ID", help="The dataset's Minari id.")] = None,
    description: Annotated[str | None, typer.Option(metavar="TEXT", help="Its source and credits.")] = None,
    no_train: NoTrain = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Write one Minari dataset, unless it exists. The same command resumes."""
    with working():
        dataset = robustbench_rl.collect(**keywords(locals(), dataset_id="id"))
    if as_json:
        print_json(asdict(dataset))
        return
    sizes = f"{dataset.episodes:,} episodes, {dataset.steps:,} steps, mean return {returned(dataset.mean_return)}"
    typer.echo(f"{dataset.id}: {sizes}.\nThe dataset is in {dataset.folder}")
