"""Making the weights and datasets that are missing. Each may need the other, and an agent may need a teacher."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from robustbench_rl import files, seeds
from robustbench_rl.building import bouts, build, cards, checkpoints
from robustbench_rl.building.arena import Arena, shards
from robustbench_rl.building.attack_training import AttackWorkshop
from robustbench_rl.building.gains import gains
from robustbench_rl.building.rivals import rivals
from robustbench_rl.building.search import Bout, Trial
from robustbench_rl.data.validation import load_checked
from robustbench_rl.errors import ComponentError, InputError
from robustbench_rl.files import digest, require_writable
from robustbench_rl.kit import Coach, Dataset, Filter, Learner, Policy, Rival, TrainContext
from robustbench_rl.plugin import Recipe, Rollouts, StoredDataset, stepping
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.component import load
from robustbench_rl.registry.user_code.opened import recording
from robustbench_rl.sim.filtered import filtered
from robustbench_rl.sim.replay import replay
from robustbench_rl.sim.rollout import isolated, rollout
from robustbench_rl.sim.victim import Victim
from robustbench_rl.spec import datasets
from robustbench_rl.spec.attackers import AttackTraining
from robustbench_rl.spec.catalog import Catalog, only
from robustbench_rl.spec.choices import AttackChoice, Protocol, TaskChoice, recipe_identity
from robustbench_rl.spec.fingerprints import opened_by
from robustbench_rl.spec.trainable import Trainable
from robustbench_rl.spec.trainings import Training
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store import weights as store
from robustbench_rl.store.weights import Weights
from robustbench_rl.training.loop import fit


@dataclass(frozen=True, kw_only=True)
class Assets:
    reporter: Reporter
    device: torch.device
    may_train: bool = True
    threads: int = 1
    cores: int = 1
    """How many may step simulators. This changes no weight."""
    home: Path | None = None
    """A folder to use in place of the zoo folders and the user's cache."""
    delegate: Callable[[Trainable, Path | None], Weights] | None = None
    """Does each training in another process."""

    def weights(self, training: Trainable, out: Path | None = None) -> Weights:
        """Stored weights, or newly trained ones. With `out`, they end up in that zoo folder."""
        assert isinstance(training, Training | AttackTraining)
        out = out or self.home
        if found := training.find(out):
            return found
        if not self.may_train:
            raise training.refusal()
        if self.delegate:
            return self.delegate(training, out)
        if reason := training.why_again(out):
            self.reporter.warn(f"the stored weights for {training.label} are kept but not used, because {reason}.")
        self.reporter.note(training.announcement)
        dataset = self.dataset(training.task) if training.uses_dataset else None
        root = out or store.cache()
        require_writable(root)
        with self._exclusive(checkpoints.checkpoint_name(training), f"training {training.label}") as checkpoint:
            if found := training.find(out):
                return found
            label = checkpoints.claim_checkpoint(training, checkpoint, self.reporter.warn)
            reads = (part.reads for part in training.parts[1:])  # not the task's, which other trainings share
            with isolated(self.device, self.threads), self._stepping(training), recording(*reads):
                if isinstance(training, AttackTraining):
                    workshop, subject = (
                        self.workshop(training, dataset),
                        partial(cards.about, training, dataset, self.device),
                    )
                    workshop.arena.audit()
                    make = bouts.make if training.ensemble else AttackWorkshop.make
                    weights = make(workshop, checkpoint, root / training.stem, subject)
                else:
                    weights = self._train(training, dataset, checkpoint, root / training.stem)
            checkpoint.unlink(missing_ok=True)
            label.unlink(missing_ok=True)
        return weights

    def play(self, training: AttackTraining, bout: Bout, start: bytes) -> Trial:
        """One bout of an ensemble's search."""
        dataset = self.dataset(training.task) if training.uses_dataset else None
        with isolated(self.device, self.threads), self._stepping(training):
            workshop = self.workshop(training, dataset)
            workshop.arena.audit()
            return bouts.play(workshop, bout, start)

    def attacker(self, spec: VictimSpec, attack: AttackChoice, protocol: Protocol) -> AttackTraining:
        """An attack's training, once its victim has been trained."""
        if unmet := spec.unmet_under(attack, protocol):
            raise InputError("; ".join(unmet.values()))
        weights = self.victim_weights(spec)
        steps = replay(build.victim(spec, weights, torch.device("cpu"))) if spec.runs_own_code else None
        return AttackTraining(spec, attack, protocol, weights, steps).shared

    def workshop(self, training: AttackTraining, dataset: Dataset | None) -> AttackWorkshop:
        victim = build.victim(training.victim, training.victim_weights, self.device, keep=True)
        std = dataset_std(dataset) if dataset else None
        return AttackWorkshop(
            training=training,
            arena=Arena(
                victim=victim, threat=training.threat, protocol=training.protocol, device=self.device, dataset_std=std
            ),
            dataset=dataset,
            weights_of=replace(self, reporter=Reporter(quiet=True)).weights if training.ensemble else self.weights,
            load_agent=partial(self._teacher, training, training.victim.agent.spec, Counter()),
            reporter=self.reporter,
        )

    def learner(self, training: Training, dataset: Dataset | None, borrowed: Counter[str]) -> Learner:
        """A fresh learner. This seeds torch's global generator, and adds the budget of any teacher to `borrowed`."""
        agent = training.components["agent"].spec if training.agent else None
        load_agent = partial(self._teacher, training, agent, borrowed)
        seed, original = training.schedule.seed, training.original
        task = training.task.built
        if training.play:
            dataset = self._play(training, borrowed)
        if training.behind:
            task = filtered(task, self._filters_ahead(training, torch.device("cpu")))
        torch.manual_seed(seeds.stream_seed("training", seed))
        context = TrainContext(
            **vars(replace(training.context, task=task)),
            device=self.device,
            seed=seed,
            original=self._borrow(VictimSpec(training.task, original, ()), borrowed) if original else None,
            _dataset=dataset,
            _load_agent=load_agent,
            _load_filter=partial(self._filter, training, borrowed),
            _challenge=partial(self._challenge, training.task, agent) if agent else None,
        )
        usual = training.agent_as_built.plugin.trainer if training.agent and training.defense else None
        if not (training.trainer.coach and usual):
            return build.learner(training.trainer, context)
        coach = load(training.trainer.coach)(context)
        if not isinstance(coach, Coach):
            raise ComponentError(f"a coach's factory returned {type(coach).__name__}, not a kit.Coach")
        learner = build.learner(usual, replace(context, config=training.schedule, agent_config=None, coach=coach))
        learner.coach = coach
        return learner

    def dataset(self, task: TaskChoice) -> Dataset:
        source = task.built.dataset
        if source is None:
            raise InputError(f"task '{task.spec}' has no dataset")
        if isinstance(source, StoredDataset):
            return load_checked(source, task.built)
        return self.collect(Catalog().victim(task, source.agent), source)

    def collect(self, spec: VictimSpec, recipe: Recipe, seed: int = 0) -> Dataset:
        """The recipe's Minari dataset, collected unless it is there already."""
        from robustbench_rl.data import collection, minari_store

        task = spec.task
        origin = {"task": task.spec, "recipe": recipe_identity(recipe), "seed": seed, "files": spec.agent_hashes}
        place, made = minari_store.folder(recipe.id), datasets.dataset_origin(task, spec.agent)
        with self._exclusive(digest(str(place)), f"collecting {recipe.id}") as scratch:
            if place.exists():
                stored = minari_store.read(recipe.id, origin)  # this refuses another's dataset
                if not (reason := datasets.outdated(place, task, spec.agent)):
                    return stored
                kept = place.rename(place.with_name(f".stale-{store.stamp()}-{place.name}"))  # Minari passes over a dot
                self.reporter.warn(
                    f"the dataset {place} is stale, because {reason}. It is kept as {kept.name}, and collected again."
                )
            require_writable(place.parent)
            weights = self.victim_weights(spec)
            shares = [share for part in recipe.parts for share in _shares(part, next(iter(weights.values()), None))]
            total = sum(steps for _, steps in shares)
            self.reporter.note(f"Collecting {recipe.id}: {total:,} steps of {spec.agent.spec}.")
            with (
                self.reporter.bar("Collecting", total) as advance,
                self._stepping(),
                recording(task.reads, spec.agent.reads),
            ):
                episodes = collection.collect(
                    ((build.victim(spec, weights, self.device, rung), steps) for rung, steps in shares),
                    seed=seed,
                    folder=scratch
                    / digest([origin, made.model_dump(), [each.card.sha256 for each in weights.values()]]),
                    device=self.device,
                    advance=advance,
                )
                dataset = Dataset(id=recipe.id, episodes=list(episodes), description=recipe.description)
            minari_store.write(dataset, task.built, algorithm=spec.agent.spec, origin=origin)
            made.model_copy(update={"opened": opened_by(spec.parts)}).write(place / datasets.ORIGIN)
            shutil.rmtree(scratch)
        return dataset

    def victim_weights(self, spec: VictimSpec) -> dict[str, Weights]:
        if unmet := spec.unmet():
            raise InputError("; ".join(unmet.values()))
        return {training.key: self.weights(training) for training in spec.trainings}

    def _teacher(
        self,
        pupil: Training | AttackTraining,
        usual: str | None,
        borrowed: Counter[str],
        agent: str | None,
        defense: str,
    ) -> Policy:
        if not (agent or usual):
            raise ComponentError("a filter serves every agent, so it must name the one that it loads")
        spec = Catalog().victim(pupil.task, agent or usual, defense)
        for warning in pupil.undeclared([spec.agent, *spec.defenses]):
            self.reporter.warn(warning)
        return self._borrow(spec, borrowed).policy

    def _borrow(self, spec: VictimSpec, borrowed: Counter[str]) -> Victim:
        with isolated(self.device):
            weights = self.victim_weights(spec)
            for each in weights.values():
                borrowed.update(_spent(each))
            return build.victim(spec, weights, self.device)

    def _play(self, training: Training, borrowed: Counter[str]) -> Dataset:
        from robustbench_rl.data import collection, play

        if not training.player:
            raise ComponentError(f"{training.label} learns from an agent's play, so it cannot be loaded without one")
        spec = VictimSpec(training.task, training.player, training.ahead)
        victim, seed = build.victim(spec, self.victim_weights(spec), self.device), training.schedule.seed
        with self.reporter.bar("Playing", training.play) as advance, TemporaryDirectory() as folder:
            shares = play.shares(victim, training.play)
            episodes = collection.collect(shares, seed=seed, folder=Path(folder), device=self.device, advance=advance)
            dataset = Dataset(id="play", episodes=list(episodes))
        borrowed["env_steps"] += dataset.steps
        return dataset

    def _filters_ahead(self, training: Training, device: torch.device) -> list[Filter]:
        """Those between the task and the agent while it trains."""
        if not training.behind:
            return build.smoothing(training.components.get("defense"))
        assert training.agent
        weights = {each.key: self.weights(each) for each in training.needed}
        return build.filters(VictimSpec(training.task, training.agent, training.behind), weights, device)

    def _filter(self, pupil: Training, borrowed: Counter[str], defense: str) -> Filter:
        choice = only([*only(Catalog().defenses(defense, pupil.task.built), "defense")], "defense")
        if not choice.plugin.factory:
            raise ComponentError(f"the defense '{choice.plugin.name}' has no filter to load")
        for warning in pupil.undeclared([choice]):
            self.reporter.warn(warning)
        with isolated(self.device):
            weights = self.weights(Training(pupil.task, None, choice)) if choice.plugin.trainer else None
            borrowed.update(_spent(weights) if weights else {})
            return build.filter_of(pupil.task.built, choice, weights.tensors() if weights else None, self.device)

    def _challenge(self, task: TaskChoice, agent: str, attack: str, defense: str) -> list[Rival]:
        catalog = Catalog()
        with isolated(self.device):
            choice = only(catalog.attacks(attack, task.built), "attack")
            training = self.attacker(catalog.victim(task, agent, defense), choice, "strict")
            workshop = self.workshop(
                training.at(choice.threat.size), self.dataset(task) if training.uses_dataset else None
            )
            found = rivals(workshop, self.weights(training) if training.ensemble else None)
        shares = [f"  {rival.spec} leaves {rival.kept:.0%} of the return" for rival in found]
        self.reporter.note("\n".join([f"Tried {training.label}:", *shares]))
        return found

    def _stepping(self, training: Trainable | None = None) -> AbstractContextManager[None]:
        """Simulators are most of the work where an attack trains, or where the networks are on a GPU."""
        return stepping.threads(self.cores if isinstance(training, AttackTraining) or self.device.type != "cpu" else 1)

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

    def _train(self, training: Training, dataset: Dataset | None, checkpoint: Path, stem: Path) -> Weights:
        task, schedule = training.task, training.schedule
        borrowed: Counter[str] = Counter()
        learner = self.learner(training, dataset, borrowed)

        victim = partial(Victim, task.built, filters=self._filters_ahead(training, self.device))

        def score(tensors: dict[str, Tensor]) -> float | None:
            model = build.trained(training, tensors, self.device)
            with isolated(self.device, self.threads):
                own = learner.validate(model)
            if own is not None or training.agent is None:
                return own
            return self._mean_return(victim(model), schedule.validation_episodes)

        history = fit(learner, schedule, score, path=checkpoint, device=self.device, reporter=self.reporter)
        subject, by_return = cards.about(training, dataset, self.device), bool(training.agent) and not learner.selection
        saved = cards.save_learned(stem, subject, learner, schedule, history, by_return=by_return, borrowed=borrowed)
        if training.agent and training.trainer.checks:
            before = self._borrow(VictimSpec(task, training.original, ()), Counter()) if training.original else None
            after = victim(build.trained(training, history.best, self.device))
            self.reporter.note(gains(training, before, after, self.device))
        return saved

    def _mean_return(self, victim: Victim, episodes: int) -> float:
        return fmean(
            value
            for shard, count in shards(episodes, victim.task.shard_size)
            for value in rollout(victim, seed=seeds.VALIDATION, shard=shard, episodes=count, device=self.device).returns
        )


def _spent(teacher: Weights) -> dict[str, int]:
    """What it took to train, as its pupil's card counts it."""
    spent = Counter[str]()
    for name, count in {"steps": teacher.card.steps, **teacher.card.budget}.items():
        spent[f"teacher_{name.removeprefix('teacher_')}"] += count
    return spent


def dataset_std(dataset: Dataset) -> list[Any]:
    """The unit of `units=std`."""
    return dataset.observations.std(0, correction=0).tolist()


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
