"""What a dry run says: what would be done with each cell, and what must be trained or collected first."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from robustbench_rl.progress import roughly
from robustbench_rl.spec.attackers import AttackTraining, is_fitted
from robustbench_rl.spec.catalog import NOTHING, Catalog
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import AttackChoice, Protocol, TaskChoice
from robustbench_rl.spec.datasets import STEPS_PER_SECOND, collector, to_collect
from robustbench_rl.spec.plan import Planner
from robustbench_rl.spec.reuse import StoredCells, other_conditions
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.spec.trainings import Training
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.schema import Result


class Preparation(NamedTuple):
    work: str
    seconds: float | None
    """Roughly, on one CPU core. None where its plugin gives no estimate."""


def preview(planner: Planner, stored: StoredCells, device: str | None, may_train: bool) -> list[dict[str, Any]]:
    """A row for each cell, whose `seconds` are those of the preparations that no earlier row has. Nothing is run."""
    rows, counted, results = [], set[Preparation](), dict[Cell, Result | None]()
    for cell in planner.cells:
        below = planner.below(cell)
        if below and all(each in results for each in below) and planner.ends_ladder(*map(results.get, below)):
            results[cell] = None
            continue
        plan, work, detail = planner.plan(cell), [], None
        found = None if plan.obstacle or plan.missing else stored.scored(cell, plan.blank())
        if plan.obstacle:
            action, detail = "skip" if plan.obstacle.status == "skipped" else "fail", plan.obstacle.reason
        elif found and stored.serves(cell, found):
            action, changes, results[cell] = "reuse", other_conditions(found, device), found
            detail = changes and f"{changes}. --rerun scores afresh"
        elif plan.missing and cell.optional and not may_train:
            action, detail = "skip", str(plan.missing[0].refusal())
        else:
            action = "train" if plan.missing else "run"
            needed = [*_collection(cell.victim.task)] if cell.threat.units == "std" else []
            work = preparations(for_cell(cell.victim, cell.attack, cell.protocol) if plan.missing else [], needed)
            detail = "; ".join(each.work for each in work) or None
        new = [each.seconds for each in work if each not in counted]
        counted.update(work)
        seconds = None if None in new else round(sum(filter(None, new)))
        rows.append(cell.specs | cell.settings | {"action": action, "reason": detail, "seconds": seconds})
    return rows


def for_cell(victim: VictimSpec, attack: AttackChoice | None, protocol: Protocol = "strict") -> list[Trainable]:
    """The trainings that a victim and its attacker lack."""
    weights = {each.key: found for each in victim.trainings if (found := each.find())}
    missing: list[Trainable] = [each for each in victim.trainings if each.key not in weights]
    if attack and is_fitted(attack):
        attacker = AttackTraining(victim, attack, protocol, weights).shared
        missing += [attacker] if missing or not attacker.find() else []
    return missing


def preparations(trainings: Iterable[Trainable], first: Iterable[Preparation] = ()) -> list[Preparation]:
    """In order, with their datasets and teachers, and each once."""
    return [*dict.fromkeys([*first, *(each for training in trainings for each in _making(training))])]


def total(seconds: Iterable[float | None]) -> str | None:
    known = [*seconds]
    unknown = ", and more where a trainer gives no estimate" if None in known else ""
    if not (summed := sum(filter(None, known))):
        return None
    return f"In all, training and collecting take {roughly(summed)} on one CPU core{unknown}."


def _making(training: Trainable) -> Iterator[Preparation]:
    if training.uses_dataset:
        yield from _collection(training.task)
    for teacher in _teachers(training):
        yield from _making(teacher)
    yield Preparation(f"{training.label}: {training.cost}", training.seconds)


def _teachers(pupil: Trainable) -> Iterator[Trainable]:
    catalog, agent = Catalog(), pupil.roles.get("agent")
    yield from (each for each in (pupil.needed if isinstance(pupil, Training) else ()) if not each.find())
    if isinstance(pupil, Training) and pupil.original:
        yield from for_cell(VictimSpec(pupil.task, pupil.original, ()), None)
    for specs in pupil.teachers.declared:
        if isinstance(pupil, AttackTraining) and specs.keys() == {"attack"}:
            teacher = pupil.sibling(specs["attack"])
            yield from for_cell(pupil.victim, teacher.attack, pupil.protocol)
        elif specs.keys() == {"filter"}:
            (chain,) = catalog.defenses(specs["filter"], pupil.task.built)
            filters = (Training(pupil.task, None, each) for each in chain if each.plugin.trainer)
            yield from (each for each in filters if not each.find())
        elif (name := specs.get("agent", agent and agent.spec)) and specs.keys() != {"attack"}:
            victim = catalog.victim(pupil.task, name, specs.get("defense", NOTHING))
            attack = catalog.attacks(specs["attack"], pupil.task.built)[0] if "attack" in specs else None
            missing = for_cell(victim, attack)
            yield from (each for each in missing if not (isinstance(each, Training) and each.label == pupil.label))


def _collection(task: TaskChoice) -> Iterator[Preparation]:
    if recipe := to_collect(task):
        if agent := collector(task):
            yield from preparations(for_cell(Catalog().victim(task, agent.spec), None))
        steps = sum(part.steps for part in recipe.parts)
        seconds = steps / STEPS_PER_SECOND
        yield Preparation(f"collect {recipe.id}: {steps:,} steps, {roughly(seconds)} on one CPU core", seconds)
