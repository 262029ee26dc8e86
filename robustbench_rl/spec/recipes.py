"""From what `collect` was asked to a recipe."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pydantic import Field

from robustbench_rl import seeds
from robustbench_rl.errors import InputError
from robustbench_rl.files import digest
from robustbench_rl.plugin import Recipe, Rollouts
from robustbench_rl.spec import grid
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.choices import recipe_identity
from robustbench_rl.spec.grid import Checked, Grid
from robustbench_rl.spec.live import is_live
from robustbench_rl.spec.victims import VictimSpec

if TYPE_CHECKING:
    from robustbench_rl.kit import Dataset

DEFAULT_STEPS = 100_000
MAX_STEPS = 10_000_000


class CollectRequest(Checked):
    task: Any = None
    agent: Any = None
    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    seed: int = Field(default=0, ge=0, lt=seeds.SEED_LIMIT)
    id: str | None = None
    description: str | None = None

    def resolve(self) -> tuple[VictimSpec, Recipe]:
        """The agent's own rollouts if one is named, and otherwise the task's recipe, scaled to `steps`."""
        catalog = Catalog()
        asked = Grid.of(task=self.task, agent=self.agent, baseline=False)
        victim = only(list(grid.victims(asked, catalog)), "task and agent")
        own = victim.task.built.dataset
        if self.agent is None and isinstance(own, Recipe):
            victim, recipe = catalog.victim(victim.task, own.agent), own
            if self.steps:
                share = self.steps / sum(part.steps for part in own.parts)
                recipe = replace(own, parts=tuple(replace(p, steps=max(1, round(p.steps * share))) for p in own.parts))
        else:
            parts = (Rollouts(steps=self.steps or DEFAULT_STEPS),)
            description = f"Rollouts of {victim.agent.spec} on {victim.task.spec}."
            recipe = Recipe(id="", agent=victim.agent.spec, parts=parts, description=description)
        recipe = replace(recipe, description=self.description or recipe.description)
        if self.id:
            return victim, replace(recipe, id=self.id)
        if is_live(victim.agent.plugin) or is_live(victim.task.plugin):
            raise InputError("a dataset from a live task or agent needs an id")
        if recipe == own and self.seed == 0:
            return victim, recipe
        unique = digest([victim.task.spec, recipe_identity(recipe), self.seed, victim.agent_hashes])[:8]
        name = re.sub(r"[^\w-]", "-", f"{victim.task.plugin.name}-{victim.agent.plugin.name}-{unique}")
        return victim, replace(recipe, id=f"robustbench-rl/custom/{name}-v0")


@dataclass(frozen=True, kw_only=True)
class Collected:
    """A dataset that `minari.load_dataset(id)` opens."""

    id: str
    folder: Path
    episodes: int
    steps: int
    mean_return: float
    sha256: str

    @classmethod
    def of(cls, dataset: Dataset) -> Collected:
        from robustbench_rl.data.minari_store import folder

        return cls(
            id=dataset.id,
            folder=folder(dataset.id),
            episodes=len(dataset.episodes),
            steps=dataset.steps,
            mean_return=fmean(episode.rewards.sum() for episode in dataset.episodes),
            sha256=dataset.sha256,
        )
