"""What threats say of themselves, against the changes that they really allow."""

import itertools

import torch

from helpers import rng
from robustbench_rl import kit
from robustbench_rl.plugin import Threat

STEPS, DIMENSIONS = 3, 4
MODELS = [("linf", "step"), ("l2", "step"), ("l2", "episode")]


def size_of(changes, threat):
    """Of an episode's changes, shaped (steps, dimensions)."""
    if threat.per == "episode":
        return changes.norm()
    return changes.norm(dim=1, p=2 if threat.norm == "l2" else torch.inf).max()


def test_a_threat_contains_another_only_if_it_allows_all_of_its_changes():
    threats = [Threat(kind="bounded", norm=norm, per=per, eps=eps) for norm, per in MODELS for eps in (0.1, 0.12)]
    ball = kit.Ball(center=torch.zeros(STEPS, DIMENSIONS), radius=torch.ones(STEPS), norm="linf", scale=torch.ones(1))
    spike = torch.eye(STEPS * DIMENSIONS)[0].view(STEPS, DIMENSIONS)
    shapes = [spike, *ball.sample(rng(STEPS), 5, surface=True), *ball.sample(rng(STEPS), 5)]
    for outer, inner in itertools.product(threats, repeat=2):
        largest = max(size_of(each * inner.eps / size_of(each, inner), outer) for each in shapes)
        assert outer.contains(inner, outer.eps) == (largest < outer.eps + 1e-6), (outer, inner)


def test_noise_masks_and_other_units_are_never_contained():
    outer = Threat(kind="bounded", norm="linf", eps=1)
    others = Threat(kind="gaussian", eps=0.1), Threat(kind="mask", dims=1), outer.model_copy(update={"units": "std"})
    assert not any(outer.contains(each, 10) or each.contains(outer, 10) for each in others)
