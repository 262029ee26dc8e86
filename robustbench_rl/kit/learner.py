"""A method's side of training: a learner, its coach, and the context that both are built from.

The core's loop adds progress, checkpoints, resume and validation.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor, nn

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit.ball import Ball
from robustbench_rl.kit.dataset import Dataset
from robustbench_rl.kit.frozen import FrozenVictim
from robustbench_rl.kit.policy import Policy
from robustbench_rl.kit.rival import Rival
from robustbench_rl.kit.scene import Lesson, Scene, Segment
from robustbench_rl.kit.state import load_state, state_of
from robustbench_rl.plugin import BuildContext, Config, Task

C = TypeVar("C", bound=Config, covariant=True)


@dataclass(frozen=True, kw_only=True)
class TrainContext(BuildContext[C], Generic[C]):
    """The argument of a trainer's `learner`. Torch's global generator is already seeded."""

    device: torch.device
    seed: int
    coach: "Coach | None" = None
    """For an agent that offers `coaching`: the coach of the defense that it is trained with, if there is one."""
    original: FrozenVictim | None = None
    """Where a defense trains its `pupil` in place of another agent: that agent."""
    _dataset: Dataset | None
    _load_agent: Callable[[str | None, str], Any]
    _load_filter: Callable[[str], Any] | None = None
    _challenge: Callable[[str, str], list[Rival]] | None = None

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            raise ComponentError("a component that trains on the task's dataset must declare needs=['dataset']")
        return self._dataset

    def load_agent(self, *, agent: str | None = None, defense: str = "none") -> Any:
        """A trained policy on this task, such as a teacher, by specs. It is trained first if need be.

        The default agent is the one that is being trained.
        """
        return self._load_agent(agent, defense)

    def load_filter(self, defense: str) -> Any:
        """The filter of a defense on this task, by its spec. It is trained first if need be."""
        if self._load_filter is None:
            raise ComponentError("only the training of an agent or a filter can load a filter")
        return self._load_filter(defense)

    def challenge(self, attack: str, *, defense: str = "none") -> list[Rival]:
        """Try an attack on the agent as `load_agent` gives it with that defense. Both are trained first if need be.

        An ensemble such as `auto` gives a rival for each member, strongest first.
        """
        if self._challenge is None:
            raise ComponentError("only the training of an agent can challenge that agent")
        return self._challenge(attack, defense)


class Coach:
    """A defense's part in the training of any agent that offers `coaching`. Override only what it needs.

    As for a learner, checkpoints hold every attribute that is a tensor or has a `state_dict`.
    """

    keep_from = 0.0
    """The share of training before which no checkpoint is validated, and so none is kept."""
    satisfied = False
    """True if the starting policy needs no more training. It is then saved as it is."""
    pace = 0.1
    """The share of its usual rate at which a starting policy learns. It explores little, so a full step ruins it."""
    world: Task | None = None
    """Under `policy-gradient`: the task inside a learned model, for the learner to play in place of the simulator."""

    def __init__(self, context: TrainContext[Any]) -> None:
        self.context, self.config = context, context.config
        self.progress = torch.zeros((), device=context.device)
        """The share of training that is done. It is a tensor, so that a CUDA graph follows it."""
        attackable = context.task.attackable
        self._attackable = None if attackable is None else torch.as_tensor(attackable, device=context.device)

    def starting_policy(self) -> Policy | None:
        """A trained policy to carry on from, such as `context.load_agent()`. Its input statistics are kept."""
        return None

    def penalty(self, lesson: Lesson) -> Tensor | float:
        """What to add to the policy's loss. It may run in a CUDA graph, so it should read no tensor's value."""
        return 0.0

    def perturb(self, scene: Scene, step: Tensor) -> Tensor:
        """The frames that the learner sees in place of the true ones in `scene`. Gradients are off.

        Row i is always environment i, and `step` says how far each is into its episode, from 0.
        """
        return scene.observation

    def episodes_ended(self, envs: Tensor, returns: Tensor) -> None:
        """Hear the returns of the episodes that have just ended in these environments."""

    def interrupts(self) -> Tensor | None:
        """Under `policy-gradient`: True for each environment whose episode is cut after the step just played."""
        return None

    def privileged(self, observation: Tensor) -> Tensor:
        """Under `policy-gradient`: more inputs for the critic, a row for each environment's true frame.

        It is called before `perturb`, at times more than once, so it must change nothing.
        """
        return observation.new_zeros(len(observation), 0)

    def review(self, segment: Segment) -> Tensor:
        """Under `policy-gradient`: learn from the steps since the last call, and return the advantages to use."""
        return segment.advantage

    def ball(self, scene: Scene, eps: float | Tensor, units: Literal["raw", "policy-std"] = "raw") -> Ball:
        """The ℓ∞ ball around a scene's observations. Like an attack's, it spares what the task protects."""
        center, task = scene.observation, self.context.task
        scale = center.new_ones(task.observation_space.shape) if units == "raw" else scene.obs_std
        if scale is None:
            raise Unsupported("units=policy-std needs the policy's obs_std, and this agent has none")
        frames, attackable = center.shape[1] // len(scale), self._attackable
        return Ball(
            center=center,
            radius=center.new_ones(len(center)) * eps,
            norm="linf",
            scale=torch.cat([scale if attackable is None else scale * attackable] * frames),
            valid_range=task.observation_range,
            attackable=None if attackable is None else torch.cat([attackable] * frames),
        )

    def state_dict(self) -> dict[str, Any]:
        return state_of(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        load_state(self, state)


class Learner:
    """Checkpoints hold every attribute that is a tensor or has a `state_dict`, so keep all state in those."""

    model: nn.Module
    """The policy, filter or attack to be saved, of the same shape as the one that the plugin's factory builds."""

    half_precision = True
    """Save parameters as float16. Validation sees them rounded, as users will."""

    selection: str | None = None
    """What `validate` measures, for the card, if it is overridden."""

    coach: Coach | None = None
    """Where the context has one, the core puts it here before the first update, so that checkpoints hold it."""

    def update(self, step: int) -> Mapping[str, Tensor]:
        """Make one update, counted from 0. Return the losses by name: one that is not finite stops training."""
        raise NotImplementedError

    def validate(self, model: Any) -> float | None:
        """Score a frozen copy of the model; the highest is kept.

        With None, a policy is scored by its mean return on validation seeds, an attack by how far it lowers its
        victim's, and a filter's last state is kept.
        """
        return None

    def snapshot(self, weights: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        """The part of the weights to keep whenever validation sets a record, for `collect` to roll out."""
        return {}

    def budget(self) -> Mapping[str, int]:
        """What training has used besides updates, such as `env_steps`, for the card."""
        return {}
