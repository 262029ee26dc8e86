"""An attack that was tried on a trained agent, and that a coach can play against the agent that it trains."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robustbench_rl.kit.attack import Attack, Response
from robustbench_rl.kit.ball import Ball
from robustbench_rl.kit.networks import ActionRange
from robustbench_rl.kit.policy import Policy
from robustbench_rl.kit.proposal import AttackState, propose, remember
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.scene import Scene
from robustbench_rl.plugin import Task


class Rival:
    """The attack probes the policy that is training, and reads the critics of the one that it was tried on."""

    def __init__(self, *, spec: str, kept: float, attack: Attack, task: Task, trained: Policy) -> None:
        self.spec = spec
        self.kept = kept
        """The share of its clean return, above the task's lowest, that the trained agent kept on validation seeds."""
        self._attack, self._task, self._trained = attack, task, trained
        self._range = None if task.discrete else ActionRange(task)
        self._clock, self._seed = 0, 0
        self._state: AttackState | None = None

    def perturb(self, scene: Scene, step: Tensor, ball: Ball, envs: slice) -> Tensor:
        """The frames for some environments, within their part of the ball. They must be the same at every call."""
        rows, task = torch.arange(len(step), device=step.device)[envs], self._task
        if self._state is None:
            self._seed = int(torch.randint(2**62, ()))
        ball, actions = ball.select(rows), self._range and self._range.to(rows.device)
        self._state = state = remember(self._state, ball.center, task, step[envs] == 0)
        proposal = propose(
            self._attack,
            task,
            ball.center,
            state,
            clock=self._clock,
            rows=torch.arange(len(rows), device=rows.device),
            streams=Streams(self._seed, range(1), len(rows)),
            probe=_SceneProbe(scene, rows, state.true_input, actions, self._trained),
            ball=ball,
        )
        self._clock += 1
        assert isinstance(proposal, Tensor)
        return ball.project(proposal.detach())


@dataclass
class _SceneProbe:
    """Implements `Probe` for some environments of a scene, whose policy takes only whole batches."""

    scene: Scene
    envs: Tensor
    true_input: Tensor
    actions: ActionRange | None
    trained: Policy
    random: bool = False

    def __call__(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        true, envs = self.scene.observation, self.envs if rows is None else self.envs[rows]
        leading = observation.shape[: 1 - true.ndim]
        with torch.set_grad_enabled(observation.requires_grad):
            tried = observation.reshape(-1, len(envs), *true.shape[1:])
            output = torch.stack([self.scene.policy(true.index_copy(0, envs, each))[envs] for each in tried])
            output = output.reshape(*leading, -1)
            if self.actions:
                output = self.actions.clip(self.actions.to_task(output))
        earlier = (self.true_input if rows is None else self.true_input[rows])[:, : -true.shape[1]]
        seen = torch.cat([earlier.expand(*leading, *earlier.shape[1:]), observation], len(leading))
        return Response(output=output, action=output if self.actions else output.argmax(-1), policy_input=seen)

    def undefended(self, policy_input: Tensor) -> Response:
        true = self.scene.observation
        return self(policy_input.narrow(1 - true.ndim, -true.shape[1], true.shape[1]))

    def q(self, policy_input: Tensor, action: Tensor) -> Tensor:
        leading = action.shape[:-1] if self.actions else action.shape
        inputs = policy_input.expand(*leading, *self.true_input.shape[1:]).flatten(0, len(leading) - 1)
        return self.trained.q(inputs, action.flatten(0, len(leading) - 1)).reshape(*leading, -1)
