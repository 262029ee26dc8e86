"""PPO against closed forms, and on tasks whose answers are known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import rng
from robustbench_rl import kit
from robustbench_rl.kit.ppo import clipped_surrogate


def test_the_surrogate_by_hand():
    """A gain is clipped, and a loss never is."""
    ratios, advantage = torch.tensor([1.5, 1.5, 0.5, 0.5]), torch.tensor([2.0, -2.0, 1.0, -1.0])
    loss = clipped_surrogate(ratios.log() - 3, torch.full((4,), -3.0), advantage, 0.2)
    assert float(loss) == pytest.approx(-(2.4 - 3 + 0.5 - 0.8) / 4)


def test_advantages_by_hand():
    """One episode runs on, one terminates at its first step, and one is cut there."""
    values, ended = torch.tensor([2.0, 4.0, 8.0])[:, None].expand(3, 3), torch.tensor([[0, 1, 1], [0, 0, 0]]).bool()
    terminated = ended & torch.tensor([False, True, False])
    found = kit.generalised_advantages(torch.full((2, 3), 3.0), values, terminated, ended, 0.5, 0.5)
    assert found.tolist() == [[(3 + 2 - 2) + 0.25 * 3, 3 - 2, 3 + 1 - 2], [3 + 4 - 4] * 3]


@given(st.integers(0, 999), st.floats(0, 1), st.floats(0, 1))
def test_advantages_are_weighted_sums_of_each_episodes_own_errors(seed, gamma, lam):
    torch.manual_seed(seed)
    rewards, values = torch.randn(2, 6, 4)
    lengths, finished = torch.randint(1, 7, (4,)), torch.rand(4) < 0.5
    found = kit.advantages(rewards, values, lengths, finished, gamma, lam)
    for column, length in enumerate(lengths.tolist()):
        r, v = rewards[:length, column].tolist(), [*values[:length, column].tolist(), 0]
        errors = [r[t] + gamma * v[t + 1] - v[t] for t in range(length if finished[column] else length - 1)]
        expected = [sum((gamma * lam) ** k * error for k, error in enumerate(errors[t:])) for t in range(6)]
        assert found[:, column].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("discrete", [True, False])
def test_an_actor_draws_and_judges_as_torchs_distributions_do(discrete):
    torch.manual_seed(0)
    actor, features = kit.PpoActor(2, 3, discrete=discrete, std=0.5), torch.zeros(20_000, 2)
    actor.start_at(output := torch.tensor([1.0, 0.0, -1.0]))
    choices = actor.sample(features, rng(20_000))
    if discrete:
        law = torch.distributions.Categorical(logits=output)
        assert torch.allclose(choices.bincount() / 20_000, law.probs, atol=0.01)
    else:
        law = torch.distributions.Independent(torch.distributions.Normal(output, 0.5), 1)
        assert torch.allclose(choices.mean(0), output, atol=0.02) and torch.allclose(choices.std(0), law.stddev, 0.03)
    logs, entropy = actor.judge(features, choices)
    assert torch.allclose(logs, law.log_prob(choices), atol=1e-4) and torch.isclose(entropy, law.entropy())


@pytest.mark.parametrize("discrete", [True, False])
def test_it_learns_a_choice_that_is_paid_only_later(discrete):
    """The first step shows a sign. The third pays for having matched it, and the first charges a little for that."""
    torch.manual_seed(0)
    actor = kit.PpoActor(2, 2 if discrete else 1, discrete=discrete, hidden=[16])
    ppo = kit.Ppo(actor, kit.PpoSettings(lr=0.01, epochs=4, minibatches=2))
    for seed in range(15):
        features = torch.zeros(3, 128, 2)
        features[0, :, 0], features[:, :, 1] = torch.randn(128).sign(), torch.arange(3.0)[:, None]
        choices = actor.sample(features.flatten(0, 1), rng(384, seed)).detach().unflatten(0, (3, 128))
        matched = ((choices[0] > 0).reshape(128) == (features[0, :, 0] > 0)).float()
        rewards = torch.stack([-0.3 * matched, 0 * matched, matched])
        ppo.update(features, choices, rewards, torch.full((128,), 3), torch.ones(128, dtype=torch.bool))
    assert matched.mean() > 0.9


def test_a_tanh_network_gives_what_its_layers_do():
    torch.manual_seed(0)
    network, x = kit.TanhNetwork.through([3, 8, 8, 2]), 3 * torch.randn(4, 5, 3)
    assert torch.allclose(network(x), torch.nn.Sequential(*network)(x), atol=1e-6)
    assert torch.allclose(network[:-1](x), torch.nn.Sequential(*network)[:-1](x), atol=1e-6)


@pytest.mark.parametrize("discrete", [True, False])
def test_the_closed_form_gradients_are_autograds(discrete, monkeypatch):
    """Some of the ratios are clipped, on each side."""
    torch.manual_seed(0)
    actor, (features, situations) = kit.PpoActor(2, 3, discrete=discrete, hidden=[8, 4]), torch.randn(2, 200, 2)
    torch.nn.init.normal_(actor.layers[-1].weight)
    ppo, taken = kit.Ppo(actor, kit.PpoSettings(entropy=0.3)), []
    monkeypatch.setattr(kit.Adam, "step", lambda _, gradients, max_norm: taken.extend(gradients))
    choices, (noise, gains, targets) = actor.sample(features).detach(), torch.randn(3, 200)
    log_density, entropy = actor.judge(features, choices)
    before = log_density.detach() + 0.3 * noise
    losses = ppo.learn(features, choices, before, gains, situations, targets)

    expected = {
        "actor": clipped_surrogate(log_density, before, gains, 0.2) - 0.3 * entropy,
        "critic": (torch.nn.Sequential(*ppo.critic)(situations)[:, 0] - targets).square().mean(),
    }
    torch.testing.assert_close(losses, expected)
    parameters = [*actor.parameters(), *ppo.critic.parameters()]
    torch.testing.assert_close(taken, list(torch.autograd.grad(sum(expected.values()), parameters)))
