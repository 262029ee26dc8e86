"""What `preset=full` changes in the bundled methods, and what it must leave alone."""

import pytest

from helpers import refusal, task_of
from robustbench_rl.spec.catalog import Catalog


def config(spec, task):
    return Catalog().agents(spec, task_of(task))[0].config


def trained(task, agent, defense):
    catalog = Catalog()
    return catalog.victim(catalog.tasks(task)[0], agent, defense).trainings[-1]


@pytest.mark.parametrize("task", ["hopper-medium-replay", "halfcheetah-medium-replay"])
@pytest.mark.parametrize("agent", ["bcq", "cql", "diffusion-ql", "iql", "rorl", "td3bc"])
def test_a_full_offline_agent_is_the_compact_one_trained_for_longer(agent, task):
    compact, full = (dict(config(f"{agent}:preset={preset}", task)) for preset in ("compact", "full"))
    assert full["steps"] >= 2.5 * compact["steps"]
    assert {key for key in full if full[key] != compact[key]} <= {
        "preset",
        "steps",
        "validations",
        "validation_episodes",
    }


@pytest.mark.parametrize(("keys", "start"), [("preset=full", "auto"), ("preset=full,k=2", 2), ("preset=compact", 3)])
def test_only_full_dmbp_judges_the_noise_by_default(keys, start):
    ((defense,),) = Catalog().defenses(f"dmbp:{keys}", task_of("hopper-medium-replay"))
    assert defense.config.k == start


@pytest.mark.parametrize(("preset", "sigma", "eta"), [("compact", 0.4, "range"), ("full", 0.05, 1)])
def test_full_camp_can_see_the_traffic_on_highway(preset, sigma, eta):
    training = trained("highway", "dqn", f"camp:preset={preset}")
    assert (training.defense.config.sigma, training.defense.config.eta) == (sigma, eta)
    assert training.schedule.preset == preset and training.schedule.dueling


def test_images_have_no_full_preset():
    assert "no full preset for images" in refusal("train --task pong --defense camp:preset=full")
