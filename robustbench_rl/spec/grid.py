"""From what was asked to a list of cells, with the defaults filled in."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from robustbench_rl import seeds
from robustbench_rl.errors import InputError, describe
from robustbench_rl.spec import tracks
from robustbench_rl.spec.catalog import NOTHING, Catalog, require_within_limit
from robustbench_rl.spec.cells import Cell
from robustbench_rl.spec.choices import Protocol, TaskChoice
from robustbench_rl.spec.victims import VictimSpec


def several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Choices = Annotated[list[Any], BeforeValidator(several)]
AnyCase = BeforeValidator(_lower)


class Checked(BaseModel):
    """Options from a user. One that is None was not given."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls, **options: Any) -> Self:
        try:
            return cls(**{name: value for name, value in options.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            given = "" if first["type"] in ("missing", "too_long") else f", not {first['input']!r}"
            raise InputError(describe(error) + given) from None


class Grid(Checked):
    """Every combination of these is a cell."""

    task: Choices = []
    agent: Choices = []
    defense: Choices = []
    attack: Choices = []
    episodes: int | None = Field(default=None, ge=1, le=seeds.MAX_EPISODES)
    seed: int = Field(default=0, ge=0, lt=seeds.SEED_LIMIT)
    protocol: Annotated[Protocol, AnyCase] = "strict"
    baseline: bool = True
    track: Annotated[tracks.TrackName, AnyCase] | None = None
    """With one, `attack` adds to the track's own cells. With neither, the cells are the whole verdict."""


def cells(grids: Iterable[Grid], *, certifying: bool = False) -> list[Cell]:
    """The cells of all grids in order, each once."""
    catalog = Catalog()
    found: dict[Hashable, Cell] = {}
    for grid in grids:
        for victim in victims(grid, catalog):
            task = victim.task.built
            episodes = grid.episodes or (task.certificate_episodes if certifying else tracks.episodes(grid.track, task))
            own = tracks.attacks(grid.track, task, catalog) if grid.track or not grid.attack else []
            named = (each for choice in grid.attack for each in tracks.named(choice, task, catalog))
            for attack, rung in chain(own, named):
                optional = bool(rung) and not (grid.track or grid.attack)
                cell = Cell(victim, attack, grid.protocol, grid.seed, episodes, rung, optional)
                found[cell.key] = _either(found.get(cell.key, cell), cell)
                require_within_limit(len(found))
    return list(found.values())


def _either(first: Cell, second: Cell) -> Cell:
    """Of two requests for one cell, the one that has the labels of both."""
    for cell, other in ((first, second), (second, first)):
        if other.victim.labels.items() <= cell.victim.labels.items():
            return cell
    names = " and ".join(repr(" + ".join(cell.victim.labels.values())) for cell in (first, second))
    raise InputError(f"{first.label} is labelled both {names}. Label it in one way")


def victims(grid: Grid, catalog: Catalog) -> Iterator[VictimSpec]:
    """Each agent undefended, unless there is no baseline, and then with each defense."""
    for defense in grid.defense or [NOTHING]:
        for task, agent in _pairs(grid, defense, catalog):
            chains = catalog.defenses(defense, task.built)
            if grid.baseline:
                chains = catalog.defenses(NOTHING, task.built) + chains
            for each in catalog.agents(agent, task.built):
                yield from (VictimSpec.of(task, each, links) for links in chains)


def _pairs(grid: Grid, defense: Any, catalog: Catalog) -> Iterator[tuple[TaskChoice, Any]]:
    # A defense with no usual agent of its own goes with those of the defenses beside it.
    usual = catalog.usual_agents(defense) or [a for other in grid.defense for a in catalog.usual_agents(other)]
    for task in (task for choice in grid.task for task in catalog.tasks(choice)):
        yield from ((task, agent) for agent in grid.agent or [_usual_agent(task, usual, catalog)])
    if grid.task:
        return
    if not (grid.agent or usual):
        raise InputError("name an agent, a task, or a defense that has a usual agent, as in: --agent cql")
    for agent in grid.agent or usual[:1]:
        if (choice := catalog.usual_task(agent)) is None:
            raise InputError(f"the agent {agent if isinstance(agent, str) else 'given'} has no usual task: name one")
        yield from ((task, agent) for task in catalog.tasks(choice))


def _usual_agent(task: TaskChoice, of_defense: list[str], catalog: Catalog) -> str:
    """The defense's usual agent, unless only the task's suits the task."""
    candidates = [*of_defense, *filter(None, [task.plugin.usual_agent])]
    if not candidates:
        raise InputError(f"task '{task.spec}' has no usual agent: name one")
    return next((a for a in candidates if not task.lacks(catalog.agents(a, task.built)[0])), candidates[0])
