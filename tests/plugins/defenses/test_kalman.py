"""The Kalman filter, on a linear task whose optimal filter is known, and behind smoothing."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

import robustbench_rl
from helpers import CPU, run, task_of
from robustbench_rl import kit, plugin, testing
from robustbench_rl.building import build
from robustbench_rl.building.assets import Assets
from robustbench_rl.progress import Reporter
from robustbench_rl.sim.filtered import filtered
from robustbench_rl.sim.victim import Smoothing
from robustbench_rl.spec.catalog import Catalog

# A damped spring, whose position also leaks into a third value. One control pushes it.
A = np.array([[0.98, 0.1, 0.0], [-0.1, 0.95, 0.0], [0.1, 0.0, 0.9]])
B = np.array([0.0, 0.3, 0.1])
PROCESS, START, STEPS = 0.01, 0.02, 150
BEHIND = "smoothing:sigma=0.1+kalman:steps=2,validations=1,data=play,play=400"


def springs(count, seed, start=START):
    """States, shaped (steps + 1, count, 3), and the controls between them."""
    rng = np.random.default_rng(seed)
    states, controls = [start * rng.standard_normal((count, 3))], rng.uniform(-1, 1, (STEPS, count, 1))
    for control in controls:
        states.append(states[-1] @ A.T + control * B + PROCESS * rng.standard_normal((count, 3)))
    return np.stack(states), controls


def spring_task(start):
    def episodes():
        states, controls = springs(200, 0, start)
        for i in range(200):
            yield plugin.Episode(
                observations=states[:, i], actions=controls[:, i], rewards=np.zeros(STEPS), terminated=False
            )

    return plugin.Task(
        env_id="Spring",
        make_envs=None,
        observation_space=Box(-np.inf, np.inf, (3,)),
        action_space=Box(-1, 1, (1,)),
        horizon=STEPS,
        dataset=plugin.StoredDataset(id="spring", load=episodes),
    )


@pytest.fixture(scope="module")
def kalman(tmp_path_factory):
    catalog, task = Catalog(), spring_task(START)
    (training,) = catalog.victim(catalog.tasks(task)[0], kit.FunctionPolicy(torch.sin), "kalman:steps=400").trainings
    weights = Assets(reporter=Reporter(True), device=CPU, home=tmp_path_factory.mktemp("spring")).weights(training)
    return build.trained(training, weights.tensors(), CPU)


def estimates(kalman, readings, controls, mask=None):
    state, found = None, []
    for step, reading in enumerate(torch.tensor(readings).float()):
        action = torch.tensor(controls[step - 1] * (step > 0)).float()
        estimate, state = kalman(reading, state, kit.StepContext(step=step, last_action=action, rng=None, mask=mask))
        found.append(estimate)
    return torch.stack(found).numpy()


def optimal(readings, controls, noise, start=START):
    """The textbook filter, which knows the dynamics and each sensor's noise."""
    mean, covariance, found = np.zeros(readings.shape[1:]), start**2 * np.eye(3), []
    for step, reading in enumerate(readings):
        if step:
            mean, covariance = mean @ A.T + controls[step - 1] * B, A @ covariance @ A.T + PROCESS**2 * np.eye(3)
        gain = covariance @ np.linalg.inv(covariance + np.diag(np.square(noise)))
        mean, covariance = mean + (reading - mean) @ gain.T, covariance - gain @ covariance
        found.append(mean)
    return np.stack(found)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


STATES, CONTROLS = springs(64, 1)
NOISE = np.random.default_rng(2).standard_normal(STATES.shape)


def test_trying_other_readings_and_actions_first_changes_no_estimate(kalman):
    (first, second, *_), (control, *_) = (torch.tensor(each).float() for each in springs(4, 1))

    def step(model, reading, action, state=None):
        return model(reading, state, kit.StepContext(step=int(state is not None), last_action=action, rng=None))

    untried = copy.deepcopy(kalman)
    state = step(kalman, first, 0 * control)[1]
    wanted = step(untried, second, control, state)[1].belief
    for reading, action in ((second + 0.01, control), (second, -control)):
        step(kalman, reading, action, state)
        assert all(map(torch.equal, step(kalman, second, control, state)[1].belief, wanted))


@pytest.mark.parametrize("noise", [(0.02,) * 3, (0.1,) * 3, (0.5,) * 3])
def test_its_error_under_gaussian_noise_is_within_a_tenth_of_the_optimal_filters(kalman, noise):
    readings = STATES + NOISE * noise
    best = rms(optimal(readings, CONTROLS, noise) - STATES)
    assert 0.98 * best < rms(estimates(kalman, readings, CONTROLS) - STATES) < 1.1 * best


def test_so_it_is_where_the_start_tells_nothing(kalman):
    states, controls = springs(64, 3, start=0.5)
    kalman = copy.deepcopy(kalman)
    kalman.model.starts *= 25
    readings = states + 0.1 * NOISE
    best = rms(optimal(readings, controls, [0.1] * 3, start=0.5) - states)
    assert rms(estimates(kalman, readings, controls) - states) < 1.1 * best


def test_it_finds_out_which_sensor_is_noisy(kalman):
    noise = (0.0, 0.3, 0.0)
    errors = (estimates(kalman, STATES + NOISE * noise, CONTROLS) - STATES)[50:]
    assert rms(errors) < 1.3 * rms((optimal(STATES + NOISE * noise, CONTROLS, noise) - STATES)[50:])


def test_it_takes_up_noise_that_begins_within_an_episode(kalman):
    errors = 0.1 * NOISE * (np.arange(STEPS + 1) >= 50)[:, None, None]
    assert rms((estimates(kalman, STATES + errors, CONTROLS) - STATES)[100:]) < 0.04


def test_it_leaves_clean_readings_alone(kalman):
    assert rms(estimates(kalman, STATES, CONTROLS) - STATES) < PROCESS / 5


def test_it_infers_a_hidden_sensor(kalman):
    mask = torch.tensor([False, True, False]).expand(64, 3)
    best = rms(optimal(STATES, CONTROLS, (0, 1e6, 0)) - STATES)
    assert rms(estimates(kalman, STATES * ~mask.numpy(), CONTROLS, mask) - STATES) < 1.1 * best


def held(readings):
    lost, readings = np.random.default_rng(4).random(readings.shape) < 0.5, readings.copy()
    for step in range(1, len(readings)):
        readings[step] = np.where(lost[step], readings[step - 1], readings[step])
    return readings


@pytest.mark.parametrize(
    "fault",
    [lambda x: x + 0.3, lambda x: x[np.maximum(np.arange(len(x)) - 3, 0)], held],
    ids=["bias", "delay", "dropout"],
)
@pytest.mark.parametrize("noise", [0, 0.02])
def test_it_undoes_most_of_a_fault(kalman, fault, noise):
    readings = fault(STATES + noise * NOISE)
    assert rms((estimates(kalman, readings, CONTROLS) - STATES)[30:]) < 0.15 * rms(readings - STATES)


def test_wild_readings_leave_it_finite(kalman):
    sizes = 10.0 ** np.random.default_rng(5).uniform(-6, 6, (STEPS + 1, 64, 1))
    assert np.isfinite(estimates(kalman, NOISE * sizes, CONTROLS)).all()


def test_it_conforms():
    testing.assert_conforms("kalman")


def trainings(task, agent, defense):
    catalog = Catalog()
    return catalog.victim(catalog.tasks(task)[0], agent, defense).trainings


def test_each_agent_has_its_own_filter_only_where_there_is_no_dataset():
    def keys(task, *victims):
        return {trainings(task, *victim)[-1].key for victim in victims}

    assert len(keys("hopper-medium-replay", ("cql", "kalman"), ("bc", "kalman:caution=1"))) == 1
    others = ("ppo", "kalman"), ("ppo:seed=1", "kalman"), ("sac", "kalman"), ("ppo", "sa-ppo+kalman")
    assert len(keys("hopper", *others, ("ppo", "kalman:caution=1"), ("ppo", "smoothing:sigma=1+kalman"))) == len(others)


@pytest.mark.parametrize(
    ("task", "agent", "defense", "behind"),
    [
        ("cartpole-1", "dqn", "smoothing+kalman", "smoothing:sigma=0.4+kalman"),
        ("cartpole-1", "ppo", "smoothing:sigma=0.2+kalman+ema", "smoothing:sigma=0.2+kalman"),
        ("cartpole-1", "dqn", "smoothing+kalman:retrain=false", None),
        ("cartpole-1", "dqn", "kalman+smoothing", None),
        ("cartpole-1", "dqn", "gaussian-aug+kalman", "gaussian-aug"),
        ("hopper-medium-replay", "cql", "smoothing:sigma=0.1+kalman", None),
    ],
)
def test_an_online_agent_trains_behind_smoothing_and_the_filter(task, agent, defense, behind):
    assert trainings(task, agent, defense)[0].specs["defense"] == behind


def test_its_weights_depend_on_all_that_it_trained_behind():
    chains = ["smoothing+kalman", "smoothing:sigma=0.3+kalman", "smoothing+kalman:hidden=8", "smoothing+ema+kalman"]
    victims = [*(("dqn", chain) for chain in chains), ("dqn:seed=1", chains[0]), ("dqn", "smoothing+kalman:seed=1")]
    assert len({trainings("cartpole-1", *victim)[0].key for victim in victims}) == len(victims)


def test_a_learner_behind_filters_sees_what_the_victim_would():
    """Each slot keeps its own memory, whichever others step or restart."""

    class Summing(kit.Filter):
        def forward(self, observation, state, context):
            total = observation + context.last_action[:, 1:] + (0 if state is None else state)
            return total, total

    task = task_of("cartpole-1")
    plain, envs = task.make_envs(3), filtered(task, [Summing()]).make_envs(3)
    totals = np.zeros((3, 4))
    for slots, seeds in ([0, 1, 2], [5, 6, 7]), ([2, 0], None), ([1], [8]), ([0, 1, 2], None):
        slots, actions = np.array(slots), np.array(slots) % 2
        if seeds:
            totals[slots], seen = plain.reset(slots, seeds), envs.reset(slots, seeds)
        else:
            totals[slots] += plain.step(slots, actions)[0] + actions[:, None]
            seen = envs.step(slots, actions)[0]
        np.testing.assert_allclose(seen, totals[slots], atol=1e-6)
    noisy = filtered(task, [Smoothing(2.0)]).make_envs(500).reset(np.arange(500), range(500))
    assert noisy.std() == pytest.approx(2, rel=0.1)


def test_training_behind_the_filter_makes_what_certify_then_finds():
    asked = {"task": "point", "agent": "ppo:steps=1,validations=1,envs=4", "defense": BEHIND}
    weights = robustbench_rl.train(**asked, quiet=True)
    (certificate,) = robustbench_rl.certify(**asked, episodes=8, train=False, jobs=1, quiet=True)
    policy, learned = certificate.provenance.weights
    assert (certificate.status, policy.sha256) == ("ok", weights.sha256)
    assert learned.data is None and learned.budget["env_steps"] >= 400


def test_a_policy_with_no_weights_is_filtered_from_its_own_play():
    task = replace(task_of("point"), dataset=None)
    clean, noisy, denoised = (
        run(task=task, agent=lambda x: (-5 * x).clamp(-1, 1), defense=defense, attack=attack, episodes=40)[0].mean
        for defense, attack in [
            ("none", "none"),
            ("none", "gaussian:eps=0.3"),
            ("kalman:steps=300,play=2000", "gaussian:eps=0.3"),
        ]
    )
    assert denoised - noisy > 0.4 * (clean - noisy) > 1
