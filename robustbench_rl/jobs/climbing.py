"""Running a ladder from its lowest budget up. A victim that is at the floor is spared the rest."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from robustbench_rl.grouping import grouped
from robustbench_rl.jobs.runner import Runner
from robustbench_rl.progress import Reporter
from robustbench_rl.spec.cells import Cell
from robustbench_rl.store.limits import at_floor
from robustbench_rl.store.schema import Result


def climb(
    cells: Sequence[Cell], runner_for: Callable[[list[Cell]], Runner], reporter: Reporter, *, dry_run: bool
) -> dict[Cell, Any]:
    """The result, or the preview, of each cell that is needed, in their order. A dry run goes by what is stored."""
    found: dict[Cell, Any] = {}
    clean: dict[Hashable, Result] = {}
    fallen: set[Hashable] = set()
    rungs = grouped(cells, lambda cell: cell.rung)
    for rung in sorted(rungs):
        if not (needed := [cell for cell in rungs[rung] if _climber(cell) not in fallen]):
            continue
        runner = runner_for(needed)
        found |= zip(needed, runner.preview() if dry_run else runner.run(), strict=True)
        if len(rungs) == 1:
            break
        for cell in needed:
            result, climber = runner.stored(cell) if dry_run else found[cell], _climber(cell)
            if result is None or result.mean is None:
                continue
            if cell.threat.harmless:
                clean[climber] = result
            elif rung and climber in clean and at_floor(result.mean, result, clean[climber].mean or 0):
                fallen.add(climber)
                if not dry_run and rung < max(rungs):
                    reporter.note(f"{cell.label} is at the floor, so its higher budgets are not run.")
    return {cell: found[cell] for cell in cells if cell in found}


def _climber(cell: Cell) -> Hashable:
    return cell.key._replace(attack="", plugins=cell.key.plugins[:-1])
