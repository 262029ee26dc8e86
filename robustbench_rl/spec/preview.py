"""The work that comes before a cell, as a dry run lists it."""

from collections.abc import Iterator

from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.datasets import collector, to_collect
from robustbench_rl.spec.plan import Plan
from robustbench_rl.spec.trainings import Trainable


def preparations(plan: Plan, cell: Cell) -> Iterator[str]:
    """What must be trained or collected before the cell can be scored, in order and with its cost."""
    task, missing = cell.victim.task, plan.missing_for(cell)
    if (cell.threat.units == "std" or any(each.uses_dataset for each in missing)) and (collect := to_collect(task)):
        if agent := collector(task):
            listed = {each.label for each in missing}
            trainings = Catalog().victim(task, agent.spec).trainings
            yield from (_line(each) for each in trainings if each.label not in listed and not each.find())
        yield collect
    yield from map(_line, missing)


def _line(training: Trainable) -> str:
    return f"{training.label}: {training.cost}"
