"""Q-networks: an MLP for vectors, and convolutions in front of it for images."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from robustbench_rl.kit import Ball, Policy, Standardizer, StepContext, interval_bounds, mlp
from robustbench_rl.plugin import Task
from robustbench_rl_plugins.agents.dqn import DqnConfig, sees_pixels

# Each convolution's channels, kernel and stride. `small` costs an eighth of the Nature CNN, and covers all 84 pixels.
CONVOLUTIONS = {"nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "small": ((16, 6, 6), (32, 4, 2))}
CONTRAST = 8.0  # what moves is a faint and tiny part of a frame, once the background is taken out


class Patches(torch.autograd.Function):
    """A fixed convolution whose patches tile the image. On a CPU, torch's own gradient takes five times as long."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(weight)
        return F.conv2d(images, weight, stride=weight.shape[-1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (weight,), (batch, _, height, width) = ctx.saved_tensors, gradient.shape
        _, channels, side, _ = weight.shape
        lines = gradient.movedim(1, 3).flatten(0, 2) @ weight.flatten(1, 2).transpose(0, 1)
        lines = lines.view(channels, side, batch, height, width * side)
        return lines.permute(2, 0, 3, 1, 4).flatten(2, 3), None


def convolve(images: Tensor, weight: Tensor, stride: int) -> Tensor:
    tiles = weight.shape[-1] == stride and not any(side % stride for side in images.shape[2:])
    if tiles and images.requires_grad and not weight.requires_grad:
        return Patches.apply(images, weight)  # type: ignore[no-untyped-call]
    if tiles and images.is_cpu and weight.requires_grad:
        # With a patch's columns as the channels, nothing is copied, and the weight's gradient takes half as long.
        columns = images.unflatten(3, (-1, stride)).movedim(4, 1)
        return F.conv3d(columns, weight.movedim(3, 1)[..., None], stride=(1, stride, 1))[:, :, 0]
    return F.conv2d(images, weight, stride=stride)


class Pixels(nn.Module):
    background: Tensor

    def __init__(self, task: Task, config: DqnConfig) -> None:
        super().__init__()
        shape = task.input_shape
        self.channels_last = shape[2] < shape[0]  # as in Gymnasium's own colour images
        low, high = task.observation_range or (0, 1)
        self.scale = (CONTRAST if config.standardize else 1) / (high - low)
        self.register_buffer("background", torch.zeros(shape))
        self.layers, channels = nn.Sequential(), shape[2 if self.channels_last else 0]
        for outputs, kernel, stride in CONVOLUTIONS[config.cnn]:
            self.layers.extend([nn.Conv2d(channels, outputs, kernel, stride), nn.ReLU(inplace=True)])
            channels = outputs
        self.size = self(self.background[None]).shape[1]

    def fit(self, observations: Tensor) -> None:
        self.background.copy_(observations.mean(0))

    def forward(self, observation: Tensor) -> Tensor:
        return self.layers[1:](self._first(observation)).flatten(1)

    def bounds(self, ball: Ball) -> tuple[Tensor, Tensor]:
        first: Any = self.layers[0]
        unit = ball.scale[None].movedim(3, 1) if self.channels_last else ball.scale[None]
        radius = convolve(unit, self.scale * first.weight.abs(), first.stride[0]) * ball.radius[:, None, None, None]
        center = self._first(ball.center)
        return interval_bounds([*self.layers, nn.Flatten()][1:], center - radius, center + radius)

    def _first(self, observation: Tensor) -> Tensor:
        x, background = (y.movedim(3, 1) if self.channels_last else y for y in (observation, self.background[None]))
        first: Any = self.layers[0]
        # The background is taken out after the first convolution, which is linear, and where there is less of it.
        x, background = (convolve(y, self.scale * first.weight, first.stride[0]) for y in (x, background))
        return x + (first.bias[:, None, None] - background)


class QNetwork(Policy):
    def __init__(self, task: Task, config: DqnConfig, linear: Callable[[int, int], nn.Module] = nn.Linear) -> None:
        super().__init__()
        size, self.dueling = math.prod(task.input_shape), config.dueling
        self.pixels = Pixels(task, config) if sees_pixels(task) else None
        self.standardize = Standardizer(size) if config.standardize and not self.pixels else None
        sizes = [self.pixels.size if self.pixels else size, *[config.hidden] * config.layers]
        self.layers = mlp([*sizes, task.action_size + config.dueling], linear=linear)

    def fit(self, observations: Tensor) -> None:
        """Take the input's statistics from a batch."""
        if self.pixels:
            self.pixels.fit(observations)
        elif self.standardize:
            self.standardize.fit(observations.flatten(1))

    def forward(self, observation: Tensor) -> Tensor:
        x = self.pixels(observation) if self.pixels else observation.flatten(1)
        output = self.layers(self.standardize(x) if self.standardize else x)
        if not self.dueling:
            return output
        value, advantage = output[:, :1], output[:, 1:]
        return value + advantage - advantage.mean(1, keepdim=True)

    def bounds(self, ball: Ball, relative_to: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """As `kit.Scene` describes them."""
        if self.pixels:
            low, high = self.pixels.bounds(ball)
        else:
            center, radius = ball.center.flatten(1), ball.radius[:, None] * ball.scale.flatten()
            low, high = center - radius, center + radius
        layers = [self.standardize, *self.layers] if self.standardize else self.layers
        if not self.dueling:
            return interval_bounds(layers, low, high, relative_to)
        if relative_to is not None:  # the value and the mean advantage cancel
            low, high = interval_bounds(layers, low, high, relative_to + 1)
            return low[:, 1:], high[:, 1:]
        low, high = interval_bounds(layers, low, high)
        return (
            low[:, :1] + low[:, 1:] - high[:, 1:].mean(1, keepdim=True),
            high[:, :1] + high[:, 1:] - low[:, 1:].mean(1, keepdim=True),
        )

    def act(self, observation: Tensor, context: StepContext) -> Tensor:
        return self(observation)

    def q(self, observation: Tensor, action: Tensor) -> Tensor:
        return self(observation).gather(1, action[:, None])
