import dataclasses
import math

import pytest
import torch
from gymnasium.spaces import Box, Dict
from torch.nn import functional as F

import robustbench_rl
from helpers import CPU, Recorder, rng, run, score, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.defenses.dmbp import gauge
from robustbench_rl_plugins.defenses.dmbp.method import Dmbp, schedule, table_start
from robustbench_rl_plugins.defenses.dmbp.network import Conv, LeastSquares
from robustbench_rl_plugins.defenses.dmbp.training import DmbpLearner

HOPPER = task_of("hopper-medium-replay")


def denoiser(spec):
    ((defense,),) = Catalog().defenses(spec, HOPPER)
    return Dmbp(plugin.BuildContext(task=HOPPER, config=defense.config)).requires_grad_(False)


def test_the_schedule_has_the_published_noise_levels():
    _, alpha_bars = schedule(100)
    ratios = [math.sqrt((1 - alpha_bars[i]) / alpha_bars[i]) for i in (1, 2, 3, 4, 5, 6, 10, 100)]
    assert ratios == pytest.approx([0.0100, 0.0207, 0.0341, 0.0497, 0.0669, 0.0854, 0.1668, 3.069], rel=3e-3)


def test_the_paper_preset_has_the_published_size():
    assert sum(p.numel() for p in denoiser("dmbp:preset=paper").network.parameters()) == pytest.approx(3.8e6, rel=0.02)


@pytest.mark.parametrize(
    ("kind", "adaptive", "eps", "k"),
    [("gaussian", False, 0.03, 1), ("gaussian", False, 0.1, 4), ("bounded", False, 0.1, 2), ("bounded", True, 0.1, 3)],
)
def test_table_5(kind, adaptive, eps, k):
    assert table_start(plugin.Threat(kind=kind, eps=eps, norm="linf", adaptive=adaptive)) == k


@pytest.mark.parametrize("length", [1, 2, 4, 5])
def test_convolutions_match_torchs(length):
    x = torch.randn(3, 6, length)
    for kernel, stride in ((1, 1), (3, 1), (5, 1), (3, 2)):
        conv = Conv(6, 4, kernel, length, stride)
        assert torch.allclose(
            conv.bind()(x.flatten(1)).view(3, 4, -1),
            F.conv1d(x, conv.weight, conv.bias, stride, kernel // 2),
            atol=1e-5,
        )
    conv = Conv(6, 4, 4, length, to=2 * length)
    assert torch.allclose(
        conv.bind()(x.flatten(1)).view(3, 4, -1),
        F.conv_transpose1d(x, conv.weight.transpose(0, 1), conv.bias, 2, 1),
        atol=1e-5,
    )


def predicted_layer_by_layer(network, noisy, history, action, steps):
    """The paper's appendix B.1, with torch's own convolutions."""
    unet, embedding = network.unet, network.step_encoder(network.sinusoids[steps])

    def conv(layer, x, stride=1):
        return F.conv1d(x, layer.weight, layer.bias, stride, layer.weight.shape[2] // 2)

    def normed(block, x):
        return block.activation(block.norm(conv(block.conv, x)))

    def stage(blocks, x):
        for block in blocks.blocks:
            inner = normed(block.first, x) + block.step(block.first.activation(embedding))[..., None]
            x = normed(block.second, inner) + (conv(block.shortcut, x) if block.shortcut else x)
        return x

    raw = torch.cat([history, noisy[:, None]], 1)
    parts = [embedding, network.standardize(raw).flatten(1), action]
    if unet:
        past, now = network.state_encoder(network.standardize(raw)).mT.tensor_split([-1], 2)
        skip = stage(unet.down, conv(unet.halve, stage(unet.top, torch.cat([past, now.expand_as(past)], 1)), 2))
        x = stage(unet.up, torch.cat([stage(unet.middle, skip), skip], 1))
        x = F.conv_transpose1d(x, unet.stretch.weight.transpose(0, 1), unet.stretch.bias, 2, 1)
        x = conv(unet.project, normed(unet.last, x))
        parts[1:] = x.flatten(1), now[..., 0], network.action_encoder(action), past[..., -1]
    if not network.linear:
        return network.head(torch.cat(parts, 1))
    inputs = torch.cat([raw.flatten(1), action], 1)
    guess = torch.einsum("bi,bio->bo", inputs, network.linear.weight[steps]) + network.linear.bias[steps]
    return guess + network.head(torch.cat([*parts, guess], 1))


@pytest.mark.parametrize("keys", ["seed=0", "network=mlp", "width=8,unet=4,linear=false", "unet=16,blocks=2,history=6"])
def test_the_joined_layers_predict_what_the_plain_ones_do(keys):
    torch.manual_seed(0)
    network = denoiser(f"dmbp:{keys}").network
    for tensor in network.state_dict().values():
        tensor += 0.1 * torch.randn_like(tensor)
    noisy, history, action = torch.randn(3, 11), torch.randn(3, network.history, 11), torch.randn(3, 3)
    predict = network.bind()(history, action)
    for given, steps in ((torch.tensor([1, 7, 4]),) * 2, (3, torch.full((3,), 3))):
        expected = predicted_layer_by_layer(network, noisy, history, action, steps)
        assert torch.allclose(predict(noisy, given), expected, atol=1e-4)


@pytest.mark.parametrize(("samples", "tolerance"), [(0, 1e-5), (1000, 5e-3)])
def test_the_chain_gives_the_posterior_mean_under_a_gaussian_prior(samples, tolerance):
    """With the exact noise predictor for states ~ N(0, v), the chain must shrink as Bayes' rule does."""
    model, prior = denoiser(f"dmbp:k=6,first_estimate=chain,samples={samples}"), 0.01
    bars = model.alpha_bars
    model.condition = lambda *_: lambda x, i: x * math.sqrt(1 - bars[i]) / (bars[i] * prior + 1 - bars[i])
    observation = 0.1 * rng(2).normal((2, 11))
    estimate, _ = model(observation, None, kit.StepContext(step=0, last_action=torch.zeros(2, 3), rng=rng(2)))
    shrinkage = prior / (prior + (1 - bars[6]) / bars[6])
    assert torch.allclose(estimate, shrinkage * observation, atol=2 * tolerance)


@pytest.mark.parametrize("feedback", ["released", "eq7"])
def test_the_loss_feeds_estimates_back_and_weights_term_m_by_m(feedback):
    """With a predictor that always says 0.5, each fed-back estimate and each term has a closed form."""
    task, catalog = task_of("point"), Catalog()
    ((defense,),) = catalog.defenses(f"dmbp:feedback={feedback},unroll=3,diffusion_steps=1", task)
    dataset = kit.Dataset(id="mixed", episodes=list(task.dataset.load()))
    context = kit.TrainContext(task=task, config=defense.config, device=CPU, seed=0, _dataset=dataset, _load_agent=None)
    learner, calls = DmbpLearner(context), []
    network = learner.networks[0]
    network.bind = lambda: lambda history, _: lambda noisy, _: calls.append((noisy, history)) or 0 * noisy + 0.5
    windows = learner.windows(50, 4, 2)
    loss = learner.loss(network, windows)

    signal, spread = learner.model.alpha_bars[1] ** 0.5, (1 - learner.model.alpha_bars[1]) ** 0.5
    states, expected = windows.observation[:, 4:].unbind(1), 0
    for m, (state, (noisy, _)) in enumerate(zip(states, calls, strict=True), 1):
        expected += m * (((noisy - signal * state) / spread - 0.5).square().mean(1) * windows.inside[:, 3 + m]).mean()
    assert float(loss) == pytest.approx(float(expected), rel=1e-3)
    fed_back = ((calls[0][0] if feedback == "eq7" else states[0]) - spread * 0.5) / signal
    assert torch.allclose(calls[1][1][:, -1], fed_back)
    assert torch.equal(calls[2][1][:, -2], calls[1][1][:, -1])


@pytest.mark.parametrize(
    ("keys", "tolerance"),
    [("infill_steps=20,resamples=60", 0.03), ("infill_from=noise,infill_steps=20,resamples=30,samples=200", 0.1)],
)
def test_infilling_finds_the_conditional_mean_under_a_gaussian_prior(keys, tolerance):
    """The first two dimensions have unit variance and a correlation of 0.8, and the first is hidden."""
    model, prior = denoiser(f"dmbp:k=3,diffusion_steps=100,{keys}"), torch.eye(11)
    prior[0, 1] = prior[1, 0] = 0.8
    bars = model.alpha_bars
    model.condition = lambda *_: (
        lambda x, i: math.sqrt(1 - bars[i]) * x @ (bars[i] * prior + (1 - bars[i]) * torch.eye(11)).inverse()
    )
    observation, mask = torch.eye(11)[[1]], torch.eye(11)[[0]].bool()
    estimate, state = model(
        observation, None, kit.StepContext(step=0, last_action=torch.zeros(1, 3), rng=rng(1), mask=mask)
    )
    assert float(estimate[0, 0]) == pytest.approx(0.8, abs=tolerance)
    assert torch.allclose(estimate[:, 1:], observation[:, 1:]) and torch.equal(state[:, -1], estimate)


def test_a_mask_holds_for_an_episode_and_differs_between_them():
    seen = Recorder()
    result = score(task=dataclasses.replace(HOPPER, horizon=3), agent="random", defense=seen, attack="mask:dims=2")
    del seen.log[3:]  # the audit's calls follow the episodes
    masks = torch.stack([context.mask for _, context in seen.log])
    assert (masks == masks[0]).all() and (masks.sum(2) == 2).all() and len(masks[0].unique(dim=0)) > 10
    assert all(torch.equal(frame == 0, context.mask) for frame, context in seen.log) and result.threat.max_used == 2
    assert "that has 2" in run(agent="homing", attack="mask:dims=3")[0].reason


@pytest.mark.parametrize("network", ["unet", "mlp"])
@pytest.mark.slow
def test_it_learns_to_denoise_a_tiny_task(network):
    defense = "dmbp:steps=250,width=8,unet=4,hidden=64,unroll=2,batch=64,lr=0.005,validations=1,average=0.8,k=4"
    options = {"agent": "homing:gain=5", "episodes": 100}
    clean, noisy = (score(attack=attack, **options).mean for attack in ("none", "gaussian:eps=0.15"))
    denoised = score(defense=f"{defense},network={network}", attack="gaussian:eps=0.15", **options).mean
    assert denoised > noisy + 0.3 * (clean - noisy)


def test_least_squares_is_the_best_linear_prediction_of_the_noise():
    torch.manual_seed(0)
    states, action = (0.05 * torch.randn(40_000, 3, 2)).cumsum(1) + 1, torch.randn(40_000, 1)
    states[:, -1] += 0.1 * action
    (_, bars), linear = schedule(6), LeastSquares(7, 2, 6)
    linear.fit(states, action, bars)
    noise, clean = (
        torch.randn(40_000, 7),
        torch.cat([states[:, :2].flatten(1), bars[6] ** 0.5 * states[:, 2], action], 1),
    )
    inputs = clean + (1 - bars[6]) ** 0.5 * noise
    padded = F.pad(inputs, (0, 1), value=1).double()
    regressed = padded @ torch.linalg.lstsq(padded, noise[:, 4:6].double()).solution
    for step in (6, torch.full((40_000,), 6)):
        assert (linear(inputs, step) - regressed).abs().mean() < 0.015 < 0.1 * regressed.std()


@pytest.mark.parametrize(("spec", "expected"), [("dmbp:k=1", 1.5), ("dmbp:k=1,start_prior=false", 3.0)])
def test_the_first_history_weighs_the_observation_against_the_datasets_starts(spec, expected):
    model, seen = denoiser(f"{spec},first_estimate=chain"), []
    model.first.fill_(1), model.first_variance.fill_(0.01**2 / 3)  # a third of the noise's variance at step 1
    model.condition = lambda history, _: lambda x, _: seen.append(history) or 0 * x
    model(torch.full((1, 11), 3.0), None, kit.StepContext(step=0, last_action=torch.zeros(1, 3), rng=rng(1)))
    assert torch.allclose(seen[0], torch.tensor(expected), atol=0.01)


def test_the_gauge_finds_the_size_of_the_noise():
    """A point that moves at its own constant speed: clean windows are exactly predictable."""
    generator, times = torch.Generator().manual_seed(0), torch.arange(120.0)[:, None]
    start, speed = torch.randn(2, 4_000, 1, 2, generator=generator)
    states, action = start + 0.1 * speed * times, torch.randn(4_000, 1, generator=generator)
    linear = LeastSquares(11, 2, 1)
    linear.fit(states[:, :5], action, schedule(1)[1])
    sizes = torch.tensor([0, 0.02, 0.1]).repeat_interleave(100)
    seen = states[:300] + sizes[:, None, None] * torch.randn(300, 120, 2, generator=generator)
    reading = gauge.first_reading(seen[:, 0], 4, torch.zeros(2), 100 * torch.ones(2))
    for step in range(1, 120):
        reading = gauge.next_reading(reading, seen[:, step], action[:300], step, linear)
    assert reading.variance.view(3, -1).mean(1).sqrt().tolist() == pytest.approx([0, 0.02, 0.1], rel=0.1, abs=0.002)
    assert reading.roughness.view(3, -1).mean(1).sqrt().tolist() == pytest.approx([0, 0.02, 0.1], rel=0.1, abs=0.002)


@pytest.mark.parametrize("top", [3, 4])
def test_auto_starts_the_chain_by_the_size_that_it_judges(top):
    model, seen = denoiser(f"dmbp:highest_k={top}"), []
    model._read = lambda *_: gauge.Reading(None, torch.tensor([0.01, 0.02, 0.04, 0.05, 1]).square(), None)
    model.reverse = lambda observation, history, action, start, noise: seen.extend(start.tolist()) or observation
    model(torch.zeros(5, 11), None, kit.StepContext(step=0, last_action=torch.zeros(5, 3), rng=rng(5)))
    assert seen == [0, 3, 3, top, top]


@pytest.mark.parametrize(("attackable", "starts"), [((), [0, 0, 4]), (("a",), [0, 4, 4])])
def test_one_smooth_dimension_shows_that_there_is_no_noise_unless_none_could_reach_it(attackable, starts):
    layout = Dict(a=Box(-1, 1, (10,)), b=Box(-1, 1, (1,)))
    task = dataclasses.replace(HOPPER, observation_layout=layout, attackable_keys=attackable)
    ((defense,),) = Catalog().defenses("dmbp:trust_smooth=true", task)
    model, roughness = Dmbp(plugin.BuildContext(task=task, config=defense.config)), torch.ones(3, 11)
    roughness[0, 0] = roughness[1, 10] = 0
    assert model._judge(gauge.Reading(None, torch.ones(3), roughness)).tolist() == starts


def test_noise_on_one_sensor_is_removed_where_the_dataset_shows_that_sensor_to_be_smooth():
    victim = robustbench_rl.load_victim(task="walker2d-medium-replay", agent="cql", defense="dmbp", train=False)
    frames = torch.as_tensor(victim.rollout("none", episodes=1, seed=1)[0].observations[:120]).float()
    noisy, memory, errors = frames.clone(), None, []
    noisy[:, 0] += 0.15 * torch.randn(len(frames), generator=torch.Generator().manual_seed(0))
    for true, seen in zip(frames, noisy, strict=True):
        response, memory = victim.step(seen, memory)
        errors.append(response.policy_input[0] - true[0])
    assert torch.stack(errors[20:]).square().mean().sqrt() < 0.15 / 2


@pytest.mark.parametrize(
    ("keys", "start"),
    [("seed=1", "auto"), ("k=2", 2), ("linear=false", 3), ("diffusion_steps=2", 2), ("preset=paper", 4)],
)
def test_it_judges_the_noise_wherever_it_can(keys, start):
    assert denoiser(f"dmbp:{keys}").config.k == start


def test_the_infilling_keys_matter_only_under_a_mask():
    keys = {"infill": "direct", "infill_steps": 3, "resamples": 5, "infill_from": "noise"}
    usual, other = denoiser("dmbp:k=2"), denoiser("dmbp:k=2," + ",".join(f"{k}={v}" for k, v in keys.items()))
    other.load_state_dict(usual.state_dict())
    observation, history = torch.randn(2, 11), torch.randn(2, 4, 11)
    for threat, mask in (({"kind": "gaussian", "eps": 1}, None), ({"kind": "mask", "dims": 1}, torch.eye(11)[:2] > 0)):
        context = kit.StepContext(step=5, last_action=torch.zeros(2, 3), rng=rng(2), mask=mask)
        same = torch.equal(usual(observation, history, context)[0], other(observation, history, context)[0])
        assert {*usual.config.unused(plugin.Threat(**threat))} == ({*keys} if same else set())
        assert same == (mask is None)


def test_each_episode_can_have_its_own_start():
    model, starts = denoiser("dmbp:k=auto"), [0, 3, 1, 4]
    observation, history, action = torch.randn(4, 11), torch.randn(4, 4, 11), torch.rand(4, 3)
    together = model.reverse(observation, history, action, torch.tensor(starts), None)
    apart = [model.reverse(observation, history, action, k, None)[row] for row, k in enumerate(starts)]
    assert torch.allclose(together, torch.stack(apart), atol=1e-5) and torch.equal(together[0], observation[0])


@pytest.mark.parametrize(("task", "agent"), [("hopper-medium-replay", "bcq"), ("hopper-expert", "ppo")])
def test_by_default_it_leaves_a_clean_agent_its_score(task, agent):
    """`ppo` hops in a way that the expert's data never shows."""
    plain, defended = run(task=task, agent=agent, defense=["none", "dmbp"], attack="none", episodes=4, train=False)
    assert defended.score >= 0.95 * plain.score > 50
