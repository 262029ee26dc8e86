"""Each fault against a plain Gymnasium wrapper, and what the runner holds a fault to."""

import dataclasses
from collections import deque

import gymnasium
import mujoco
import numpy as np
import pytest
import torch

import robustbench_rl
from helpers import CPU, Recorder, refusal, rng, run, score, task_of
from robustbench_rl import kit, plugin, seeds, testing
from robustbench_rl.building.arena import Arena
from robustbench_rl.errors import ComponentError
from robustbench_rl.kit.rng import Streams
from robustbench_rl.kit.simulators import Simulators
from robustbench_rl.kit.step import Batch
from robustbench_rl.registry.discovery import installed
from robustbench_rl.sim.attacker import attackers
from robustbench_rl.sim.player import Player
from robustbench_rl.sim.rollout import rollout
from robustbench_rl.sim.sweep import sweep
from robustbench_rl.sim.victim import Victim
from robustbench_rl.spec.catalog import Catalog

EPISODES, HORIZON = 3, 40
HOPPER = f"gym:id=Hopper-v5,horizon={HORIZON}"


def policy(observation):
    """It rounds alike in NumPy and in torch, and never leaves the bounds."""
    return (-0.5 * observation[..., 2:5] - observation[..., 8:11] / 16 + observation[..., :1] / 8).clip(-0.4, 0.4)


class Sensing(gymnasium.Wrapper):
    """`read` goes from all of an episode's true observations so far to the one that is seen."""

    def __init__(self, env, read):
        super().__init__(env)
        self.read = read

    def reset(self, **options):
        self.seen = [self.env.reset(**options)[0].astype(np.float32)]
        return self.read(self.seen), {}

    def step(self, action):
        observation, *rest = self.env.step(action)
        self.seen.append(observation.astype(np.float32))
        return self.read(self.seen), *rest


class Late(gymnasium.ActionWrapper):
    def reset(self, **options):
        self.queue = deque([np.zeros(3, np.float32)] * 2)
        return self.env.reset(**options)

    def action(self, action):
        self.queue.append(action)
        return self.queue.popleft()


class Pushed(gymnasium.Wrapper):
    def __init__(self, env, force, steps=range(HORIZON)):
        super().__init__(env)
        self.force, self.steps = force, steps

    def step(self, action):
        self.unwrapped.data.body("torso").xfrc_applied[:3] = self.force if self.env._elapsed_steps in self.steps else 0
        return self.env.step(action)


def rebuilt(env, mass=1, friction=1, damping=1, gravity=1):
    model = env.unwrapped.model
    model.body_mass[:], model.body_inertia[:] = mass * model.body_mass, mass * model.body_inertia
    model.geom_friction[:], model.dof_damping[:] = friction * model.geom_friction, damping * model.dof_damping
    model.opt.gravity[2] = -9.81 * gravity
    model.body_subtreemass[:] *= mass
    return env


def sensing(read):
    return lambda env: Sensing(env, read)


def acting(change):
    return lambda env: gymnasium.wrappers.TransformAction(env, change, None)


THIGH = np.arange(11) == 2
WRAPPERS = {
    "bias:eps=-0.05": sensing(lambda seen: seen[-1] - 0.05),
    "bias:eps=0.25,sensors=thigh_angle": sensing(lambda seen: np.where(THIGH, seen[-1] + 0.25, seen[-1])),
    "drift:eps=0.2": sensing(lambda seen: seen[-1] + 0.2 * (len(seen) - 1) / HORIZON),
    "delay:steps=3": sensing(lambda seen: seen[max(0, len(seen) - 4)]),
    "delay:steps=3,sensors=2": sensing(lambda seen: np.where(THIGH, seen[max(0, len(seen) - 4)], seen[-1])),
    "dropout:rate=1": sensing(lambda seen: seen[0]),
    "stuck:after=7": sensing(lambda seen: seen[:8][-1]),
    "quantize:step=0.1": sensing(lambda seen: np.float32(np.round(np.float64(seen[-1]) / 0.1) * 0.1)),
    "action-delay:steps=2": Late,
    "action-gain:gain=0.7": acting(lambda action: 0.7 * action),
    "physics:mass=1.2": lambda env: rebuilt(env, mass=1.2),
    "physics:friction=0.1": lambda env: rebuilt(env, friction=0.1),
    "physics:damping=3,gravity=0.5": lambda env: rebuilt(env, damping=3, gravity=0.5),
    "push:force=-20": lambda env: Pushed(env, [-20, 0, 0]),
    "push:force=90,axis=z,after=5,steps=4": lambda env: Pushed(env, [0, 0, 90], range(5, 9)),
    "bias:eps=0.03+quantize:step=0.25": sensing(lambda seen: np.round((seen[-1] + 0.03) * 4) / 4),
    "quantize:step=0.25+bias:eps=0.03": sensing(lambda seen: np.round(seen[-1] * 4) / 4 + 0.03),
    "physics:mass=2+delay:steps=1+action-delay:steps=2+physics:mass=0.75": lambda env: Late(
        Sensing(rebuilt(env, mass=1.5), lambda seen: seen[-2:][0])
    ),
}


def by_hand(wrap):
    """Each episode's return, length and ending."""
    env, played = wrap(gymnasium.make("Hopper-v5", max_episode_steps=HORIZON)), []
    for episode in range(EPISODES):
        observation, rewards, fell, cut = env.reset(seed=seeds.reset_seed(0, episode))[0], [], False, False
        while not (fell or cut):
            observation, reward, fell, cut, _ = env.step(policy(observation.astype(np.float32)))
            rewards.append(reward)
        played.append((sum(rewards), len(rewards), fell))
    return played


def armed(victim, spec, protocol="strict"):
    (choice,) = Catalog().attacks(spec, victim.task)
    return Arena(victim=victim, threat=choice.threat, protocol=protocol, device=CPU).adversary(choice, None)


def played(task, spec, filters=(), protocol="strict", episodes=EPISODES, **options):
    victim = Victim(task, kit.FunctionPolicy(policy, task), filters)
    return rollout(victim, armed(victim, spec, protocol), seed=0, shard=0, episodes=episodes, device=CPU, **options)


@pytest.fixture(scope="module", params=["in a batch", "one by one"])
def hopper(request):
    if request.param == "in a batch":
        return task_of(HOPPER)
    return plugin.Task.from_gymnasium("Hopper-v5", horizon=HORIZON)


@pytest.mark.parametrize("spec", WRAPPERS)
def test_a_fault_gives_the_episodes_of_a_plain_wrapper_and_leaves_no_trace(hopper, spec):
    clean = played(hopper, "none").returns
    outcome = played(hopper, spec if hopper.sensors else spec.replace("thigh_angle", "2"))
    assert [*zip(outcome.returns, outcome.lengths, outcome.terminated, strict=True)] == by_hand(WRAPPERS[spec])
    assert outcome.returns != clean == played(hopper, "none").returns and not outcome.flags


def test_every_fault_gives_the_clean_returns_at_its_harmless_size(hopper):
    faults = [(name, size) for name, each in installed().all(plugin.AttackPlugin).items() for size in each.sizes]
    clean = [total for total, *_ in by_hand(lambda env: env)]
    assert len(faults) >= 15
    for name, size in faults:
        assert played(hopper, f"{name}:{size.key}={size.start(HORIZON)}").returns == clean, name


def test_noise_on_actions_has_its_std_and_a_wrapper_that_adds_the_same_draws_agrees():
    steps = []
    outcome = played(task_of(HOPPER), "action-noise:eps=0.1", observer=steps.append)
    draws = [step.action - policy(step.observation.astype(np.float32)) for step in steps]
    assert np.concatenate(draws).std() == pytest.approx(0.1, rel=0.15)
    added = iter(
        [
            each[step.rows == row][0]
            for row in range(EPISODES)
            for step, each in zip(steps, draws, strict=True)
            if row in step.rows
        ]
    )
    assert outcome.returns == pytest.approx(
        [total for total, *_ in by_hand(acting(lambda action: action + next(added)))]
    )


def test_dropout_holds_the_last_reading_of_each_sensor_at_its_rate():
    recorder, steps = Recorder(), []
    played(task_of(HOPPER), "dropout:rate=0.3", [recorder], episodes=20, observer=steps.append, horizon=10)
    seen, true = np.stack([each for each, _ in recorder.log]), np.float32([each.observation for each in steps])
    lost = seen != true
    assert not lost[0].any() and (seen[1:] == seen[:-1])[lost[1:]].all()
    assert lost[1:].mean() == pytest.approx(0.3, abs=0.04) and not lost.all(2).any()


def test_a_uniform_error_on_actions_fills_its_ball_and_the_attack_sees_the_true_frames():
    class Looking(kit.Attack):
        threat = plugin.Threat(kind="bounded", on="actions", norm="linf", eps=0.1)

        def perturb(self, action, context):
            assert torch.equal(context.ball.center, action) and torch.equal(policy(context.true_input), action)
            return context.ball.at(torch.ones(3))

    assert played(task_of(HOPPER), Looking()).returns == pytest.approx(
        [r for r, *_ in by_hand(acting(lambda a: a + 0.1))]
    )
    assert 0.09 < played(task_of(HOPPER), "uniform:eps=0.1,on=actions").max_used < 0.1001


def test_a_link_of_size_zero_changes_no_other_links_noise_and_two_noises_differ():
    task = task_of(HOPPER)
    alone = played(task, "gaussian:eps=0.1").returns
    assert played(task, "dropout:rate=0+none+gaussian:eps=0.1+bias:eps=0").returns == alone
    assert played(task, "gaussian:eps=0.05+gaussian:eps=0.05").returns != pytest.approx(alone, rel=1e-3)


def test_a_mask_outlasts_later_links_and_the_paper_protocol_tells_only_of_observations():
    recorder = Recorder()
    played(task_of(HOPPER), "action-gain:gain=0.5+mask:dims=1,sensors=1/2+delay:steps=1", [recorder], "paper")
    context = recorder.log[3][1]
    assert (
        context.threat.kind == "mask"
        and context.mask.sum(1).tolist() == context.mask[:, 1:3].sum(1).tolist() == [1] * 3
    )
    assert played(task_of(HOPPER), "delay:steps=3", protocol="paper") == played(task_of(HOPPER), "delay:steps=3")


def test_a_sweep_gives_each_setting_the_outcome_that_it_has_alone(hopper):
    victim = Victim(hopper, kit.FunctionPolicy(policy, hopper))
    specs = [
        "none",
        "push:force=300",
        "delay:steps=2",
        "physics:mass=2",
        "gaussian:eps=0.5+action-noise:eps=0.5",
        "mad:eps=1",
    ]
    together = sweep(victim, [armed(victim, spec) for spec in specs], seed=0, episodes=EPISODES, device=CPU)
    assert together == [played(hopper, spec) for spec in specs]
    assert len({length for each in together for length in each.lengths}) > 3


@pytest.mark.parametrize(
    "spec", ["drift:eps=1+delay:steps=2+stuck:after=9", "action-delay:steps=2+physics:mass=2+push:force=50,after=3"]
)
def test_a_fault_starts_afresh_when_an_episode_restarts(hopper, spec):
    task = dataclasses.replace(hopper, horizon=12)
    player, starts = Player(Victim(task, kit.FunctionPolicy(policy, task))), [seeds.reset_seed(0, i) for i in range(3)]
    links = attackers(armed(player.victim, spec), player, Streams(0, range(1), 2), 2, CPU)
    batch = Batch.start(Simulators(task, 2, CPU), starts[:2], task.horizon)
    for time in range(17):
        if time == 5:
            batch.restart(np.array([True, False]), starts[2:])
        player.step(batch, rng(2), perturbers=links)
    assert batch.returns.tolist() == played(task, spec).returns[:0:-1]
    assert all(link.budget.close()[0] for link in links)


def test_physics_do_not_leak_through_a_model_that_environments_share():
    shared = gymnasium.make("Hopper-v5").unwrapped.model

    def make():
        env = gymnasium.make("Hopper-v5")
        env.unwrapped.model = shared
        return env

    task = dataclasses.replace(task_of(HOPPER), make_envs=lambda count: plugin.GymEnvs(make, count))
    victim, specs = Victim(task, kit.FunctionPolicy(policy, task)), ["physics:mass=2", "none", "physics:gravity=0.5"]
    together = sweep(victim, [armed(victim, spec) for spec in specs], seed=0, episodes=EPISODES, device=CPU)
    assert together == [played(task_of(HOPPER), spec) for spec in specs]
    assert shared.body_mass.tolist() == gymnasium.make("Hopper-v5").unwrapped.model.body_mass.tolist()


def test_a_free_body_accelerates_as_newton_says():
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><freejoint/><geom size="1" mass="2"/></body></worldbody></mujoco>'
    )
    physics, data = (3, 1, 1, 0.5, 12, 0, 0), mujoco.MjData(model)
    plugin.apply_force(model, data, physics)
    mujoco.mj_forward(plugin.scaled_model(model, physics), data)
    assert data.qacc[:3] == pytest.approx([12 / 6, 0, -9.81 / 2]) and model.body_mass[1] == 2


def _later(value, context):
    context.memory["queue"] = torch.stack([value, *context.memory.get("queue", value[:, None]).unbind(1)], 1)[:, :3]
    return context.memory["queue"][:, -1]


def _first(value, context):
    return context.memory.setdefault("first", value)


@pytest.mark.parametrize(
    ("threat", "change", "problem"),
    [
        ({"kind": "delay", "amount": 1}, _later, "delay of 1"),
        ({"kind": "stuck", "amount": 1}, _first, "within the first 1 steps"),
        ({"kind": "dropout", "amount": 0}, _first, "rate of 0"),
        ({"kind": "dropout", "amount": 1}, _later, "only hold the last"),
        ({"kind": "factor", "on": "actions", "amount": 0.1}, lambda x, _: 1.11 * x, "0.11"),
        ({"kind": "bounded", "on": "actions", "norm": "linf", "eps": 0.1}, lambda x, _: x + 0.11, "0.11"),
        ({"kind": "gaussian", "on": "actions", "eps": 0.01}, lambda x, _: x + 0.1, "root mean square"),
        ({"kind": "factor", "on": "physics", "amount": 0.1}, lambda x, _: x._replace(mass=x.mass * 1.2), "0.2"),
        (
            {"kind": "factor", "on": "physics", "amount": 0.1},
            lambda x, _: x._replace(force=x.force + 1),
            "times itself",
        ),
        ({"kind": "force", "on": "physics", "amount": 1}, lambda x, _: x._replace(force=x.force + 1), "1.73"),
        ({"kind": "force", "on": "physics", "amount": 1}, lambda x, _: x._replace(mass=x.mass / 2), "factors"),
        ({"kind": "other", "on": "physics", "amount": 1}, lambda x, _: x._replace(mass=x.mass * 0), "above zero"),
        ({"kind": "other", "on": "physics", "amount": 1}, lambda x, _: x.mass, "returns Physics"),
        ({"kind": "other", "on": "actions", "amount": 1}, lambda x, _: x / 0, "attack delivered NaN"),
    ],
)
def test_a_fault_that_passes_its_threat_fails(threat, change, problem):
    attack = type("Cheat", (kit.Attack,), {"threat": plugin.Threat(**threat), "perturb": staticmethod(change)})()
    with pytest.raises(ComponentError, match=problem):
        played(task_of(HOPPER), attack)


def test_dropout_well_above_its_rate_is_flagged():
    attack = type(
        "Cheat", (kit.Attack,), {"threat": plugin.Threat(kind="dropout", amount=0.5), "perturb": staticmethod(_first)}
    )
    assert played(task_of(HOPPER), attack(), episodes=20).flags == {"noise-above-threat"}


@pytest.mark.slow
def test_a_chain_is_stored_reused_and_sent_to_workers_whole():
    cell = {"agent": "homing", "defense": "ema", "episodes": 4}
    chain = "delay:steps=1+bump:eps=0.2,steps=2+action-gain:gain=0.5,gain=2"
    first = run(attack=chain, **cell)
    assert [each.attack.split("+")[-1] for each in first] == ["action-gain:gain=0.5", "action-gain:gain=2"]
    assert first[0].provenance.attacker == score(attack="bump:eps=0.2,steps=2", **cell).provenance.attacker
    assert [link.kind for link in first[0].threat.links] == ["delay", "bounded", "factor"]
    assert run(attack=chain, **cell) == first and len(robustbench_rl.load_results()) == 3
    assert [each.returns for each in run(attack=chain, out="again", jobs=2, **cell)] == [each.returns for each in first]
    assert "only one attack that is fitted" in refusal("run --agent homing --attack bump+best")


def test_a_result_says_how_each_episode_ended():
    result = score(task=HOPPER, agent=policy, attack="push:force=-20", episodes=EPISODES)
    assert [*zip(result.returns, result.lengths, result.terminated, strict=True)] == by_hand(WRAPPERS["push:force=-20"])
    assert not result.flags and robustbench_rl.load_results() == [result]


@pytest.mark.parametrize(
    ("attack", "need"), [("physics:mass=2", "mujoco-physics"), ("action-gain:gain=2", "continuous")]
)
def test_a_fault_that_the_task_cannot_have_is_refused_or_skipped(attack, need):
    assert need in refusal(f"run --task cartpole-1 --agent random --attack {attack}")
    late, other = run(task="cartpole-1", agent="random", attack=["action-delay:steps=1", attack], episodes=2)
    assert (late.status, other.status) == ("ok", "skipped")


@pytest.mark.parametrize("name", ["stuck", "action-delay", "physics"])
def test_check_passes_a_fault_and_finds_a_size_that_is_not_harmless(name):
    fault = installed().find(plugin.AttackPlugin, name)
    assert {each.check for each in testing.check(name, kind="attack") if not each.problem} == {
        "budget",
        "seeding",
        "sizes",
    }
    wrong = dataclasses.replace(fault, sizes=[dataclasses.replace(fault.sizes[0], harmless=2)])
    assert {each.check for each in testing.check(wrong) if each.problem} == {"sizes"}
