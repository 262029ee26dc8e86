"""What the presets change in the bundled methods, and which one each task gets."""

import pytest

from helpers import refusal, task_of
from robustbench_rl.spec.catalog import Catalog

SIZES = {"preset", "steps", "validations", "validation_episodes", "hidden", "direct", "buffer"}
OFFLINE = ["bcq", "cql", "diffusion-ql", "iql", "rorl", "td3bc"]


def trained(task, agent, defense="none"):
    """By role, the keys of the last set of weights that the victim needs, and its defense's test-time keys too."""
    catalog = Catalog()
    victim = catalog.victim(catalog.tasks(task)[0], agent, defense)
    parts = victim.trainings[-1].components | {"defense": victim.defenses[0]}
    return {(role, key): value for role, part in parts.items() for key, value in part.config}


@pytest.mark.parametrize(
    ("task", "agent", "defense"),
    [
        *((f"{name}-medium-replay", f"{agent}:{{}}", "none") for name in ("hopper", "walker2d") for agent in OFFLINE),
        *((task, "bc", "dmbp:{}") for task in ("hopper-medium-replay", "walker2d-medium-replay", "hopper-expert")),
        *((task, "dqn:{}", "none") for task in ("cartpole-1", "highway")),
        *((task, "dqn", f"{name}:{{}}") for task in ("cartpole-1", "highway") for name in ("camp", "noisynet")),
    ],
)
def test_full_is_compact_made_larger(task, agent, defense):
    compact, full = (trained(task, agent.format(k), defense.format(k)) for k in ("preset=compact", "preset=full"))
    changed = {place for place in full if full[place] != compact[place]}
    assert {key for _, key in changed} <= SIZES
    (steps,) = (place for place in changed if place[1] == "steps")
    assert full[steps] >= 2.5 * compact[steps]


@pytest.mark.parametrize(
    ("task", "agent", "defense", "steps"),
    [
        ("hopper-medium-replay", "cql", "none", 100_000),
        ("hopper-medium-replay", "cql:preset=compact", "none", 20_000),
        ("hopper-medium-replay", "bcq", "none", 12_000),
        ("walker2d-medium-replay", "cql", "none", 20_000),
        ("point", "cql", "none", 20_000),
        ("cartpole-1", "dqn", "none", 6_000),
        ("cartpole-1", "dqn", "camp", 30_000),
        ("cartpole-1", "dqn", "camp:preset=compact", 6_000),
        ("cartpole-1", "dqn:preset=compact", "camp", 6_000),
        ("cartpole-5", "dqn", "camp", 6_000),
    ],
)
def test_the_default_preset_depends_on_the_task_and_a_given_one_wins(task, agent, defense, steps):
    assert trained(task, agent, defense)["agent", "steps"] == steps


@pytest.mark.parametrize(("agent", "defense"), [("dqn:preset=paper", "camp"), ("dqn", "camp:preset=paper")])
def test_camp_leaves_the_papers_agent_as_it_is(agent, defense):
    plain, defended = trained("cartpole-1", "dqn:preset=paper"), trained("cartpole-1", agent, defense)
    assert plain.items() <= defended.items()


@pytest.mark.parametrize(("defense", "sigma", "eta"), [("camp", 0.05, 1), ("camp:preset=paper", 0.4, "range")])
def test_camp_can_see_the_traffic_on_highway_unless_it_follows_the_paper(defense, sigma, eta):
    keys = trained("highway", "dqn", defense)
    assert (keys["defense", "sigma"], keys["defense", "eta"]) == (sigma, eta)


def test_smoothing_alone_can_see_the_traffic_too():
    ((defense,),) = Catalog().defenses("smoothing", task_of("highway"))
    assert defense.config.sigma == 0.05


def test_images_have_no_full_preset():
    assert "no full preset for images" in refusal("train --task pong --defense camp:preset=full")
