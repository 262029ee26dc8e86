"""Files laid out as each library exports them, against ONNX Runtime's and the library's own answers."""

import copy
import os
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, flatten, flatten_space
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from helpers import refusal, rng, run, score, task_of
from onnx_files import Forward, export_onnx
from own_files import LOPSIDED
from robustbench_rl import kit, plugin
from robustbench_rl_plugins.agents.onnx import OnnxConfig
from robustbench_rl_plugins.agents.onnx.method import build, inspect

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

TASK, AGENT = f"gym:id={LOPSIDED}", "onnx:path=policy.onnx,normalize=none"
SEEN = torch.randn(7, 3, generator=torch.Generator().manual_seed(1))
LOW, HIGH = np.float32([-1, 0]), np.float32([3, 0.5])
UNIT = Box(-1, 1, (2,))


def task_with(actions=UNIT, seen=None, **fields):
    seen = seen or Box(-np.inf, np.inf, (3,))
    frames, layout = (seen, None) if isinstance(seen, Box) else (flatten_space(seen), seen)
    spaces = {"observation_space": frames, "observation_layout": layout, "action_space": actions}
    return plugin.Task(env_id="Made", make_envs=None, horizon=9, **spaces, **fields)


def load(task, **keys):
    config = OnnxConfig(**{"path": "policy.onnx", "normalize": "none"} | keys)
    inspect(plugin.InspectContext(task=task, config=config, warn=pytest.fail, offer=pytest.fail))
    return build(plugin.BuildContext(task=task, config=config))


def context_of(seen, mask=None):
    return kit.StepContext(step=0, last_action=None, rng=rng(len(seen)), action_mask=mask)


def actions_of(task, seen=SEEN, mask=None, **keys):
    return kit.action_of(load(task, **keys).act(seen, context_of(seen, mask)), task).numpy()


def runtime(outputs=None, **given):
    session = onnxruntime.InferenceSession("policy.onnx", providers=["CPUExecutionProvider"])
    return session.run(outputs, {name: np.asarray(value) for name, value in given.items()})


@pytest.mark.parametrize("batch", [None, 1, 3, 64, "no axis"])
def test_any_batch_gives_the_runtimes_actions(batch):
    network = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2), nn.Tanh())
    export_onnx(network, {"x": SEEN}, free=True)
    (expected,) = runtime(x=SEEN)
    export_onnx(network, {"x": torch.zeros((3,) if batch == "no axis" else (batch or 1, 3))}, free=batch is None)
    assert actions_of(task_with()) == pytest.approx(expected, abs=1e-6)


def test_sb3s_ppo_export_plays_the_episodes_of_its_own_loop():
    wrapper = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]), clip_obs=1.5)
    wrapper.obs_rms.update(np.random.default_rng(0).normal(0.3, 0.6, (50, 3)))
    wrapper.save("stats.pkl")
    model = PPO("MlpPolicy", wrapper, seed=0)
    model.policy.action_net.weight.data *= 900
    export_onnx(Forward(lambda m, x: m(x, deterministic=True), model.policy), {"input": SEEN[:1]}, ["a", "v", "p"])
    task, agent = "gym:id=Pendulum-v1,horizon=25", "onnx:path=policy.onnx"
    for cause, key in [("output=a", "output=a"), ("normalize=FILE", "normalize=stats.pkl"), ("actions=clip",) * 2]:
        assert cause in refusal(f"run --task {task} --attack none --agent {agent}")
        agent += f",{key}"
    env, total, actions = gymnasium.make("Pendulum-v1"), 0, []
    seen, _ = env.reset(seed=0)
    for _ in range(25):
        actions.append(model.predict(wrapper.normalize_obs(seen), deterministic=True)[0])
        seen, reward, *_ = env.step(actions[-1])
        total += reward
    assert np.abs(actions).max() == 2 > np.abs(actions).min()
    assert score(task=task, agent=agent, episodes=1).returns == pytest.approx([total], abs=1e-3)


def test_sb3s_sac_export_is_rescaled_as_predict_does():
    model = SAC("MlpPolicy", gymnasium.make(LOPSIDED), buffer_size=1, policy_kwargs={"net_arch": [8]})
    export_onnx(Forward(lambda m, x: m(x, deterministic=True), model.actor), {"input": SEEN[:1]})
    expected = model.predict(SEEN.numpy(), deterministic=True)[0]
    assert actions_of(task_of(TASK), actions="rescale") == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "seen", "actions"),
    [
        (PPO, Box(-1, 1, (3,)), Discrete(4)),
        (PPO, Discrete(9), MultiDiscrete([3, 2])),
        (PPO, MultiDiscrete([3, 4]), MultiBinary(3)),
        (PPO, Dict(b=Box(-1, 1, (2,)), a=Box(-1, 1, (3,))), Discrete(3)),
        (DQN, Box(-1, 1, (3,)), Discrete(5)),
    ],
)
def test_sb3s_choices_are_those_of_predict(algorithm, seen, actions):
    env = type("Spaces", (gymnasium.Env,), {"observation_space": seen, "action_space": actions})()
    model = algorithm("MultiInputPolicy" if isinstance(seen, Dict) else "MlpPolicy", env, seed=1)
    for weight in model.policy.parameters():
        nn.init.normal_(weight) if weight.ndim > 1 else nn.init.zeros_(weight)
    seen.seed(0)
    samples = [seen.sample() for _ in range(20)]
    example = model.policy.obs_to_tensor(samples[0])[0]
    if isinstance(seen, Dict):  # in another order than the observation's
        export_onnx(Forward(lambda m, b, a: m({"a": a, "b": b}, True), model.policy), {k: example[k] for k in "ba"})
    else:
        export_onnx(Forward(lambda m, x: m(x, deterministic=True), model.policy), {"input": example})
    expected = np.array([model.predict(each, deterministic=True)[0] for each in samples])
    frames = torch.tensor(np.array([flatten(seen, each) for each in samples])).float()
    assert len(np.unique(expected, axis=0)) > 1
    assert (actions_of(task_with(actions, seen), frames) == expected).all()


def rllib(width):
    inputs = {"obs": SEEN[:1], "state_ins": torch.ones(1)}
    export_onnx(
        Forward(lambda m, x, state: (m(x), state + 0), nn.Linear(3, width)), inputs, ["output", "state_outs"], True
    )
    return runtime(["output"], obs=SEEN, state_ins=torch.ones(1))[0]


def test_rllibs_logits_and_means():
    logits = rllib(5)
    assert (actions_of(task_with(Discrete(5))) == logits.argmax(1)).all()
    each_part = np.stack([logits[:, :3].argmax(1), logits[:, 3:].argmax(1)], 1)
    assert (actions_of(task_with(MultiDiscrete([3, 2]))) == each_part).all()
    assert (actions_of(task_with(MultiBinary(5))) == (logits > 0)).all()
    mean = rllib(4)[:, :2]
    with pytest.raises(plugin.InputError, match=r"a mean and a log-std.*actions=tanh"):
        load(task_with())
    for actions, unit in [("rescale", mean.clip(-1, 1)), ("tanh", np.tanh(mean))]:
        assert actions_of(task_of(TASK), actions=actions) == pytest.approx(
            LOW + (HIGH - LOW) * (unit + 1) / 2, abs=1e-6
        )


def test_isaac_labs_memory_is_carried_for_each_episode():
    def forward(m, x, h, c):
        x, (h, c) = m["rnn"](x[None], (h, c))
        return m["actor"](x[0]), h, c

    parts = nn.ModuleDict({"rnn": nn.LSTM(3, 4, 2), "actor": nn.Sequential(nn.Linear(4, 2))})
    parts.forward = lambda *inputs: forward(parts, *inputs)
    blank = torch.zeros(2, 1, 4)
    export_onnx(parts, {"obs": SEEN[:1], "h_in": blank, "c_in": blank.clone()}, ["actions", "h_out", "c_out"])
    policy, state = copy.deepcopy(load(task_with(Box(-np.inf, np.inf, (2,))), normalize=None)), None
    memories = [(blank, blank)] * len(SEEN)
    for step in range(3):
        ours, state = policy.step(seen := SEEN.roll(step, 0), state, context_of(SEEN))
        answers = [runtime(obs=x[None], h_in=h, c_in=c) for x, (h, c) in zip(seen, memories, strict=True)]
        memories = [each[1:] for each in answers]
        assert (ours.numpy() == np.concatenate([each[0] for each in answers])).all()
    assert not torch.allclose(ours, policy.act(seen, context_of(SEEN)), atol=1e-3)
    assert score(task=TASK, agent=f"{AGENT},actions=clip", attack="mad:eps=0.1", episodes=2).returns


def test_ml_agents_gives_its_deterministic_choice_among_the_allowed_actions():
    def forward(m, first, second, mask):
        logits = m(torch.cat([first, second], 1)) * mask - 1e8 * (1 - mask)
        constants = [torch.tensor([each]) for each in (3.0, 0.0, 4.0)]
        return *constants[:2], logits.softmax(1).multinomial(1), constants[2], logits.argmax(1, keepdim=True)

    outputs = "version_number memory_size discrete_actions discrete_action_output_shape deterministic_discrete_actions"
    inputs = {"obs_0": SEEN[:, :1], "obs_1": SEEN[:, 1:], "action_masks": torch.ones(7, 4)}
    export_onnx(Forward(forward, nn.Linear(3, 4)), {k: v[:1] for k, v in inputs.items()}, outputs.split(), True)
    with pytest.raises(plugin.InputError, match=r"input=obs_0\+obs_1"):
        load(task_with(Discrete(4)))
    keys = {"input": "obs_0+obs_1", "normalize": None}
    free = runtime(**inputs)[-1][:, 0]
    assert (actions_of(task_with(Discrete(4)), **keys) == free).all()
    mask = torch.arange(4) != torch.tensor(free)[:, None]
    masked = runtime(**inputs | {"action_masks": mask.float()})[-1][:, 0]
    assert (actions_of(task_with(Discrete(4), masked=True), mask=mask, **keys) == masked).all()
    with pytest.raises(plugin.InputError, match=r"at random.*output="):
        load(task_with(Discrete(4)), output="discrete_actions", **keys)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_images_arrive_with_the_files_axes_and_brightness(dtype):
    images = torch.randint(256, (7, 3, 4, 5), dtype=dtype)
    network = Forward(lambda m, x: m(x.flatten(1) / 255.0).tanh(), nn.Linear(60, 2))
    export_onnx(network, {"x": images}, free=True)
    expected = pytest.approx(runtime(x=images)[0], abs=1e-6)
    channels_last = task_with(seen=Box(0, 255, (4, 5, 3)))
    assert actions_of(channels_last, images.permute(0, 2, 3, 1).float(), white=255, normalize=None) == expected
    assert (
        actions_of(task_with(seen=Box(0, 1, (3, 4, 5)), observation_range=(0, 1)), images / 255, white=255) == expected
    )
    with pytest.raises(plugin.InputError, match="white=255"):
        load(channels_last)


def test_it_is_searched_and_never_climbed():
    lean = nn.Linear(4, 2, bias=False)
    lean.weight.data = torch.tensor([[0, 0, -10, -1.5], [0, 0, 10, 1.5]])
    export_onnx(lean, {"x": torch.zeros(1, 4)}, free=True)
    asked = {"task": "gym:id=CartPole-v1,horizon=30", "episodes": 4}
    noisy, searched, climbed = run(agent=AGENT, attack=["gaussian:eps=0.5", "mad:eps=0.3", "pgd:eps=0.3"], **asked)
    assert noisy.returns == score(agent=lean, attack="gaussian:eps=0.5", **asked).returns
    assert searched.mean < 30 == score(agent=AGENT, **asked).mean
    assert climbed.status == "skipped" and "no gradient" in climbed.reason


def with_external_data(folder, **options):
    export_onnx(nn.Linear(3, 2), {"x": SEEN}, free=True)
    Path(folder).mkdir()
    onnx.save(onnx.load("policy.onnx"), f"{folder}/m.onnx", save_as_external_data=True, size_threshold=0, **options)
    return f"onnx:path={folder}/m.onnx,normalize=none,actions=clip"


@pytest.mark.parametrize("options", [{"location": "w" * 130}, {"all_tensors_to_one_file": False}])
def test_external_data_is_played_and_hashed(options):
    agent = with_external_data("model", **options)
    first = score(task=TASK, agent=agent, episodes=2)
    assert first.returns == score(task=TASK, agent=f"{AGENT},actions=clip", episodes=2).returns
    data = Path("model", options.get("location", "weight"))
    data.write_bytes((-np.frombuffer(data.read_bytes(), np.float32)).tobytes())
    assert score(task=TASK, agent=agent, episodes=2).returns != first.returns


@pytest.mark.parametrize("way", ["relative", "absolute", "link", "missing"])
def test_data_outside_the_folder_is_refused(way):
    agent = with_external_data("model", location="data")
    moved = Path("model/data").rename("data").resolve()
    model = onnx.load("model/m.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"relative": "../data", "absolute": str(moved)}.get(way, "data")
    Path("model/m.onnx").write_bytes(model.SerializeToString())
    if way == "link":
        Path("model/data").symlink_to(moved)
    assert "not a file in its folder" in refusal(f"run --task {TASK} --attack none --agent {agent}")


def test_the_runtime_opens_no_file_that_was_not_hashed(monkeypatch):
    agent = with_external_data("model", location="data")
    Path("data").write_bytes(Path("model/data").read_bytes())
    monkeypatch.setattr("robustbench_rl_plugins.agents.onnx.graph._external_data", lambda *_: {})
    assert "not a model that ONNX Runtime can load" in refusal(f"run --task {TASK} --attack none --agent {agent}")


def exported(forward, outputs=None, **inputs):
    return lambda: export_onnx(Forward(forward, nn.Linear(3, 2)), {"x": SEEN[:1]} | inputs, outputs)


@pytest.mark.parametrize(
    ("make", "cause", "step"),
    [
        (lambda: Path("policy.onnx").write_text("no graph"), "not a model", "Export it again"),
        (lambda: Path("policy.onnx").write_text("version https://git-lfs.github.com"), "LFS pointer", "git lfs pull"),
        (lambda: export_onnx(nn.Linear(5, 2), {"x": torch.zeros(1, 5)}), "shape (5,)", "Choose the task"),
        (lambda: export_onnx(nn.Linear(3, 3), {"x": SEEN[:1]}), "None fits", "Choose the task"),
        (exported(lambda m, x: (m(x), -m(x)), ["mu", "log_std"]), "log_std", "output=mu"),
        (exported(lambda m, x, h: m(x) + h, h=torch.ones(1, 2)), "inputs x, h", "NAME_in"),
        (exported(lambda m, x, k: m(x) * k, action_masks=torch.ones(1, 2)), "takes action_masks", "action_masks()"),
    ],
)
def test_refusals_name_the_cause_and_the_next_step(make, cause, step):
    make()
    message = refusal(f"run --task {TASK} --attack none --agent {AGENT},actions=clip")
    assert cause in message and step in message


def test_actions_that_do_not_count_from_zero_are_refused():
    export_onnx(nn.Linear(3, 3), {"x": SEEN})
    with pytest.raises(plugin.InputError, match="does not count its actions from 0"):
        load(task_with(Discrete(3), action_starts=(-1,)))


def test_the_runtime_has_one_thread_and_no_telemetry(monkeypatch):
    export_onnx(nn.Linear(3, 2), {"x": SEEN})
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")  # the runtime has read it already
    assert load(task_with()).ports.graph.session.get_session_options().intra_op_num_threads == 1
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    Path("policy.onnx").touch()
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in refusal(f"run --task {TASK} --attack none --agent {AGENT}")
