"""Gradients for victims that hide theirs, by rounding, detaching or saturating (Athalye, Carlini and Wagner 2018)."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from robustbench_rl.kit import AttackContext, Ball, Response, Rng
from robustbench_rl_plugins.attacks.slopes import raise_if_machine_fault

DIRECTIONS = 32
NEARBY, SLACK = (0.02, 0.001), 4.0
"""A true gradient foretells, within this factor, the effect of a step of one of these shares of the radius."""
ROUNDING = 1e-5  # a smaller share of the output is too little to measure
TESTED_STEPS = (0, 1, 2, 8)  # a filter may hide gradients only once it has a history


def differences(function: Callable[[Tensor], Tensor], ball: Ball, rng: Rng) -> Tensor:
    """A function's slopes across the ball, of shape (batch, outputs, values in a frame).

    They are taken along every axis of a small frame, and along random directions in a large one.
    """
    ball = replace(ball, valid_range=None)  # a value at its limit can still move the other way
    size = ball.center[0].numel()
    if size <= DIRECTIONS:
        axes = torch.eye(size, device=ball.center.device).reshape(size, 1, *ball.center.shape[1:])
        points = ball.at(axes)
    else:
        points = ball.sample(rng, DIRECTIONS, surface=True)
    steps = points - ball.center
    ahead, behind = function(torch.stack([points, ball.center - steps]))
    scale = ball.scale.expand_as(ball.center[0]).flatten()
    inverse = scale.reciprocal().where(scale > 0, 0)
    units = steps.flatten(2) * inverse
    share = 1 if size <= DIRECTIONS else (scale > 0).sum() / DIRECTIONS
    weights = units * inverse * share / units.square().sum(-1, keepdim=True).clamp_min(1e-30)
    return torch.einsum("kbo,kbi->boi", (ahead - behind).nan_to_num(0, 0, 0) / 2, weights)


class Estimating:
    """A probe whose gradients are finite differences across the whole ball. Its values are the victim's own."""

    def __init__(self, context: AttackContext) -> None:
        self._context, self._victim = context, context.victim
        self.random, self.undefended, self.q = self._victim.random, self._victim.undefended, self._victim.q

    def __call__(self, observation: Tensor, rows: Tensor | None = None) -> Response:
        response = self._victim(observation.detach(), rows)
        self.random = self._victim.random
        if not observation.requires_grad:
            return response
        change = (observation - observation.detach()).flatten(1 - self._context.ball.center.ndim)
        jacobian = self._jacobian if rows is None else self._jacobian[rows]
        output = response.output + torch.einsum("...bi,boi->...bo", change, jacobian)
        return replace(response, output=output, action=response.action if self._context.task.choices else output)

    @cached_property
    def _jacobian(self) -> Tensor:
        return differences(lambda points: self._victim(points).output, self._context.ball, self._context.rng)


class Unmasking:
    """Uses the victim's own gradients, until they turn out to be missing or false."""

    def __init__(self) -> None:
        self.masked, self._step = False, -1

    def view(self, context: AttackContext) -> AttackContext:
        self.masked &= context.step > self._step  # a new batch of episodes is judged afresh
        self._step = context.step
        if not self.masked and context.step in TESTED_STEPS and context.ball.radius.any():
            self.masked = _hides_gradients(context)
        return replace(context, victim=Estimating(context)) if self.masked else context


def _hides_gradients(context: AttackContext) -> bool:
    """Tried on a random direction in the policy's outputs."""
    ball = context.ball
    center = ball.center.clone().requires_grad_()
    aim = context.rng.normal((len(center), context.task.action_size))

    def gain(output: Tensor) -> Tensor:
        return (output.nan_to_num(0, 0, 0) * aim).sum(-1)

    try:
        (exact,) = torch.autograd.grad(gain(context.victim(center).output).sum(), center)
    except RuntimeError as error:
        raise_if_machine_fault(error)
        context.victim(ball.center)  # if this raises too, the fault is not about gradients
        return True
    if not exact.isfinite().all() or (exact.flatten(1) == 0).all(1).float().mean() > 0.5:
        return True
    if context.victim.random:  # its noise would drown the comparison
        return False
    nearby = torch.stack([ball.project(ball.center + ball.step(exact, share * ball.radius)) for share in NEARBY])
    gains = gain(context.victim(torch.cat([ball.center[None], nearby])).output)
    promised = (exact * (nearby - ball.center)).flatten(2).sum(2)
    kept = ((gains[1:] - gains[0]) / promised).where(promised > ROUNDING * gains[0].abs(), torch.nan)
    usual = kept.nanmedian(1).values
    return not (usual.isnan().all() or ((usual > 1 / SLACK) & (usual < SLACK)).any())
