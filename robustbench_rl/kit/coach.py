"""How a defense changes an agent's training without knowing its learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from robustbench_rl.errors import ComponentError, Unsupported
from robustbench_rl.kit.ball import Ball
from robustbench_rl.kit.frames import push
from robustbench_rl.kit.learner import TrainContext
from robustbench_rl.kit.policy import Policy
from robustbench_rl.kit.state import load_state, state_of


class _Bounds(Protocol):
    def __call__(self, ball: Ball, relative_to: Tensor | None = None) -> tuple[Tensor, Tensor]: ...


def _no_bounds(ball: Ball, relative_to: Tensor | None = None) -> tuple[Tensor, Tensor]:
    raise Unsupported("the agent gives no interval bounds here")


@dataclass(frozen=True, kw_only=True)
class Scene:
    """A batch of observations, and the policy that is being trained, with any memory held as it was at each."""

    observation: Tensor
    policy: Callable[[Tensor], Tensor]
    """From any batch of that shape to the discrete actions' scores, or to actions on a scale of −1 to 1."""
    bounds: _Bounds = _no_bounds
    """From a ball to lower and upper bounds on `policy` within it, if the agent offers `interval-bounds`.

    With `relative_to`, a discrete action for each row, they bound each score minus that action's.
    """
    obs_std: Tensor | None = None
    """The unit of `units=policy-std`, for one frame."""


@dataclass(frozen=True, kw_only=True)
class Lesson(Scene):
    """The batch of one gradient step. Its observations are frame stacks, as the learner saw them."""

    output: Tensor
    """What `policy` gives for them, with its gradient."""
    action: Tensor
    """The actions that were taken: indices, or on the scale of `output`."""
    std: Tensor | None = None
    """Where continuous actions are drawn from a Gaussian around `output`: its std in each dimension."""
    advantage: Tensor | None = None
    """Under `policy-gradient`: each action's advantage, standardised."""
    surrogate: Callable[[Tensor], Tensor] | None = None
    """Under `policy-gradient`: the policy's usual loss, as a function of the actions' log densities."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """What a `policy-gradient` learner has just played. Tensors lead with the axes (steps, environments)."""

    observation: Tensor
    """The true frame stacks."""
    action: Tensor
    """As in a `Lesson`."""
    reward: Tensor
    """Divided by the std of the discounted return."""
    terminated: Tensor
    ended: Tensor
    """True at an episode's last step, whether it terminated or was cut."""
    advantage: Tensor
    """In the units of `reward`."""
    gamma: float
    scene: Scene
    """What the learner saw, with the two leading axes joined into one."""

    def by_episode(self, *values: Tensor, envs: slice = slice(None)) -> tuple[Tensor, ...]:
        """The values with a column for each piece of an episode, then their lengths, then which ones terminated.

        That is what `Ppo.update` takes. With `envs`, the values are of those environments alone.
        """
        ended, device = self.ended[:, envs].T.cpu().clone(), self.ended.device
        ended[:, -1] = True
        last = ended.flatten().nonzero()[:, 0]
        lengths = last.diff(prepend=torch.tensor([-1]))
        index = (last - lengths + 1 + torch.arange(int(lengths.max()))[:, None]).minimum(last).to(device)
        columns = (each.transpose(0, 1).flatten(0, 1)[index] for each in values)
        return *columns, lengths.to(device), self.terminated[:, envs].T.flatten()[index[-1]]


class Coach:
    """A defense's part in the training of any agent that offers `coaching`. Override only what it needs.

    As for a learner, checkpoints hold every attribute that is a tensor or has a `state_dict`.
    """

    keep_from = 0.0
    """The share of training before which no checkpoint is validated, and so none is kept."""
    satisfied = False
    """True if the starting policy needs no more training. It is then saved as it is."""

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


def perturbed(coach: Coach, scene: Scene, step: Tensor) -> Tensor:
    """A scene's stacks, whose newest frame is the true one, with that frame as the coach delivers it."""
    stacks, task = scene.observation, coach.context.task
    size = task.observation_space.shape[0]

    def stacked(frame: Tensor) -> Tensor:
        if task.frames == 1:
            return frame
        first = (step == 0).view(-1, *[1] * (frame.ndim - 1))
        return push(None, frame, task.frames).where(first, torch.cat([stacks[:, :-size], frame], 1))

    true = stacks[:, -size:].clone()
    frame = coach.perturb(
        Scene(observation=true, policy=lambda x: scene.policy(stacked(x)), obs_std=scene.obs_std), step
    )
    if not isinstance(frame, Tensor) or frame.shape != true.shape:
        raise ComponentError(f"a coach's perturb must return frames of shape {tuple(true.shape)}")
    return stacked(frame.detach())
