"""A victim's trial on the GPU. The meta device, or a second victim on the CPU, stands in for one."""

import pytest
import torch

from helpers import CPU, task_of
from robustbench_rl import kit
from robustbench_rl.building.gpu_trial import gpu_fault
from robustbench_rl.sim.rollout import isolated
from robustbench_rl.sim.victim import Smoothing, Victim

META = torch.device("meta")


def fault(on_cpu, elsewhere=None, device=CPU, filters=()):
    functions = iter([on_cpu, elsewhere or on_cpu])
    return gpu_fault(lambda _: Victim(task_of("point"), kit.FunctionPolicy(next(functions)), filters), device)


def noisy(x):
    return -x + 0.1 * torch.randn_like(x)


@pytest.mark.slow
def test_a_closure_over_a_network_and_a_call_of_numpy_are_caught():
    network = torch.nn.Linear(2, 2)
    assert "device" in fault(lambda x: network(x), device=META)
    assert "numpy" in fault(lambda x: -x.numpy(), device=META)


def test_rounding_and_other_noise_pass():
    assert fault(lambda x: -x, lambda x: -x * (1 + 1e-5)) is None
    assert fault(noisy, lambda x: (noisy(x), noisy(x))[1]) is None


@pytest.mark.parametrize("filters", [[], [Smoothing(1.0)]])
@pytest.mark.parametrize("error", [0.005, torch.nan])
def test_other_outputs_are_caught_even_behind_smoothing(error, filters):
    assert "differ from the CPU's" in fault(lambda x: -x, lambda x: error - x, filters=filters)


def test_so_are_those_of_a_random_victim_and_those_that_come_late():
    calls = iter(range(100))
    assert "differ" in fault(noisy, lambda x: 3 + noisy(x))
    assert "differ" in fault(lambda x: -x, lambda x: -x * (next(calls) < 5))


def test_a_gradient_must_survive_only_if_the_cpu_has_one():
    assert "no gradient" in fault(lambda x: -x, lambda x: -x.detach())
    assert fault(lambda x: -x.numpy()) is None


def test_a_victim_that_fails_on_the_cpu_too_is_left_to_its_cells():
    assert fault(lambda x: x[:, 0], device=META) is None


def test_convolutions_keep_full_precision_on_a_gpu_and_the_callers_settings_return():
    cudnn = torch.backends.cudnn
    with isolated(META):
        assert (cudnn.enabled, cudnn.allow_tf32, cudnn.deterministic) == (True, False, True)
    assert (cudnn.allow_tf32, cudnn.deterministic) == (True, False)
