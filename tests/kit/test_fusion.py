"""Fused functions against torch's own values and gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

import robustbench_rl
from helpers import CPU
from robustbench_rl import kit
from robustbench_rl.kit.fusion import fuse, fusing

pytest.importorskip("numba")
WEIGHT, BIAS, SQUARE = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) for shape in ((5, 3), 5, (5, 5)))


def network(x, past, times):
    codes = F.silu(F.linear(torch.cat([past, x[:, None]], 1) / 2 - 1, WEIGHT, BIAS))
    y = codes[:, -1] - 3 * codes[:, 0]
    for _ in range(times):
        y = y + F.silu(10 * F.layer_norm(y @ SQUARE, (5,), BIAS, BIAS))
    return torch.stack([y[:, :3], x], 1)


def agree(function, fused, arguments, wanted, tolerance):
    found = []
    for each in (function, fused):
        inputs = [x.clone().requires_grad_() if place in wanted else x for place, x in enumerate(arguments)]
        output = each(*inputs)
        aim = torch.arange(output.numel()).view_as(output).sin()
        found.append([output, *(torch.autograd.grad(output, [inputs[i] for i in wanted], aim) if wanted else ())])
    for ours, theirs in zip(*found, strict=True):
        assert ours.shape == theirs.shape and (ours - theirs).norm() <= tolerance * theirs.norm()


def test_values_and_gradients_are_torchs_for_any_batch():
    torch.manual_seed(0)
    fused = fuse(network, (torch.randn(4, 3), torch.randn(4, 2, 3), 2))
    for batch, wanted in [(1, [0]), (7, [1]), (20, [0, 1]), (150, []), (0, [])]:
        agree(network, fused, (3 * torch.randn(batch, 3), torch.randn(batch, 2, 3), 2), wanted, 1e-4)


@given(batch=st.integers(0, 12), size=st.integers(1, 40), width=st.integers(1, 40))
def test_a_product_is_numpys_and_touches_nothing_else(batch, size, width):
    from robustbench_rl.kit.fusion.product import LINE, add_product, strips

    rng = np.random.default_rng(0)
    x, matrix, y = (
        rng.integers(-9, 9, shape).astype(np.float32) for shape in ((batch, size), (size, width), batch * width + LINE)
    )
    x[1::3, 0] = np.nan  # it must not reach the next row
    expected = y + np.pad((x @ matrix).ravel(), (0, LINE))
    add_product(y, x.ravel(), strips(torch.from_numpy(matrix)).flatten().numpy(), batch, size, width)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.clamp(-9, 9),
        lambda x: x * x,
        lambda x: 1 / (x + 9),
        lambda x: x + 1e-9 * torch.randn(3),
        lambda x: x - x[0],
        lambda x: x.T @ x,
        lambda x: {"x": x},
    ],
)
def test_anything_else_is_left_to_torch(function):
    assert fuse(function, (torch.rand(4, 3),)) is None


def test_only_a_frozen_function_is_fused_and_only_in_a_search():
    calls = []

    def counted(x):
        calls.append(len(x))
        return F.linear(x, WEIGHT)

    frozen, changing = kit.Graphed(counted, CPU, frozen=True), kit.Graphed(counted, CPU)
    with fusing():
        frozen(torch.ones(1, 3))
        calls.clear()
        assert torch.allclose(frozen(torch.ones(2, 3)), changing(torch.ones(3, 3))[:2])
    frozen(torch.ones(4, 3))
    assert calls == [3, 4]


@pytest.mark.slow
def test_the_bundled_dmbp_is_fused():
    torch.manual_seed(0)
    (dmbp,) = robustbench_rl.load_victim(agent="cql", defense="dmbp", device="cpu")._victim.filters
    frame = dmbp.first + 0.1 * torch.randn(30, 11)
    arguments = (frame, frame[:, None] + 0.05 * torch.randn(30, 4, 11), torch.rand(30, 3), 3, None)
    agree(dmbp.reverse, fuse(dmbp.reverse, arguments), arguments, [0], 1e-5)
