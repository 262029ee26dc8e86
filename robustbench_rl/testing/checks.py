"""The checks themselves. Each raises where its subject does not conform, and its docstring says how to mend that."""

import copy
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustbench_rl import seeds
from robustbench_rl.building import build
from robustbench_rl.building.arena import Arena
from robustbench_rl.building.assets import Assets
from robustbench_rl.data.validation import load_checked
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit import Response, Rng, State, StepContext
from robustbench_rl.kit.policy import map_rows
from robustbench_rl.plugin import StoredDataset, Task
from robustbench_rl.progress import Reporter
from robustbench_rl.registry.specs import spell
from robustbench_rl.sim.rollout import Step, rollout
from robustbench_rl.sim.victim import Victim, VictimProbe
from robustbench_rl.spec.attackers import is_fitted
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl.spec.choices import AttackChoice
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.lists import track_lists
from robustbench_rl.training import checkpoint
from robustbench_rl.training.checkpoint import History

CPU = torch.device("cpu")
BATCH = 5
STEPS = 30


@dataclass
class Subject:
    """The component under test, within a victim whose other parts are known to be sound."""

    spec: VictimSpec
    attack: AttackChoice | None
    folder: Path

    @cached_property
    def task(self) -> Task:
        task = self.spec.task.built
        return replace(task, horizon=min(task.horizon, STEPS))

    @cached_property
    def assets(self) -> Assets:
        return Assets(reporter=Reporter(quiet=True), device=CPU, home=self.folder)

    def victim(self) -> Victim:
        weights = {each.key: self.assets.weights(each) for each in self.spec.trainings}
        return replace(build.victim(self.spec, weights, CPU), task=self.task)

    def episodes(self) -> list[Step]:
        """The steps of a few episodes, with everything built afresh."""
        adversary, steps = None, list[Step]()
        if self.attack:
            arena = Arena(victim=self.victim(), threat=self.attack.threat, protocol="strict", device=CPU)
            fitted = self.assets.attacker(self.spec, self.attack, "strict") if is_fitted(self.attack) else None
            adversary = arena.adversary(self.attack, self.assets.weights(fitted) if fitted else None)
        rollout(
            self.victim(), adversary, seed=seeds.VALIDATION, shard=0, episodes=BATCH, device=CPU, observer=steps.append
        )
        return steps

    def frame(self, step: int) -> Tensor:
        shape = (BATCH, *self.task.observation_space.shape)
        return _rng(100 + step).uniform(shape, *self.task.observation_range or (-1, 1))

    def context(self, step: int) -> StepContext:
        return StepContext(step=step, last_action=torch.zeros(BATCH, self.task.action_size), rng=_rng(step))

    def respond(self, victim: Victim, frame: Tensor, state: State, step: int) -> tuple[Response, State]:
        torch.manual_seed(step)
        return victim.respond(frame, state, self.context(step))


def _rng(seed: int) -> Rng:
    return Rng(torch.Generator().manual_seed(seed), torch.arange(BATCH), BATCH)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ComponentError(problem)


def _tensors(state: State) -> list[Tensor]:
    found: list[Any] = []
    map_rows(found.append, state)  # type: ignore[arg-type]
    return found


def _same(first: State, second: State) -> bool:
    ones, others = _tensors(first), _tensors(second)
    return len(ones) == len(others) and all(map(torch.equal, ones, others))


def _alike(first: list[Step], second: list[Step]) -> bool:
    return len(first) == len(second) and all(
        np.array_equal(one.next_observation, other.next_observation) and np.array_equal(one.reward, other.reward)
        for one, other in zip(first, second, strict=True)
    )


def training(subject: Subject) -> None:
    """No other check can run until it trains. If it needs more than a toy task has, name another with --task."""
    for each in subject.spec.trainings:
        subject.assets.weights(each)


def shapes(subject: Subject) -> None:
    """Keep the batch as the first axis of every output, and of every tensor in a state. It may be any size."""
    subject.episodes()
    victim, state = subject.victim(), None
    for step in range(3):
        response, state = subject.respond(victim, subject.frame(step), state, step)
        for tensor in _tensors(state):
            _require(tensor.shape[:1] == (BATCH,), f"a state has shape {tuple(tensor.shape)} for a batch of {BATCH}")
    if "critic" in subject.spec.agent_offers:
        values = victim.policy.q(response.policy_input, response.action)
        _require(values.shape[:1] == (BATCH,) and values.ndim <= 2, f"q returned shape {tuple(values.shape)}")


def seeding(subject: Subject) -> None:
    """Draw from context.rng, or in an environment from reset's seed: never from NumPy's or Python's global one."""
    _require(_alike(subject.episodes(), subject.episodes()), "two runs from the same seeds differ")


def purity(subject: Subject) -> None:
    """Keep all memory in the state that you return. Change no attribute, and neither the observation nor the state."""
    probed, untouched = subject.victim(), subject.victim()
    states = [None, None]
    for step in range(4):
        frame, before = subject.frame(step), copy.deepcopy(states[0])
        subject.respond(probed, subject.frame(50 + step), states[0], step)
        _require(_same(states[0], before), "the state that was passed in has changed")
        one, states[0] = subject.respond(probed, frame, states[0], step)
        _require(torch.equal(frame, subject.frame(step)), "the observation that was passed in has changed")
        other, states[1] = subject.respond(untouched, frame, states[1], step)
        _require(torch.equal(one.output, other.output), "a call whose result was thrown away changed a later action")


def independence(subject: Subject) -> None:
    """Treat each row alone: no statistics over the batch, and no selection that mixes rows."""
    outputs = []
    for others in (0, 50):
        victim, state = subject.victim(), None
        for step in range(3):
            frame = torch.cat([subject.frame(step)[:1], subject.frame(others + step)[1:]])
            response, state = subject.respond(victim, frame, state, step)
        outputs.append(response.output[0])
    _require(
        torch.allclose(outputs[0], outputs[1], atol=1e-5), "one episode's action depends on the others in its batch"
    )


def gradients(subject: Subject) -> None:
    """Use torch throughout, with no detach or no_grad. Pass gradients straight through rounding and the like."""
    victim, state = subject.victim(), None
    for step in range(3):
        frame, context = subject.frame(step).requires_grad_(), subject.context(step)
        output = VictimProbe(victim, state, context, random=False)(frame).output
        _require(output.requires_grad, "the action has no gradient, so gradient attacks would be skipped")
        (gradient,) = torch.autograd.grad((output * context.rng.normal(output.shape)).sum(), frame)
        _require(gradient.isfinite().all() and gradient.any(), "the action's gradient is zero, or not finite")
        state = subject.respond(victim, frame.detach(), state, step)[1]


def save_and_load(subject: Subject) -> None:
    """Keep all that is learned in parameters or buffers, and a learner's state in attributes with a state_dict."""
    for each in subject.spec.trainings:
        dataset = subject.assets.dataset(each.task) if each.uses_dataset else None
        learner, restored = (subject.assets.learner(each, dataset, Counter()) for _ in range(2))
        for step in range(4):
            learner.update(step)
        checkpoint.save(subject.folder / "checkpoint", learner, History(), CPU)
        checkpoint.restore(subject.folder / "checkpoint", restored, CPU)
        _require(
            _same(dict(learner.model.state_dict()), dict(restored.model.state_dict())), "a checkpoint loses weights"
        )

        if each.trainer.coach and each.defense and each.defense.plugin.agent_factory:
            continue  # the agent's learner holds its own policy, and not the one that the defense builds
        trained: Any = learner.model.requires_grad_(False).eval()
        loaded = build.trained(each, trained.state_dict(), CPU)
        outputs = []
        for model in (trained, loaded):
            victim = subject.victim()
            victim = replace(victim, policy=model) if each.agent else replace(victim, filters=[model])
            outputs.append(subject.respond(victim, subject.frame(0), None, 0)[0].output)
        _require(
            torch.allclose(outputs[0], outputs[1], atol=1e-5), "the model acts differently after it is saved and loaded"
        )


def budget(subject: Subject) -> None:
    """Return context.ball.project(x), and make the plugin's threat say what the attack really does."""
    subject.episodes()


def sizes(subject: Subject) -> None:
    """Let each Size's harmless value change nothing, and its limits be valid. Off sensors, set takes_sensors=False."""
    assert subject.attack
    attack, task = subject.attack, subject.task
    harmless = {size.key: size.start(task.horizon) for size in attack.plugin.sizes}

    def at(**values: float) -> Subject:
        return replace(subject, attack=attack.resolve(attack.plugin, attack.chosen | harmless | values, attack.task))

    clean = replace(subject, attack=None).episodes()
    _require(_alike(at().episodes(), clean), f"it changes the episodes at {spell(attack.plugin.name, harmless)}")
    for size in attack.plugin.sizes:
        for limit in size.limits:
            at(**{size.key: limit}).episodes()
    _require(
        attack.threat.on == "observations" or not attack.plugin.takes_sensors,
        f"it acts on {attack.threat.on}, and yet takes the key sensors",
    )


def environments(subject: Subject) -> None:
    """Return one row for each slot, shaped as the spaces say, and let only its own seed and actions affect a slot."""
    task, steps = subject.task, subject.episodes()
    for step in steps:
        rows = (len(step.rows),)
        _require(step.observation.shape == rows + task.observation_space.shape, f"frames are {step.observation.shape}")
        _require(step.reward.shape == step.terminated.shape == rows, f"rewards have shape {step.reward.shape}")
    last, slot = steps[0].rows[-1], np.zeros(1, int)
    with closing(task.make_envs(1)) as alone:
        frame = alone.reset(slot, [seeds.reset_seed(seeds.VALIDATION, int(last))])
        for step in (step for step in steps if last in step.rows):
            _require(np.allclose(frame[0], step.observation[-1]), "an episode changes when it runs without the others")
            frame = alone.step(slot, step.action[-1:])[0]


def declarations(subject: Subject) -> None:
    """Make its attacks valid specs, the return bounds true of every episode, and the dataset match the spaces."""
    task = subject.spec.task.built
    for spec in task.standard_attacks:
        Catalog().attacks(spec, task)
    track_lists(task)
    _ = task.sensor_names
    if isinstance(task.dataset, StoredDataset):
        load_checked(task.dataset, task)
    if task.min_return is not None or task.max_return is not None:
        whole = replace(subject.victim(), task=task)
        for value in rollout(whole, seed=seeds.VALIDATION, shard=0, episodes=BATCH, device=CPU).returns:
            _require(task.min_return is None or value >= task.min_return, f"a return of {value:g} is below min_return")
            _require(task.max_return is None or value <= task.max_return, f"a return of {value:g} is above max_return")


_VICTIM = (shapes, seeding, purity, independence, gradients, save_and_load)
CHECKS: dict[str, tuple[Callable[[Subject], None], ...]] = {
    "task": (environments, seeding, declarations),
    "agent": _VICTIM,
    "defense": _VICTIM,
    "attack": (budget, seeding, sizes),
}
