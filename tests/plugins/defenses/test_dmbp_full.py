"""What DMBP has beyond its paper: shifted training windows, and the direct infiller."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import CPU, refusal, rng, task_of
from robustbench_rl import kit, plugin
from robustbench_rl.spec.catalog import Catalog
from robustbench_rl_plugins.defenses.dmbp.direct import DirectInfiller, Stretches
from robustbench_rl_plugins.defenses.dmbp.method import Dmbp
from robustbench_rl_plugins.defenses.dmbp.training import DmbpLearner

POINT = task_of("point")


def config(keys, task=POINT):
    ((defense,),) = Catalog().defenses(f"dmbp:{keys}", task)
    return defense.config


def learner(keys):
    torch.manual_seed(0)
    dataset = kit.Dataset(id="mixed", episodes=list(POINT.dataset.load()))
    return DmbpLearner(
        kit.TrainContext(task=POINT, config=config(keys), device=CPU, seed=0, _dataset=dataset, _load_agent=None)
    )


def coasting(lengths):
    """Episodes of a position and its speed, which changes at random. The actions count the steps."""
    generator, episodes = np.random.default_rng(0), []
    for length in lengths:
        speed = generator.normal(size=length + 1)
        actions = np.arange(1.0, length + 1)[:, None].repeat(2, 1) / 100
        episodes.append(SimpleNamespace(observations=np.stack([0.1 * speed.cumsum(), speed], 1), actions=actions))
    return episodes


def test_a_shift_moves_a_whole_window_but_no_opening():
    shifting = learner("shift=0.5")
    windows = shifting.windows(4_000, 4, 2)
    moved = shifting.shifted(windows)
    offsets, opens = moved.observation - windows.observation, windows.step[:, 4] == 0
    assert opens.any() and not offsets[opens].any()
    assert torch.allclose(offsets, offsets[:, :1], atol=1e-5) and torch.equal(moved.last_action, windows.last_action)
    assert float(offsets[~opens].std()) == pytest.approx(0.5, rel=0.05)


def test_a_shift_ends_the_pull_towards_the_datasets_usual_states():
    """Moving every state by the same amount should leave the predicted noise as it was."""

    def pull(keys):
        model = learner(keys).model
        weights = model.network.linear.weight[10, :10].view(5, 2, 2)
        return float((weights[:4].sum(0) + model.alpha_bars[10] ** 0.5 * weights[4]).abs().max())

    assert pull("shift=5") < 0.1 * pull("shift=0")


def test_streams_follow_their_own_episode_and_hide_what_they_shift():
    torch.manual_seed(0)
    episodes, seen = coasting([1, 3, 9, 30]), []
    streams = Stretches(POINT, episodes, shift=0.0)
    steps = {
        (*np.float32(e.observations[t]), *np.float32(e.observations[t + 1]), np.float32(e.actions[t, 0]))
        for e in episodes
        for t in range(len(e.actions))
    }

    def oracle(state, history, action, mask):
        seen.append(torch.cat([history[:, -1], state, action[:, :1]], 1))
        return state

    oracle.standardize = kit.Standardizer(2)
    for _ in range(5):
        streams.loss(oracle)
    moves = torch.cat(seen)
    moves = moves[(moves[:, :2] != moves[:, 2:4]).any(1)]  # one that has ended waits at its last frame
    assert {tuple(row) for row in moves.numpy()} == steps

    streams = Stretches(POINT, episodes, shift=1.0)
    streams.loss(oracle)
    assert (streams.mask.sum(1) == 1).all() and torch.equal(streams.offset != 0, streams.mask)


def test_the_direct_infiller_learns_a_speed_from_positions_and_back():
    torch.manual_seed(0)
    *episodes, unseen = coasting([40] * 101)
    network, streams = DirectInfiller(2, 2, 4, 32), Stretches(POINT, episodes, shift=0.0)
    network.fit(episodes)
    optimizer = kit.Adam(network.parameters(), 0.01, final_share=0)
    for step in range(300):
        optimizer.decay(step / 300)
        optimizer.descend(streams.loss(network))
    states, mask = torch.tensor(unseen.observations).float(), torch.eye(2).bool()
    history, errors = states[:2].expand(2, 2, 2), []
    for state, action in zip(states[2:], torch.tensor(unseen.actions[1:]).float(), strict=True):
        estimate = network(state * ~mask, history, action.expand(2, -1), mask).detach()
        history = torch.stack([history[:, -1], estimate], 1)
        errors.append((estimate - state)[mask])
    assert (torch.stack(errors).abs().mean(0) < 0.2 * states.std(0)).all()


@pytest.mark.parametrize(("keys", "passes"), [("direct=8,infill=direct", False), ("direct=8", True)])
def test_infilling_keeps_the_known_dimensions_and_never_reads_the_hidden_ones(keys, passes):
    model, mask = Dmbp(plugin.BuildContext(task=POINT, config=config(keys))), torch.tensor([[True, False]])
    condition, calls = model.condition, []
    model.condition = lambda *inputs: calls.append(1) or condition(*inputs)

    def second(hidden):
        state = None
        for step in range(2):
            context = kit.StepContext(step=step, last_action=torch.zeros(1, 2), rng=rng(1), mask=mask)
            estimate, state = model(torch.tensor([[hidden, 0.3 * step]]), state, context)
        return estimate.detach()

    assert torch.equal(second(0.0), second(7.0)) and second(0.0)[0, 1] == pytest.approx(0.3)
    assert bool(calls) == passes


def test_the_direct_infiller_is_refused_where_it_is_not_trained():
    assert "needs the direct network" in refusal("run --task hopper-expert --defense dmbp:infill=direct")


def test_the_first_estimate_is_the_posterior_mean_and_a_clean_one_is_untouched():
    dmbp, seen = learner("first_estimate=prior").model, torch.tensor([[0.3, -0.7], [0.3, -0.7]])
    dmbp.first, dmbp.first_variance = torch.tensor([0.1, 0.1]), torch.tensor([1e-4, 1e-2])
    noise = 1 / dmbp.alpha_bars[4] - 1
    expected = (seen[0] / noise + dmbp.first / dmbp.first_variance) / (1 / noise + 1 / dmbp.first_variance)
    noisy, clean = dmbp.reverse(seen, None, torch.zeros(2, 2), torch.tensor([4, 0]), None)
    assert torch.allclose(noisy, expected, atol=1e-4) and torch.equal(clean, seen[1])
