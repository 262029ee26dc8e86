"""A trained victim, as learners and users play it."""

from typing import Any, Protocol

from robustbench_rl.kit.attack import Response
from robustbench_rl.kit.policy import Policy, State
from robustbench_rl.plugin import Task


class FrozenVictim(Protocol):
    """An agent behind its defenses, with its weights fixed."""

    @property
    def task(self) -> Task: ...

    @property
    def policy(self) -> Policy: ...

    def step(self, observation: Any, memory: State = None, action_mask: Any = None) -> tuple[Response, State]:
        """The response to one frame or a batch of frames, and the memory to pass with the next.

        `memory` is None at an episode's start. Any noise comes from torch's global generator.
        A `masked` task needs the step's `action_mask`.
        """
