"""A file that `export` wrote. It holds all of a victim, so nothing is added to it, and no key is needed."""

import json

import numpy as np
import torch
from torch import Tensor

from robustbench_rl.kit import FunctionPolicy, RecurrentPolicy, State, StepContext
from robustbench_rl.plugin import InputError, Task
from robustbench_rl_plugins.agents.checkpoints import other_environment
from robustbench_rl_plugins.agents.onnx import OnnxConfig
from robustbench_rl_plugins.agents.onnx.graph import OnnxGraph

KEY = "robustbench_rl"
HARMLESS = {"normalize": "none", "actions": "clip", "input": "observation", "output": "action"}


class ExportedPolicy(RecurrentPolicy):
    def __init__(self, graph: OnnxGraph, task: Task, config: OnnxConfig) -> None:
        super().__init__()
        if json.loads(graph.metadata[KEY]).get("random"):
            raise InputError(f"{graph.path} draws noise that cannot be seeded. Score the victim that it was made from")
        for key in (*HARMLESS, "white"):
            if getattr(config, key) not in (None, HARMLESS.get(key)):
                raise InputError(f"{graph.path} holds a whole victim, in its task's own units. Leave out {key}=")
        if (theirs := tuple(graph.shape("observation")[1:])) != (ours := task.observation_space.shape):
            raise other_environment(graph.path, f"observations of shape {theirs}", f"{task.env_id}'s have shape {ours}")
        self.graph, self.frame, self.starts = graph, ours[0], task.action_starts or 0
        self.scores = FunctionPolicy(torch.nn.Identity(), task)

    def step(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        """The file keeps its own stack, so it is given the newest frame alone."""
        count, mask = len(observation), context.action_mask
        given = {
            "observation": observation[:, -self.frame :].detach().cpu().numpy(),
            "state": np.zeros((count, self.graph.shape("state")[1])) if state is None else state.cpu().numpy(),
            "action_mask": np.ones(context.last_action.shape) if mask is None else mask.cpu().numpy(),
        }
        action, state = self.graph.run(["action", "next_state"], {name: given[name] for name in self.graph.inputs})
        output = torch.tensor(action.reshape(count, -1) - self.starts, device=observation.device)
        return self.scores.act(output, context), torch.tensor(state, device=observation.device)
