"""Making the weights and datasets that are missing. Each may need the other, and an agent may need a teacher."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from robustbench_rl import files, seeds
from robustbench_rl.data.validation import load_checked
from robustbench_rl.errors import ComponentError, InputError
from robustbench_rl.evaluation.rollout import isolated, rollout
from robustbench_rl.evaluation.victim import Victim
from robustbench_rl.files import digest, require_writable
from robustbench_rl.kit import Dataset, Learner, Policy, TrainContext
from robustbench_rl.plugin import Recipe, Rollouts, StoredDataset
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.component import load
from robustbench_rl.training.loop import fit
from robustbench_rl.version import versions
from robustbench_rl.weights import store
from robustbench_rl.weights.store import Weights
from robustbench_rl.workflow.building import build
from robustbench_rl.workflow.planning.catalog import Catalog
from robustbench_rl.workflow.planning.cells import TaskChoice, Training, VictimSpec, recipe_identity


@dataclass(frozen=True, kw_only=True)
class Assets:
    reporter: Reporter
    device: torch.device
    may_train: bool = True
    threads: int = 1
    home: Path | None = None
    """A folder to use in place of the zoo folders and the user's cache."""

    def weights(self, training: Training, out: Path | None = None) -> Weights:
        """Stored weights, or newly trained ones. With `out`, they end up in that zoo folder."""
        out = out or self.home
        if found := training.find(out):
            return found
        if not self.may_train:
            raise training.refusal()
        self.reporter.note(f"Training {training.label}: {training.cost}.")
        dataset = self.dataset(training.task) if training.uses_dataset else None
        root = out or store.cache()
        require_writable(root)
        with self._exclusive(training.key, f"training {training.label}") as checkpoint:
            if found := training.find(out):
                return found
            with isolated(self.device, self.threads):
                weights = self._train(training, dataset, checkpoint, root / training.place)
            checkpoint.unlink()
        return weights

    def learner(self, training: Training, dataset: Dataset | None, borrowed: Counter[str]) -> Learner:
        """A fresh learner. This seeds torch's global generator, and adds the budget of any teacher to `borrowed`."""

        def load_agent(agent: str | None, defense: str) -> Policy:
            entry = Catalog().entry(training.task, agent or training.components["agent"].spec, defense)
            with isolated(self.device):
                weights = self._all_weights(entry)
                for card in (each.card for each in weights.values()):
                    borrowed.update({f"teacher_{k}": v for k, v in {"steps": card.steps, **card.budget}.items()})
                return build.victim(entry, weights, self.device).policy

        seed = training.schedule.seed
        torch.manual_seed(seeds.stream_seed("training", seed))
        context = TrainContext(
            **vars(training.context), device=self.device, seed=seed, _dataset=dataset, _load_agent=load_agent
        )
        return load(training.trainer.learner)(context)

    def dataset(self, task: TaskChoice) -> Dataset:
        source = task.built.dataset
        if source is None:
            raise InputError(f"task '{task.spec}' has no dataset")
        if isinstance(source, StoredDataset):
            return load_checked(source, task.built)
        return self.collect(Catalog().entry(task, source.agent), source)

    def collect(self, entry: VictimSpec, recipe: Recipe, seed: int = 0) -> Dataset:
        """The recipe's Minari dataset, collected unless it is there already."""
        from robustbench_rl.data import collection, minari_store

        task = entry.task
        origin = {"task": task.spec, "recipe": recipe_identity(recipe), "seed": seed, "files": entry.agent_hashes}
        place = minari_store.folder(recipe.id)
        with self._exclusive(digest(str(place)), f"collecting {recipe.id}") as scratch:
            if place.exists():
                return minari_store.read(recipe.id, origin)
            require_writable(place.parent)
            weights = self._all_weights(entry)
            shares = [share for part in recipe.parts for share in _shares(part, next(iter(weights.values()), None))]
            total = sum(steps for _, steps in shares)
            self.reporter.note(f"Collecting {recipe.id}: {total:,} steps of {entry.agent.spec}.")
            with self.reporter.bar("Collecting", total) as advance:
                episodes = collection.collect(
                    ((build.victim(entry, weights, self.device, rung), steps) for rung, steps in shares),
                    seed=seed,
                    folder=scratch / digest([origin, [each.card.sha256 for each in weights.values()]]),
                    device=self.device,
                    advance=advance,
                )
                dataset = Dataset(id=recipe.id, episodes=list(episodes), description=recipe.description)
            minari_store.write(dataset, task.built, algorithm=entry.agent.spec, origin=origin)
            shutil.rmtree(scratch)
        return dataset

    def _all_weights(self, entry: VictimSpec) -> dict[str, Weights]:
        if unmet := entry.unmet():
            raise InputError("; ".join(unmet.values()))
        return {training.key: self.weights(training) for training in entry.trainings}

    @contextmanager
    def _exclusive(self, key: str, work: str) -> Iterator[Path]:
        """Let one process at a time do this work. Yields the path under which it keeps its progress."""
        folder = (self.home or files.home()) / "unfinished"
        require_writable(folder)
        lock = FileLock(folder / f"{key}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self.reporter.note(f"Waiting for another process that is {work}.")
            lock.acquire()
        try:
            yield folder / key
        finally:
            lock.release()

    def _train(self, training: Training, dataset: Dataset | None, checkpoint: Path, folder: Path) -> Weights:
        task, schedule, components = training.task, training.schedule, training.components
        borrowed: Counter[str] = Counter()
        learner = self.learner(training, dataset, borrowed)

        def score(tensors: dict[str, Tensor]) -> float | None:
            model = build.trained(training, tensors, self.device)
            with isolated(self.device, self.threads):
                own = learner.validate(model)
            if own is not None or training.agent is None:
                return own
            victim = Victim(task.built, model, build.smoothing(components.get("defense")))
            return self._mean_return(victim, schedule.validation_episodes)

        history = fit(learner, schedule, score, path=checkpoint, device=self.device, reporter=self.reporter)

        by_return = bool(training.agent) and learner.selection is None
        measure = f"mean return over {schedule.validation_episodes} validation episodes" if by_return else None
        best_of = f"highest {measure or learner.selection}, of {len(history.scores)} checkpoints"
        return Weights.save(
            folder,
            history.best,
            history.snapshots,
            key=training.key,
            task=task.spec,
            **{kind: components[kind].spec if kind in components else None for kind in ("agent", "defense")},
            configs={kind: part.values for kind, part in {"task": task, **components}.items()},
            revisions={kind: part.plugin.revision for kind, part in {"task": task, **components}.items()},
            seed=schedule.seed,
            steps=schedule.steps,
            budget={**learner.budget(), **borrowed},
            data=dataset and {name: getattr(dataset, name) for name in ("id", "sha256", "steps", "description")},
            selection=best_of if history.scores else "last checkpoint",
            selected_step=history.best_step,
            validation_return=history.scores[history.best_step] if by_return else None,
            validations=history.scores,
            precision="float16" if learner.half_precision else "float32",
            command=training.command,
            seconds=round(history.seconds, 1),
            device=self.device.type,
            versions=versions(task.built.libraries),
        )

    def _mean_return(self, victim: Victim, episodes: int) -> float:
        size = victim.task.shard_size
        return fmean(
            value
            for shard, first in enumerate(range(0, episodes, size))
            for value in rollout(
                victim, seed=seeds.VALIDATION, shard=shard, episodes=min(size, episodes - first), device=self.device
            ).returns
        )


def _shares(part: Rollouts, weights: Weights | None) -> list[tuple[int | None, int]]:
    """Which snapshots to roll out, and for how many steps each."""
    if part.until_return is None and not part.ladder:
        return [(None, part.steps)]
    if weights is None or not weights.card.snapshots:
        raise ComponentError("the recipe needs snapshots, and its agent keeps none")
    rungs, scores = weights.card.snapshots, weights.card.validations
    wanted = scores[rungs[-1]] if part.until_return is None else part.until_return
    last = next((step for step in rungs if scores[step] >= wanted), None)
    if last is None:
        raise ComponentError(f"no snapshot in {weights.folder} reaches a return of {wanted:g}")
    if not part.ladder:
        return [(last, part.steps)]
    # Each validation up to the last rung gives one share to the best snapshot at that time.
    shares = Counter(max(rung for rung in rungs if rung <= step) for step in scores if step <= last)
    return [(rung, -(-part.steps * count // shares.total())) for rung, count in sorted(shares.items())]
