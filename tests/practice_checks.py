import numpy as np
import torch

from robustbench_rl.kit.simulators import DeviceSimulators, Simulators
from robustbench_rl_plugins.tasks.locomotion.device import DeviceLanes


def assert_steps_as_the_cpu_does(task, device, kind, count, steps):
    """The task's practice environments on a device, which are of this kind, in some of their slots and in a copy.

    Both take each step from one state, since a robot's motion doubles a rounding error at about every step.
    """
    ours, theirs = DeviceSimulators(task.for_practice, count, device), Simulators(task.for_practice, count, device)
    assert type(ours._envs) is kind
    slots, rng = np.arange(1, count)[::-1].copy(), torch.Generator().manual_seed(0)
    assert torch.equal(ours.reset(slots, range(1, count)), theirs.reset(slots, range(1, count)))
    for step in range(steps):
        if step == 1:
            ours, theirs, slots = ours.copy(slots, slots), theirs.copy(slots, slots), np.arange(count - 1)
        asked = (
            slots,
            torch.tensor(slots, device=device),
            torch.randn(count - 1, task.action_size, generator=rng).to(device),
        )
        (frames, rewards, *endings), expected = ours.step(*asked), theirs.step(*asked)
        assert frames.device.type == device.type and (frames - expected[0]).abs().quantile(0.99) < 1e-3
        assert np.quantile(abs(rewards - expected[1]), 0.99) < 1e-3 and np.mean(np.equal(endings, expected[2:])) > 0.99
        if kind is DeviceLanes:
            theirs._envs.states[:] = ours._envs.states.cpu().numpy()
