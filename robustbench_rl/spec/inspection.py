"""Letting an agent look at the user's files before anything runs."""

from collections.abc import Callable

import torch

from robustbench_rl.errors import InputError, describe
from robustbench_rl.plugin import AgentPlugin, InspectContext, Task
from robustbench_rl.registry.component import Component, load
from robustbench_rl.sim.rollout import isolated


def inspect(
    agent: Component[AgentPlugin], task: Task, warn: Callable[[str], None], offer: Callable[[str], None]
) -> dict[str, str]:
    """The hashes that its `inspect` returns. Whatever goes wrong there is bad input."""
    assert agent.plugin.inspect
    try:
        with isolated(torch.device("cpu")):
            torch.manual_seed(0)
            context = InspectContext(task=task, config=agent.config, warn=warn, offer=offer)
            return dict(load(agent.plugin.inspect)(context) or {})
    except (Exception, SystemExit) as error:
        raise InputError(f"agent '{agent.plugin.name}': {describe(error)}") from error
