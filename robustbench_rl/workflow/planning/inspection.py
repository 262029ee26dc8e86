"""Letting an agent look at the user's files before anything runs."""

import torch

from robustbench_rl.errors import InputError, describe
from robustbench_rl.evaluation.rollout import isolated
from robustbench_rl.plugin import AgentPlugin, BuildContext, Task
from robustbench_rl.registry.component import Component, load


def inspect(agent: Component[AgentPlugin], task: Task) -> dict[str, str]:
    """The hashes that its `inspect` returns. Whatever goes wrong there is bad input."""
    assert agent.plugin.inspect
    try:
        with isolated(torch.device("cpu")):
            torch.manual_seed(0)
            return dict(load(agent.plugin.inspect)(BuildContext(task=task, config=agent.config)) or {})
    except (Exception, SystemExit) as error:
        raise InputError(f"agent '{agent.plugin.name}': {describe(error)}") from error
