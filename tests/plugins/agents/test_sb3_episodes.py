"""Whole episodes of drawn spaces, wrappers and policies, against the library's own loop."""

import copy
import random
from types import SimpleNamespace

import numpy as np
import pytest
import sb3_contrib as contrib
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, flatten
from gymnasium.wrappers import TimeLimit
from sb3_contrib.common.maskable.utils import get_action_masks
from torch import nn

from helpers import score
from robustbench_rl import kit, load_victim
from sb3_models import CAMERA, CATEGORIES, FORCES, GOALS, GRID, SCREEN, STEPS, VECTOR, Masked, Shown, trained

SINGLE = [Discrete(5), Discrete(5, start=-1)]
CHOICES = [*SINGLE, MultiDiscrete([3, 2, 4]), MultiDiscrete([3, 4], start=[1, -2]), MultiBinary(4)]
ACTIONS = {
    **dict.fromkeys([sb3.PPO, sb3.A2C, contrib.TRPO, contrib.RecurrentPPO], (FORCES, FORCES, FORCES, *CHOICES)),
    **dict.fromkeys([sb3.SAC, contrib.TQC, contrib.CrossQ, sb3.TD3, sb3.DDPG], (FORCES,)),
    **dict.fromkeys([sb3.DQN, contrib.QRDQN], SINGLE),
    contrib.ARS: (FORCES, FORCES, FORCES, FORCES, *SINGLE),
    contrib.MaskablePPO: CHOICES,
}
ACTOR_CRITICS = (sb3.PPO, sb3.A2C, contrib.TRPO, contrib.RecurrentPPO)
SOFT = (sb3.SAC, contrib.TQC, contrib.CrossQ)
# The observations on which the library itself fails.
UNFIT = {contrib.ARS: Dict, contrib.CrossQ: Dict, contrib.RecurrentPPO: Discrete | MultiDiscrete}
ORDERS = ["", "normalize", "stack", "time normalize", "time normalize stack", "stack normalize", "gymnasium-stack"]
WRAPPERS = [
    (VECTOR, [*ORDERS, "gymnasium-normalize"]),
    (VECTOR, ORDERS[3:]),
    (GRID, ["normalize", "normalize stack", "gymnasium-normalize"]),
    (SCREEN, ["", "stack"]),
    (GOALS, ["", "time normalize"]),
    (CAMERA, ["stack"]),
    *((space, [""]) for space in CATEGORIES.values()),
]


def draw_policy(pick, turn, algorithm, observations, actions):
    """The name of a policy, and the algorithm's options."""
    pixels, keyed = observations is SCREEN, isinstance(observations, Dict)
    kind = "MultiInput" if keyed else "Cnn" if pixels and not turn and algorithm is not contrib.CrossQ else "Mlp"
    own = {"net_arch": pick([[], [6], [7, 9, 5]]), "activation_fn": pick([nn.ELU, nn.SiLU, nn.Tanh, nn.ReLU])}
    options, truth = {"policy_kwargs": own}, [True, 1, False, 0]
    if pick([0, 0, 1]):
        del own["activation_fn"]
    if algorithm is contrib.ARS:
        own |= {"with_bias": pick(truth)} | ({"squash_output": pick(truth)} if turn else {})
        if turn % 2:
            return "LinearPolicy", {"policy_kwargs": {"squash_output": 1, "with_bias": True} if turn > 1 else {}}
        return "MlpPolicy", options | {"zero_policy": False}
    if kind == "Cnn" or observations is CAMERA:
        own["features_extractor_kwargs"] = {"cnn_output_dim" if keyed else "features_dim": 4}
    if pixels and kind == "Mlp":
        own["normalize_images"] = 1
    if algorithm in (*ACTOR_CRITICS, contrib.MaskablePPO):
        own["share_features_extractor"] = pick([True, False])
        own["net_arch"] = pick([own["net_arch"], {"pi": [6], "vf": [4, 4]}])
    else:
        options["buffer_size"] = 5
    if algorithm in (*ACTOR_CRITICS, *SOFT) and actions is FORCES and pick([0, 1]):
        options["use_sde"] = True
        own |= {"clip_mean": pick([0, 0.2])} if algorithm in SOFT else {"squash_output": pick([True, 1, False])}
    if algorithm in (*SOFT, sb3.TD3):
        own["n_critics"] = pick([1, 3])
    if algorithm is contrib.CrossQ:
        own |= pick([{}, {"batch_norm_eps": 0.3}, {"batch_norm": False}])
    if algorithm is contrib.QRDQN:
        own["n_quantiles"] = 3
    if algorithm is contrib.RecurrentPPO:
        own |= {"lstm_hidden_size": 4, "n_lstm_layers": pick([1, 2]), "enable_critic_lstm": pick([True, False])}
        kind += "Lstm"
    return f"{kind}Policy", options


def own_episode(model, env, inner, seed):
    """Each step's frame, the model's observation and its action."""
    env.seed(seed)
    seen, memory, steps = env.reset(), None, []
    for _ in range(STEPS):
        masks = {"action_masks": get_action_masks(env)} if isinstance(inner, Masked) else {}
        action, memory = model.predict(seen, memory, deterministic=True, **masks)
        plain = isinstance(inner.observation_space, Box)
        frame = inner.shown if plain else flatten(inner.observation_space, inner.shown)
        steps.append(
            SimpleNamespace(frame=frame, seen=model.policy.obs_to_tensor(copy.deepcopy(seen))[0], action=action)
        )
        seen = env.step(action)[0]
    return steps


def own_values(model, step):
    if isinstance(model, sb3.DQN):
        return model.q_net(step.seen)[:, step.action]
    if isinstance(model, contrib.QRDQN):
        return model.quantile_net(step.seen).mean(1)[:, step.action]
    critic = getattr(model, "critic_target", model.critic).eval()
    values = critic(step.seen, torch.tensor(model.policy.scale_action(step.action)))
    return torch.cat(values, 1) if isinstance(values, tuple) else values.mean(2)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(78))
def test_episodes_and_values_are_the_librarys_own(seed):
    """Each algorithm has six turns, in which it goes through its kinds of action. The first has pixels."""
    pick, (turn, place) = random.Random(seed).choice, divmod(seed, len(ACTIONS))
    algorithm, kinds = [*ACTIONS.items()][place]
    fitting = [each for each in WRAPPERS if not isinstance(each[0], UNFIT.get(algorithm, ()))]
    observations, orders = pick([each for each in fitting if turn or each[0] is SCREEN])
    wrappers, actions = pick(orders).split(), kinds[(turn + place * (algorithm in ACTOR_CRITICS)) % len(kinds)]
    if observations is GOALS and algorithm is contrib.RecurrentPPO:
        observations = Dict({key: space for key, space in GOALS.items() if key not in ("it is", "dials")})
    policy, options = draw_policy(pick, turn, algorithm, observations, actions)
    model, env, inner = trained(algorithm, policy, observations, actions, wrappers, options)
    episodes = [own_episode(model, env, inner, episode) for episode in range(2)]
    expected = np.array([[step.action[0] for step in steps] for steps in episodes], float)

    task = TimeLimit(type(inner)(observations, actions), STEPS)
    agents = (
        ["sb3:path=model.zip,normalize=stats.npz"]
        if "gymnasium-normalize" in wrappers
        else ["sb3:path=model.zip", model]
    )
    for agent in agents:
        Shown.taken.clear()
        result = score(task=task, agent=agent, episodes=2)
        assert np.array([Shown.taken[0], Shown.taken[1]]) == pytest.approx(expected, abs=2e-5)
        assert result.returns == pytest.approx(expected.reshape(2, -1).sum(1), abs=1e-3)
        if "buffer_size" in options:
            victim, memory = load_victim(task=task, agent=agent, quiet=True), None
            for index, step in enumerate(episodes[0]):
                before = memory and memory[2].policy
                response, memory = victim.step(step.frame[None], memory)
                asked = response.policy_input, torch.tensor(step.action)
                if isinstance(victim.policy, kit.RecurrentPolicy):
                    ours = victim.policy.q_step(*asked, before, kit.StepContext(step=index, last_action=None, rng=None))
                else:
                    ours = victim.policy.q(*asked)
                assert torch.allclose(ours, own_values(model, step), atol=1e-4)
