"""The two parts of a victim: filters and a policy. Every tensor has the batch as its first axis."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit.choices import bit_scores, require_allowed
from robustbench_rl.kit.evaluating import evaluating
from robustbench_rl.kit.rng import Rng
from robustbench_rl.plugin import Task, Threat

State = Any
"""A filter's or a policy's memory: None, a tensor, or tuples, lists and dicts of them."""


def map_rows(function: Callable[[Tensor], Tensor], state: State) -> State:
    """Apply a function to every tensor of a nested state."""
    if state is None:
        return None
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, dict):
        return {key: map_rows(function, value) for key, value in state.items()}
    if isinstance(state, tuple | list):
        items = [map_rows(function, value) for value in state]
        return getattr(state, "_make", type(state))(items)
    raise ComponentError(
        f"a state holds only tensors with one row per episode, in tuples, lists and dicts, not {type(state).__name__}"
    )


def tensors_in(state: State) -> list[Tensor]:
    """Those of a nested state, in the order in which `map_rows` meets them."""
    found: list[Tensor] = []
    map_rows(found.append, state)  # type: ignore[arg-type]
    return found


@dataclass(frozen=True, kw_only=True)
class StepContext:
    """All that a victim knows besides its observation. It holds no reward and no true state."""

    step: int
    """0 at an episode's first observation. A batch is at one step, unless it restarts its episodes in training.

    While a victim is exported, each row has its own step, so this is a tensor of shape (batch, 1).
    """
    last_action: Tensor
    """The victim's previous action, one-hot if discrete. Zeros at step 0."""
    rng: Rng
    mask: Tensor | None = None
    """Under a mask attack, True where a dimension is hidden."""
    threat: Threat | None = None
    """The attack's kind and size under the `paper` protocol, and None under `strict`."""
    explore: bool = False
    """True while a dataset is collected: sample actions, if the policy has a distribution."""
    first: Tensor | None = None
    """In a batch that restarts its episodes: True in the rows that start now, whose state the core sets aside."""
    action_mask: Tensor | None = None
    """On a `masked` task: True for each score whose action is allowed now. The runner rules the others out itself."""


class Policy(nn.Module):
    """An agent at test time. It keeps its observation statistics inside, behind the attack."""

    heeds_masks = True
    """False if it was trained with no masks. Its scores are then left alone, and a masked choice fails the cell."""
    heeds_starts = True
    """False if its library sends an index to the environment as it is, without `Task.action_starts`."""

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        """Actions in the environment's own range or, if discrete, a score for each, of which the best is taken.

        For MultiDiscrete and MultiBinary actions, the scores of each part follow each other, as `Task.choices` counts.

        Gradient attacks differentiate this. It must change nothing, because attacks call it too.
        """
        raise NotImplementedError

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        """Values of shape (batch, critics), for an agent that offers `critic`. Discrete actions are indices."""
        raise Unsupported("the agent has no critic")


class RecurrentPolicy(Policy):
    """A policy with memory. A subclass gives `step` in place of `act`."""

    def step(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        """What `act` would return, and the next state. `state` is None at step 0.

        As for a filter, it must be pure: all its memory goes in `state`, with one row for each episode.
        """
        raise NotImplementedError

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        """The output at an episode's first step."""
        return self.step(observation, None, context)[0]

    def q_step(self, observation: Tensor, action: Tensor, state: State, context: StepContext) -> Tensor:
        """`q` for critics that need the memory too. An attack gives it the memory of the true frames."""
        return self.q(observation, action)


def has_critic(policy: Policy) -> bool:
    """Whether its class gives `q`, or `q_step`."""
    kind = type(policy)
    return kind.q is not Policy.q or getattr(kind, "q_step", RecurrentPolicy.q_step) is not RecurrentPolicy.q_step


class FunctionPolicy(Policy):
    """A module or callable from a batch of observations to a batch of actions, or of discrete actions' scores.

    Given the `task`, it may return the indices that it chooses instead. What is chosen then scores 1 and the rest 0,
    so there is no gradient. For MultiBinary actions it may return the bits, or a logit for each. If it has a parameter
    `action_masks`, that gets the step's mask.
    """

    def __init__(self, function: Callable[..., Any], task: Task | None = None) -> None:
        super().__init__()
        self.function = function
        self._choices = task.choices if task else ()
        self._bits = bool(task and not task.discrete and hasattr(task.action_space, "n"))
        self._takes_mask = False
        with suppress(ValueError, TypeError):  # a compiled function may have no signature
            self._takes_mask = "action_masks" in inspect.signature(getattr(function, "forward", function)).parameters
        self.obs_std = getattr(function, "obs_std", None)

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        mask, parts = context.action_mask, len(self._choices)
        given = {"action_masks": None if mask is None else mask.clone()} if self._takes_mask else {}
        with evaluating(self.function):
            returned = self.function(observation, **given)
        if isinstance(returned, Mapping) or (isinstance(returned, tuple) and hasattr(returned[0], "__len__")):
            raise ComponentError(
                f"the policy returns a {type(returned).__name__}. Return only its actions or their scores, as in "
                "lambda x: network(x)[0]. If the rest is its memory, make it a robustbench_rl.kit.RecurrentPolicy"
            )
        output = torch.as_tensor(returned, dtype=torch.float32, device=observation.device)
        one_for_each_part = output.shape == (len(observation), parts) or (parts, output.ndim) == (1, 1)
        if sum(self._choices) == parts or not one_for_each_part:
            return output
        if self._bits and (output.requires_grad or is_exporting() or not ((output == 0) | (output == 1)).all()):
            return bit_scores(output)
        scores = self._chosen(output.reshape(len(output), parts))
        require_allowed(scores, mask)
        return scores.float()

    def _chosen(self, indices: Tensor) -> Tensor:
        parts = []
        for index, options in zip(indices.T, self._choices, strict=True):
            parts.append(chosen := index[:, None] == torch.arange(options, device=index.device))
            if not is_exporting() and not chosen.any(1).all():
                raise ComponentError(
                    f"the policy returned {index[~chosen.any(1)][0]:g} as an action. "
                    f"Return an index from 0 to {options - 1}, or a score for each action"
                )
        return torch.cat(parts, 1)


class Filter(nn.Module):
    """A defense at test time."""

    def forward(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        """The estimate of one frame, and the next state. `state` is None at step 0.

        It must be pure, with all its memory in `state`: attacks probe it with observations that are never
        delivered, and only the runner decides which state is kept.
        """
        raise NotImplementedError


def name_of(part: Filter | Policy) -> str:
    """A part of a victim, for a message."""
    inner = part.function if isinstance(part, FunctionPolicy) else part
    return (
        f"the {'filter' if isinstance(part, Filter) else 'policy'} {getattr(inner, '__name__', type(inner).__name__)}"
    )
