"""Exported files in ONNX Runtime and torch alone, against the victim or its own library, in Gymnasium itself."""

import json
import pickle
import sys
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import sb3_contrib as contrib
import torch
from gymnasium.spaces import Box, MultiDiscrete
from gymnasium.wrappers import TimeLimit
from scipy.stats import kstest
from torch.distributions import Categorical, Normal

import robustbench_rl
from helpers import ROOT, cli, cli_json, refusal, score
from own_files import LOPSIDED
from robustbench_rl import InputError, kit
from robustbench_rl.exporting.noise import Draws
from sb3_models import FORCES, STEPS, VECTOR, Masked, Shown, trained

TASK = f"gym:id={LOPSIDED}"


@pytest.fixture(autouse=True)
def short_check(monkeypatch):
    monkeypatch.setattr("robustbench_rl.exporting.check.BATCHES", (((0.0, 0.02, 0.1), 12), ((0.05,), 2)))


def export(output="victim.pt2", **victim):
    return robustbench_rl.export(**{"task": TASK} | victim, output=output, train=False, quiet=True, device="cpu")


def load(path):
    """The file as a function of arrays, and one row of the state that starts an episode."""
    if str(path).endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        names, width = [each.name for each in session.get_inputs()], session.get_inputs()[1].shape[1]
        assert names[:2] == ["observation", "state"]
        blank = np.zeros((1, width), np.float32)
        return lambda *given: session.run(["action", "next_state"], dict(zip(names, given, strict=True))), blank
    module = torch.export.load(path, extra_files=(extra := {"robustbench_rl": ""})).module()
    blank = np.zeros((1, json.loads(extra["robustbench_rl"])["state"]), np.float32)
    return lambda *given: [each.numpy() for each in module(*map(torch.tensor, given))], blank


def play_beside(path, victim, env_id, noise=0.0):
    """The file plays two environments as one batch, whose second row starts late, until each ends an episode."""
    (function, blank), rng = load(path), np.random.default_rng(0)
    envs = [gymnasium.make(env_id) for _ in range(2)]
    seen, memories = [env.reset(seed=7 + row)[0] for row, env in enumerate(envs)], [None, None]
    state, running, steps = blank.repeat(2, 0), {0, 1}, 0
    while running:
        if (steps := steps + 1) == 3:
            seen[1], memories[1], state[1] = envs[1].reset()[0], None, 0
        frames = np.float32(seen + noise * rng.normal(size=np.shape(seen)))
        actions, state = function(frames, state)
        for row in [*running]:
            response, memories[row] = victim.step(frames[row], memories[row])
            expected, space = response.action.numpy(), envs[row].action_space
            assert space.contains(actions[row])
            assert actions[row] == pytest.approx(
                expected.clip(space.low, space.high) if space.shape else expected, abs=2e-3
            )
            seen[row], _, ended, cut, _ = envs[row].step(actions[row])
            running -= {row} if ended or cut else set()
    return steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "agent", "defense", "output"),
    [
        ("hopper-medium-replay", "cql", "dmbp:highest_k=1", "victim.onnx"),
        ("hopper-medium-replay", "ppo", "kalman+league:dither=0", "victim.onnx"),
        ("cartpole-5", "dqn", "ema:alpha=0.9", "victim.pt2"),
    ],
)
def test_bundled_victims_give_the_same_actions_over_whole_episodes(task, agent, defense, output):
    export(output, task=task, agent=agent, defense=defense)
    victim = robustbench_rl.load_victim(task=task, agent=agent, defense=defense, train=False)
    assert play_beside(output, victim, victim.task.env_id, noise=0.02) > 50


class Filtering(kit.Filter):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, observation, state, context):
        return self.function(observation, state, context)


def counting(observation, state, context):
    """It reads the step and the last action, and its state has three types."""
    state = state or {"mean": observation.double(), "sign": observation[:, 0] > 0, "count": observation[:, 0].long()}
    mean = state["mean"].float().lerp(observation, max(0.3, 1 / (context.step + 1)))
    estimate = mean + context.last_action[:, :1] * state["sign"][:, None] - 0.3 * state["count"][:, None]
    return estimate, {"mean": mean.double(), "sign": ~state["sign"], "count": state["count"] + 1}


@pytest.mark.slow
def test_live_objects_are_exported_and_their_file_scores_as_they_do():
    victim = {"task": TASK, "agent": torch.nn.Linear(3, 2), "defense": Filtering(counting)}
    assert not export("victim.onnx", **victim).random
    assert play_beside("victim.onnx", robustbench_rl.load_victim(**victim), LOPSIDED) == 7
    ours, files = (score(**each, episodes=3) for each in (victim, {"task": TASK, "agent": "onnx:path=victim.onnx"}))
    assert files.returns == pytest.approx(ours.returns, abs=1e-4)
    assert "Leave out actions=" in refusal(
        f"run --task {TASK} --agent onnx:path=victim.onnx,actions=tanh --attack none"
    )
    assert "shape (3,)" in refusal("run --task cartpole-1 --agent onnx:path=victim.onnx --attack none")


@pytest.mark.parametrize("live", [False, True])
def test_sb3s_wrappers_and_memory_are_inside_the_file(live):
    options = {"policy_kwargs": {"net_arch": [6], "lstm_hidden_size": 4}}
    wrappers = ["normalize"] if live else ["time", "normalize", "stack"]
    model, env, inner = trained(contrib.RecurrentPPO, "MlpLstmPolicy", VECTOR, FORCES, wrappers, options)
    export(task=TimeLimit(Shown(VECTOR, FORCES), STEPS), agent=model if live else "sb3:path=model.zip")
    (function, state), seen, memory = load("victim.pt2"), env.reset(), None
    for _ in range(STEPS):
        expected, memory = model.predict(seen, memory, deterministic=True)
        action, state = function(inner.shown[None], state)
        assert action == pytest.approx(expected, abs=1e-5)
        seen = env.step(expected)[0]


@pytest.mark.parametrize(("library", "file"), [("cleanrl", "sac.cleanrl_model"), ("d3rlpy", "cql.d3")])
def test_other_libraries_checkpoints(library, file):
    Path(file).write_bytes(zipfile.Path(ROOT / f"tests/plugins/agents/files/{library}.zip", file).read_bytes())
    export(agent=(agent := f"{library}:path={file}"))
    play_beside("victim.pt2", robustbench_rl.load_victim(task=TASK, agent=agent), LOPSIDED)


def test_actions_heed_the_mask_and_count_from_the_environments_start():
    space, network = MultiDiscrete([3, 4], start=[-1, 5]), torch.nn.Linear(3, 7)
    env = TimeLimit(Masked(VECTOR, space), STEPS)
    export("victim.onnx", task=env, agent=network)
    (function, state), seen = load("victim.onnx"), env.reset(seed=1)[0]
    for _ in range(STEPS):
        mask = env.unwrapped.action_masks()
        scores = np.where(mask, network(torch.tensor(seen)).detach(), -np.inf)
        (action,), state = function(seen[None], state, mask[None])
        assert action.tolist() == [scores[:3].argmax() - 1, scores[3:].argmax() + 5]
        seen = env.step(action)[0]
    ours, files = (score(task=env, agent=each, episodes=2) for each in (network, "onnx:path=victim.onnx"))
    assert files.returns == ours.returns


def test_an_action_has_the_environments_shape_and_bounds():
    export(task=TimeLimit(Shown(VECTOR, Box(-1, 1, (2, 3))), STEPS), agent=lambda x: torch.cat([x, -x], 1))
    function, state = load("victim.pt2")
    assert function(np.float32([[0.5, 2, -3]]), state)[0].tolist() == [[[0.5, 1, -1], [-0.5, -1, 1]]]


@pytest.mark.parametrize("output", ["victim.onnx", "victim.pt2"])
def test_smoothing_and_a_policys_own_noise_are_new_for_each_call_and_row(output):
    task = TimeLimit(Shown(VECTOR, Box(-99, 99, (6,))), STEPS)
    policy = lambda x: torch.cat([x, Normal(1 + 0 * x, 2).sample()], 1)  # noqa: E731
    assert export(output, task=task, agent=policy, defense="smoothing:sigma=0.5").random
    onnxruntime.set_seed(0)
    function, state = load(output)
    draws = np.hstack([function(np.zeros((2000, 3), np.float32), state.repeat(2000, 0))[0] for _ in range(2)])
    assert kstest(draws[:, :3].ravel(), "norm", (0, 0.5)).statistic < 0.03
    assert kstest(draws[:, 3:6].ravel(), "norm", (1, 2)).statistic < 0.03
    assert np.abs(np.corrcoef(draws.T) - np.eye(12)).max() < 0.1


def test_a_bundled_sampler_keeps_its_spread():
    victim = {"task": "hopper-medium-replay", "agent": "bcq"}
    export(**victim)
    (function, state), seen = load("victim.pt2"), np.float32([gymnasium.make("Hopper-v5").reset(seed=1)[0]] * 300)
    ours = robustbench_rl.load_victim(**victim).step(seen)[0].action.numpy()
    files = function(seen, state.repeat(300, 0))[0]
    assert ours.std(0).min() > 0 and kstest(ours, files).statistic.max() < 0.16


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: Categorical(x.new_tensor([0.1, 0.6, 0.3]).expand(len(x), 3)).sample(),
        lambda x: Normal(x, 3).rsample(),
        lambda x: torch.normal(1.0, 2.0, x.shape),
        lambda x: torch.bernoulli(x),
        lambda x: torch.randint(2, 5, x.shape) + 10 * torch.randint(3, size=x.shape),
        lambda x: torch.rand_like(x) + torch.randn(len(x)),
        lambda x: torch.empty_like(x).uniform_(-2, 5),
    ],
)
def test_restated_samplers_have_torchs_distributions(draw):
    x = torch.full((5000,), 0.2)
    with Draws(pinned=False):
        ours = draw(x)
    with Draws(pinned=True):
        assert torch.equal(draw(x), draw(x))
    assert ours.dtype == draw(x).dtype and kstest(ours, draw(x), method="asymp").statistic < 0.04


def test_a_tie_that_rounding_decides_is_no_reason_to_refuse(monkeypatch):
    def tied(x):
        scores = torch.stack([x[:, 0] + x[:, 1] + x[:, 2], x[:, 0] + (x[:, 1] + x[:, 2])], 1)
        return scores.flip(1) if torch.compiler.is_exporting() else scores

    assert export(task="gym:id=CartPole-v1", agent=tied).path.is_file()
    monkeypatch.setattr("robustbench_rl.exporting.check.NUDGE", 0)
    with pytest.raises(InputError, match="another answer"):
        export(task="gym:id=CartPole-v1", agent=tied)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_live_torchscript_module():
    network = torch.nn.Linear(3, 2)
    export(agent=torch.jit.script(network))
    play_beside("victim.pt2", robustbench_rl.load_victim(task=TASK, agent=network), LOPSIDED)


def in_numpy(x):
    return np.tanh(x.numpy()[:, :2])


def branching(x):
    return x[:, :2] if x.sum() > 0 else x[:, 1:]


def looping(x):
    return torch.stack([row[:2] for row in x])


def apart_when_alone(x):
    return x[:, :2] * (1.01 if len(x) == 1 else 1)


def noisy_in_numpy(x):
    return x[:, :2] + (np.random.rand() < 0.02)


def laplacian(x):
    return x[:, :2] + torch.empty(len(x), 2).exponential_()


def late(observation, state, context):
    return observation + 0.01 * (isinstance(context.step, int) and context.step == 4), None


@pytest.mark.parametrize(
    ("agent", "defense", "words"),
    [
        (in_numpy, "ema", r"the policy in_numpy .* outside torch at line \d+ of .*test_exported_victims.py"),
        (branching, None, "the policy branching .* branches on a tensor's value"),
        (looping, None, "the policy looping .* only some batch sizes"),
        (apart_when_alone, None, "the policy apart_when_alone .* another answer"),
        (noisy_in_numpy, None, "the policy noisy_in_numpy .* unseeded randomness"),
        (laplacian, None, "the policy laplacian .* noise in a way that cannot be checked"),
        (None, lambda x, state, context: (x * (1 if context.step < 3 else 2), None), "the filter Filtering .* step"),
        (None, lambda x, state, context: (x, [*(state or []), x]), "the filter Filtering .* state"),
        (None, late, "the filter Filtering .* another answer at step 4"),
    ],
)
def test_what_cannot_be_traced_is_named_and_nothing_is_written(agent, defense, words, capfd):
    Path("victim.pt2").write_text("the last one")
    with pytest.raises(InputError, match=words):
        export(agent=agent or torch.nn.Linear(3, 2), defense=Filtering(defense) if callable(defense) else defense)
    assert [(each.name, each.read_text()) for each in Path().iterdir() if each.is_file()] == [
        ("victim.pt2", "the last one")
    ]
    assert capfd.readouterr() == ("", "")


def test_the_command_prints_code_that_runs_and_unpickles_nothing(policy, monkeypatch):
    for owner, name in ((pickle, "loads"), (pickle, "load"), (torch, "load")):
        monkeypatch.setattr(owner, name, None)
    line = f"export --task {TASK} --agent {policy} --output new/victim.pt2"
    names = {"torch": torch, "observation": torch.ones(1, 3)}
    exec("\n".join(each.strip() for each in cli(line).stdout.splitlines()[-3:]), names)
    assert names["action"].shape == (1, 2) and names["state"].any()
    assert cli_json(line)["inputs"]["state"] == {"dtype": "float32", "shape": [names["state"].shape[1]]}


def test_bad_requests_are_refused_before_anything_is_trained(monkeypatch):
    assert ".onnx or, for torch.export, in .pt2" in refusal("export --agent ppo:seed=99 --output victim.zip")
    assert "one task, agent and defense" in refusal("export --agent cql --agent iql --output victim.pt2")
    Path("file").touch()
    assert "cannot write to file" in refusal("export --agent ppo:seed=99 --output file/victim.pt2")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnxscript" in refusal("export --agent ppo:seed=99 --output victim.onnx")
