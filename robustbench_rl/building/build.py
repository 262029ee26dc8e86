"""Building victims and attacks from components and weights."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from robustbench_rl.building import loaded_models
from robustbench_rl.errors import ComponentError, InputError
from robustbench_rl.kit import Attack, Filter, Learner, Policy, TrainContext
from robustbench_rl.plugin import BuildContext, Task, Trainer
from robustbench_rl.plugin.components import Factory
from robustbench_rl.registry.component import load
from robustbench_rl.registry.user_code.opened import recording
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.sim.victim import Smoothing, Victim
from robustbench_rl.spec.catalog import NOTHING
from robustbench_rl.spec.choices import AgentChoice, AttackChoice, DefenseChoice
from robustbench_rl.spec.trainings import Training
from robustbench_rl.spec.victims import VictimSpec
from robustbench_rl.store.weights import Weights

M = TypeVar("M", bound=nn.Module)


def find_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"device 'cuda' was asked for, but torch {torch.__version__} finds no CUDA device here")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def _frozen(
    kind: type[M],
    factory: Factory,
    context: BuildContext[Any],
    tensors: Mapping[str, Tensor] | None,
    device: torch.device,
) -> M:
    """A module from a plugin's factory, with its weights, ready to be scored."""
    with isolated(device):
        torch.manual_seed(0)  # whatever is left at its initial values is the same in every worker
        module = load(factory)(context)
    if not isinstance(module, kind):
        wanted = "torch.nn.Module, which a trained attack must be" if kind is nn.Module else f"kit.{kind.__name__}"
        raise ComponentError(f"a factory returned {type(module).__name__}, not a {wanted}")
    if tensors is not None:
        module.load_state_dict(tensors)
    return module.to(device).requires_grad_(False).eval()


def learner(trainer: Trainer, context: TrainContext[Any]) -> Learner:
    if trainer.learner is None:
        raise ComponentError("only a defense's agent_trainer can have a coach. Give this Trainer a learner")
    return load(trainer.learner)(context)


def smoothing(defense: DefenseChoice | None) -> list[Filter]:
    sigma = defense.plugin.smoothing(defense.config) if defense and defense.plugin.smoothing else None
    return [Smoothing(sigma)] if sigma else []


def policy(
    task: Task,
    agent: AgentChoice,
    trained_by: DefenseChoice | None,
    tensors: Mapping[str, Tensor] | None,
    device: torch.device,
) -> Policy:
    if trained_by and trained_by.plugin.agent_factory:
        context = BuildContext(task=task, config=trained_by.config, agent_config=agent.config)
        return _frozen(Policy, trained_by.plugin.agent_factory, context, tensors, device)
    return _frozen(Policy, agent.plugin.factory, BuildContext(task=task, config=agent.config), tensors, device)


def filter_of(task: Task, defense: DefenseChoice, tensors: Mapping[str, Tensor] | None, device: torch.device) -> Filter:
    assert defense.plugin.factory
    return _frozen(Filter, defense.plugin.factory, BuildContext(task=task, config=defense.config), tensors, device)


def attack(
    task: Task, choice: AttackChoice, tensors: Mapping[str, Tensor] | None, device: torch.device
) -> Attack | None:
    """A new instance. None stands for the attack that leaves every observation as it is."""
    if choice.spec == NOTHING:
        return None
    assert choice.plugin.factory
    context = BuildContext(task=task, config=choice.config)
    if choice.plugin.trainer is None:
        return load(choice.plugin.factory)(context)
    module: Any = _frozen(nn.Module, choice.plugin.factory, context, tensors, device)
    return module


def trained(training: Training, tensors: Mapping[str, Tensor], device: torch.device) -> Any:
    """The policy or filter that a training makes, as it is during that training."""
    task, parts = training.task.built, training.components
    if training.agent:
        return policy(task, parts["agent"], parts.get("defense"), tensors, device)
    return filter_of(task, parts["defense"], tensors, device)


def filters(spec: VictimSpec, weights: Mapping[str, Weights], device: torch.device, keep: bool = False) -> list[Filter]:
    """`weights` are by training key. `keep` remembers what is loaded."""

    def load_filter(defense: DefenseChoice, training: Training | None) -> Filter:
        with recording(defense.reads):
            return filter_of(spec.task.built, defense, weights[training.key].tensors() if training else None, device)

    found = []
    for defense in spec.defenses:
        found += smoothing(defense)
        if defense.plugin.factory:
            training = spec.filter_training(defense)
            key = spec.task, defense, training and training.key, device
            found.append(_loaded(key, partial(load_filter, defense, training), keep))
    return found


def victim(
    spec: VictimSpec,
    weights: Mapping[str, Weights],
    device: torch.device,
    snapshot: int | None = None,
    keep: bool = False,
) -> Victim:
    """As for `filters`. `snapshot` picks a rung of the agent's ladder."""
    task, training = spec.task.built, spec.policy_training
    agent, trained_by = (training.agent_as_built, training.defense) if training else (spec.agent, None)

    def load_policy() -> Policy:
        with recording(spec.agent.reads, *([trained_by.reads] if trained_by else [])):
            tensors = weights[training.key].tensors(snapshot) if training else None
            return policy(task, agent, trained_by, tensors, device)

    ahead = filters(spec, weights, device, keep)
    key = spec.task, spec.agent, trained_by, training and training.key, device
    return Victim(task, _loaded(key, load_policy, keep), ahead)


def _loaded(key: object, load: Callable[[], M], keep: bool) -> M:
    return loaded_models.kept(key, load) if keep else load()
