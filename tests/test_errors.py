import pytest

from robustbench_rl.errors import hint

NAMES = ["bankheist", "bc", "cartpole-1", "halfcheetah", "highway", "hopper", "pgd", "pong", "walker2d"]


@pytest.mark.parametrize(
    ("word", "meant"),
    [("hoper", "hopper"), ("pdg", "pgd"), ("cb", "bc"), ("half", "halfcheetah"), ("Walker2d-v5", "walker2d")],
)
def test_a_slip_gets_its_hint(word, meant):
    assert hint(word, NAMES) == f"Did you mean '{meant}'?"


@pytest.mark.parametrize("word", ["ant", "ppo", "humanoid", "swimmer", "breakout", ""])
def test_another_name_gets_the_choices(word):
    assert hint(word, NAMES).startswith("Choose from: bankheist, bc")
