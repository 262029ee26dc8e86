"""What happens to an observation on its way into an exported graph, and to the action on its way out."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete, MultiDiscrete
from torch import Tensor

from robustbench_rl.kit import ActionRange, FunctionPolicy, Policy, RecurrentPolicy, State, StepContext
from robustbench_rl.plugin import BuildContext, InputError, InspectContext, Task
from robustbench_rl_plugins.agents.checkpoints import examine, other_environment, pixel_scale
from robustbench_rl_plugins.agents.normalizer import Normalizer
from robustbench_rl_plugins.agents.onnx import OnnxConfig
from robustbench_rl_plugins.agents.onnx.exported import KEY, ExportedPolicy
from robustbench_rl_plugins.agents.onnx.graph import OnnxGraph
from robustbench_rl_plugins.agents.onnx.ports import Ports

ISAAC_WEIGHT = b"\x0eactor.0.weight"  # after the length of its name


class OnnxPolicy(Policy):
    def __init__(self, ports: Ports, task: Task, config: OnnxConfig) -> None:
        super().__init__()
        self.ports, self.size, graph = ports, task.action_size, ports.graph
        self.graph = graph
        from_unity = "version_number" in graph.outputs
        if ports.masks and not (task.masked or from_unity):  # ML-Agents always has that input
            raise InputError(
                f"{config.path} takes {ports.masks[0]}, and {task.env_id} has none. Give it action_masks()"
            )
        if task.action_starts:
            raise InputError(
                f"{task.env_id} does not count its actions from 0, and {config.path} does not show whether its indices "
                "do. Give an environment that passes them on as in training, as with gymnasium's TransformAction"
            )
        self.categories, self.axes = _arrangement(ports, task)
        self.output, width = ports.choose_output(task, config.output)
        pixels = len(task.input_shape) > 1 and (task.observation_space.high * pixel_scale(task) == 255).all()
        if pixels and not config.white:
            raise InputError(
                f"{config.path} does not show how bright its pixels are. Pass white=255 if they run from 0 to 255, "
                "as for SB3, or white=1 if they run from 0 to 1, as for ML-Agents"
            )
        self.scale = config.white * pixel_scale(task) / 255 if pixels and config.white else 1
        # These two put their normaliser in the graph. Nobody normalises images or categories.
        from_isaac = graph.outputs[0] == "actions" and "obs" in graph.inputs and ISAAC_WEIGHT in graph.content
        if not (config.normalize or task.normalizes or from_unity or from_isaac or pixels or self.categories):
            raise InputError(
                f"{config.path} does not show whether it was trained on normalised observations, and exports leave out "
                "VecNormalize and RLlib's filters. Pass their statistics, as normalize=FILE. If it takes observations "
                "as they are, pass normalize=none"
            )
        self.normalizer = Normalizer.read(config.normalize, task)
        self.obs_std = self.normalizer.std[-1] / self.scale if self.normalizer else None
        self.scores = FunctionPolicy(torch.nn.Identity(), task) if task.choices else None
        self.actions = None if task.choices else config.actions or _evident_actions(task, config, width)
        bounded = self.actions and (self.actions != "clip" or task.action_space.is_bounded())  # type: ignore[union-attr]
        self.range = ActionRange(task) if bounded else None

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self.step(observation, None, context)[0]

    def step(self, observation: Tensor, state: State, context: StepContext) -> tuple[Tensor, State]:
        count, device = len(observation), observation.device
        seen = observation.detach() * self.scale
        seen = (self.normalizer(seen) if self.normalizer else seen).permute(self.axes).flatten(1)
        if self.categories:
            sizes, starts = self.categories
            seen = torch.stack([each.argmax(1) for each in seen.split(sizes, 1)], 1) + seen.new_tensor(starts)
        mask = np.ones((count, self.size)) if context.action_mask is None else context.action_mask.cpu().numpy()
        memory = [each.cpu().numpy() for each in state] if state else self.ports.blank_memory(count)
        answer, memory = self.ports.play(self.output, seen.cpu().numpy(), mask, memory)
        output, *state = (torch.tensor(each, dtype=torch.float32, device=device) for each in (answer, *memory))
        if self.scores:
            return self.scores.act(output, context), state
        output = output[:, : self.size]  # a log-std may follow the mean
        if self.range and self.actions != "clip":
            output = self.range.to_task(output.tanh() if self.actions == "tanh" else output)
        return self.range.clip(output) if self.range else output, state


class OnnxRecurrentPolicy(OnnxPolicy, RecurrentPolicy):
    """One whose memory starts each episode as zeros."""


def _arrangement(ports: Ports, task: Task) -> tuple[list[list[int]], tuple[int, ...]]:
    """The sizes and starts of the categories, if it takes their indices, and the order of a batch's axes."""
    layout, theirs, ours = task.observation_layout, ports.row_shape, task.input_shape
    same = tuple(range(len(ours) + 1))
    if isinstance(layout, Discrete | MultiDiscrete):
        sizes = np.ravel(layout.n if isinstance(layout, Discrete) else layout.nvec).tolist()
        if math.prod(theirs) == len(sizes):
            return [sizes, np.ravel(layout.start).tolist()], same
    wide = [size for size in theirs if size != 1]
    for axes in [same, (0, 3, 1, 2), (0, 2, 3, 1)] if len(ours) == 3 else [same]:  # channels first, or last
        turned = [ours[axis - 1] for axis in axes[1:] if ours[axis - 1] != 1]
        if wide == turned or (math.prod(wide) == math.prod(turned) and 1 in (len(wide), len(turned))):
            return [], axes
    raise other_environment(ports.graph.path, f"observations of shape {theirs}", f"{task.env_id}'s have shape {ours}")


def _evident_actions(task: Task, config: OnnxConfig, width: int) -> str:
    """Between −1 and 1, clipping and rescaling are the same. Without bounds there is nothing to rescale to."""
    space: Any = task.action_space
    if width != task.action_size:
        doubt = "a mean and a log-std, it seems, and not what is done with the mean"
    elif space.is_bounded() and not ((space.low == -1).all() and (space.high == 1).all()):
        doubt = f"actions, and not whether they are in the units of {task.env_id} or run from −1 to 1"
    else:
        return "clip"
    raise InputError(
        f"{config.path} gives {doubt}. Pass actions=clip for SB3's PPO and A2C, actions=rescale for SB3's SAC and TD3, "
        "RLlib's PPO and ML-Agents, or actions=tanh for RLlib's SAC"
    )


def build(context: BuildContext[OnnxConfig]) -> OnnxPolicy | ExportedPolicy:
    if KEY in (graph := OnnxGraph(context.config.path)).metadata:
        return ExportedPolicy(graph, context.task, context.config)
    ports = Ports(graph, context.task, context.config.input)
    return (OnnxRecurrentPolicy if ports.states else OnnxPolicy)(ports, context.task, context.config)


def inspect(context: InspectContext[OnnxConfig]) -> dict[str, str]:
    policy = build(context)
    if isinstance(policy, OnnxPolicy):
        _require_deterministic(policy)
    examine(policy, context)
    return policy.graph.hashes


def _require_deterministic(policy: OnnxPolicy) -> None:
    ports = policy.ports
    rows = np.random.default_rng(0).uniform(0, 1, (64, sum(ports.widths.values())))
    given = policy.output, rows, np.ones((len(rows), policy.size)), ports.blank_memory(len(rows))
    if not np.array_equal(ports.play(*given)[0], ports.play(*given)[0], equal_nan=True):
        raise InputError(
            f"{ports.graph.path} draws its output {policy.output} at random, with noise that cannot be seeded. "
            "Name a deterministic one with output=, or export the policy again with deterministic=True"
        )
