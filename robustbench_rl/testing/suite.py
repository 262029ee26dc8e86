"""Setting a component among sound ones, and running its checks."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from robustbench_rl.errors import InputError, describe, hint
from robustbench_rl.plugin import BLIND, AgentPlugin, AttackPlugin, DefensePlugin, Size, TrainConfig
from robustbench_rl.plugin.components import Plugin
from robustbench_rl.plugin.task import MUJOCO_PHYSICS
from robustbench_rl.registry.component import Component
from robustbench_rl.registry.discovery import KINDS, installed
from robustbench_rl.registry.specs import parse, spell
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.spec.catalog import NOTHING, Catalog, only
from robustbench_rl.spec.choices import AttackChoice, TaskChoice
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.testing.checks import CHECKS, CPU, STEPS, Subject, gradients, save_and_load, sizes, training
from robustbench_rl.testing.toys import HORIZON, LONG_HORIZON, ToyPolicy, robot_task, toy_task

C = TypeVar("C", bound=Component[Any])

BRIEFLY = {"steps": 4, "validations": 1, "validation_episodes": 2}
LONGER = f"training, which needs longer episodes than the toy task's {HORIZON} steps, and so has {LONG_HORIZON}"
TOY_AGENT = AgentPlugin(name="toy", factory=lambda context: ToyPolicy(context.task), offers=["critic"])
TOY_NOISE = DefensePlugin(name="toy-noise", smoothing=lambda config: 0.1)


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    component: str
    task: str
    check: str
    problem: str | None
    """None if the check passed."""
    remedy: str


def check(component: str | Plugin, *, kind: str | None = None, task: Any = None, agent: Any = None) -> list[Finding]:
    """Run every check on a component, given as a spec or as what its hook returns. Nothing is stored.

    It is checked on `task`, or else on each built-in toy task that meets its needs. `agent` is the one that a
    defense or attack is paired with. `kind` settles a name that several kinds of component have.
    """
    findings: list[Finding] = []
    name = component if isinstance(component, str) else component.name
    with tempfile.TemporaryDirectory() as folder, isolated(CPU):
        kinds, refusals = _kinds(component, kind), []
        for each_kind in kinds:
            try:
                subjects = _subjects(component, each_kind, task, agent, Path(folder))
            except InputError as error:  # its keys may be meant for another kind of the same name, as with python
                refusals.append(error)
                continue
            for subject in subjects:
                trained = _finding(training, subject, each_kind, name)
                if trained.problem and not task and each_kind != "task":
                    long = toy_task(discrete=subject.task.discrete, long=True)
                    (longer,) = _subjects(component, each_kind, long, agent, Path(folder))
                    if not (again := _finding(training, longer, each_kind, name)).problem:
                        subject, trained = longer, replace(again, check=LONGER)
                said = (trained.check, trained.problem) in {(each.check, each.problem) for each in findings}
                if (trained.problem or trained.check == LONGER) and not said:
                    findings.append(trained)
                if not trained.problem:
                    findings += _run(subject, each_kind, name)
        if len(refusals) == len(kinds):
            raise refusals[-1]
    return findings


def assert_conforms(component: str | Plugin, *, kind: str | None = None, task: Any = None, agent: Any = None) -> None:
    """`check` for a test: raises `AssertionError`, with each problem and its remedy."""
    failed = [each for each in check(component, kind=kind, task=task, agent=agent) if each.problem]
    if failed:
        raise AssertionError("\n".join(f"{f.check} on {f.task}: {f.problem}. To mend it: {f.remedy}" for f in failed))


def _kinds(component: str | Plugin, kind: str | None) -> list[str]:
    if kind and kind not in CHECKS:
        raise InputError(f"there is no kind '{kind}'. {hint(kind, CHECKS)}")
    if not isinstance(component, str):
        return [component.kind]
    name = parse(component, chain=True)[0].name
    plugins = [p for each in KINDS.values() if kind in (None, each.kind) for p in installed().all(each).values()]
    if not (kinds := [plugin.kind for plugin in plugins if plugin.name == name]):
        advice = hint(name, {plugin.name for plugin in plugins})
        raise InputError(
            " ".join([f"no {kind or 'component'} named '{name}' is installed. {advice}", *installed().problems])
        )
    return kinds


def _subjects(component: Any, kind: str, task: Any, agent: Any, folder: Path) -> list[Subject]:
    catalog, subjects, unmet = Catalog(), [], {}
    toys = [toy_task(discrete=False), toy_task(discrete=True)]
    if kind == "attack" and not task and MUJOCO_PHYSICS in _sized(catalog.tasks(toys[0])[0], component).needs:
        toys = [robot_task()]
    for choice in [component] if kind == "task" else [task] if task else toys:
        setting = only(catalog.tasks(choice), "task")
        attack = None
        if kind == "attack":
            attack = _sized(setting, component)
        defense = component if kind == "defense" else TOY_NOISE if attack and "smoothing" in attack.needs else NOTHING
        for partner in (
            [component] if kind == "agent" else [agent] if agent else [TOY_AGENT, *catalog.usual_agents(defense)]
        ):
            spec = catalog.victim(setting, partner, defense)
            lacking = (spec.unmet(*filter(None, [attack]), protocol=each) for each in ("paper", "strict"))
            if not (unmet := min(lacking, key=len)):
                brief = VictimSpec.of(setting, _brief(spec.agent), tuple(map(_brief, spec.defenses)))
                subjects.append(Subject(brief, attack and _brief(attack), folder))
                break
    if not subjects:
        raise InputError(f"{'; '.join(unmet.values())}. Name a task and an agent to check it with")
    return subjects


def _sized(setting: TaskChoice, attack: str | AttackPlugin) -> AttackChoice:
    """The attack, with a moderate size in case it was given none."""
    name = parse(attack, chain=True)[0].name if isinstance(attack, str) else attack.name
    plugin = installed().find(AttackPlugin, name) if isinstance(attack, str) else attack
    values = {size.key: _moderate(size, min(setting.built.horizon, STEPS)) for size in plugin.sizes}
    values = values or ({"dims": 1} if "dims" in plugin.config.model_fields else {"eps": 0.1})
    choice = only(Catalog().attacks(attack, replace(setting.built, standard_attacks=(spell(name, values),))), "attack")
    if choice.chain:
        raise InputError("check takes one attack, not a chain. Check each of its links")
    unsized = plugin.sizes and not choice.given & values.keys()
    return choice.resolve(plugin, choice.chosen | values, choice.task) if unsized else choice


def _moderate(size: Size, horizon: int) -> float:
    """A size at which a fault acts within a short episode, and leaves the simulator sound."""
    start, way = size.start(horizon), size.limits[0] - size.start(horizon)
    return round(start + math.copysign(min(abs(way), 3), way)) if size.whole else start + way / 50


def _brief(component: C) -> C:
    if not (isinstance(component.config, TrainConfig) or getattr(component.plugin, "pupil", None)):
        return component
    keys = {key: value for key, value in BRIEFLY.items() if key in component.values}
    return component.resolve(component.plugin, component.chosen | keys, component.task)


def _run(subject: Subject, kind: str, name: str) -> Iterator[Finding]:
    for each in CHECKS[kind]:
        if each is save_and_load and not subject.spec.trainings:
            continue
        if each is sizes and not (subject.attack and subject.attack.plugin.sizes):
            continue
        if each is gradients and BLIND in subject.spec.agent.offers:
            continue
        yield _finding(each, subject, kind, name)


def _finding(test: Callable[[Subject], None], subject: Subject, kind: str, name: str) -> Finding:
    try:
        test(subject)
        problem = None
    except Exception as error:
        problem = describe(error)
    where = {"kind": kind, "component": name, "task": subject.task.env_id}
    return Finding(**where, check=test.__name__.replace("_", " "), problem=problem, remedy=test.__doc__ or "")
