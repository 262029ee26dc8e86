"""A model or a policy that the caller holds. Its own networks are called, so custom ones work too."""

import copy
from typing import Any

import torch
from gymnasium.spaces import Box, Dict
from torch import Tensor

from robustbench_rl.kit import ActionRange, Rng, State, bit_scores
from robustbench_rl.plugin import AgentPlugin, InputError, Task
from robustbench_rl_plugins.agents.checkpoints import SAVE_STATISTICS
from robustbench_rl_plugins.agents.sb3.inputs import Inputs, Parts, Wrapping
from robustbench_rl_plugins.agents.sb3.normalize import (
    Statistics,
    maybe_under_gymnasium,
    under_vec_normalize,
)
from robustbench_rl_plugins.agents.sb3.policy import Sb3Network, Sb3Policy, assemble
from robustbench_rl_plugins.agents.sb3.spaces import WHOLE, Space, Spaces

PACKAGES = ("stable_baselines3.", "sb3_contrib.")
HEADS = ("action_net", "actor", "q_net_target", "quantile_net_target")


def _is(value: object, name: str) -> bool:
    """Whether it is an instance of one of SB3's classes, which need not be importable."""
    return any(each.__name__ == name and each.__module__.startswith(PACKAGES) for each in type(value).__mro__)


def is_sb3(value: object) -> bool:
    """Whether it is a model or a whole policy. A part of a policy, such as its actor, is an ordinary module."""
    return _is(value, "BaseAlgorithm") or (_is(value, "BasePolicy") and any(hasattr(value, name) for name in HEADS))


def adopt(value: object) -> AgentPlugin | None:
    if not is_sb3(value):
        return None
    return AgentPlugin(
        name="sb3",
        factory=lambda context: live_policy(value, context.task),
        inspect=lambda context: live_policy(value, context.task).report(context),
    )


def live_policy(value: Any, task: Task) -> Sb3Policy:
    model, policy = (value, value.policy) if _is(value, "BaseAlgorithm") else (None, value)
    seen = getattr(policy.observation_space, "spaces", {WHOLE: policy.observation_space})
    observations = {key: Space.of(space) for key, space in seen.items()}
    maskable = _is(policy, "MaskableActorCriticPolicy")
    spaces = Spaces(f"the {type(value).__name__}", observations, Space.of(policy.action_space), maskable=maskable)
    wrapper = model and model.get_vec_normalize_env()
    inputs = Inputs(task, spaces, Wrapping(_statistics(wrapper) if wrapper else {}))
    return assemble(inputs, LiveNetwork(policy, task), [] if wrapper else _check_raw(model, spaces, task))


def _statistics(wrapper: Any) -> dict[str, Statistics]:
    moments = _by_key(wrapper.obs_rms) if wrapper.norm_obs else None
    return {
        key: Statistics.of("its VecNormalize", each.mean, each.var, float(wrapper.epsilon), float(wrapper.clip_obs))
        for key, each in (moments or {}).items()
    }


def _by_key(value: Any) -> Any:
    return value if value is None or isinstance(value, dict) else {WHOLE: value}


def _check_raw(model: Any, spaces: Spaces, task: Task) -> list[str]:
    """As for a zip, whose `normalize=none` is said here by passing the model's policy."""
    remedy = "the model with its statistics: model.set_env(VecNormalize.load(FILE, env))"
    if model is None:
        return [f"{spaces.source} is scored on raw observations. If it was trained under VecNormalize, pass {remedy}"]
    last, original = _by_key(model._last_obs), _by_key(model._last_original_obs)
    shown = under_vec_normalize(spaces, _is(model, "OffPolicyAlgorithm"), last, original)
    held = model.env.unwrapped if model.env and last else None  # in which it learned, since loading forgets `last`
    if shown or (shown is None and not held):
        raise InputError(
            f"{spaces.source} {'was' if shown else 'may have been'} trained under VecNormalize, and would then score "
            f"wrongly on raw observations. Pass {remedy}. If its observations were not normalised, pass model.policy"
        )
    plain = hasattr(held, "envs") and "<NormalizeObservation<" not in str(held.envs[0])  # type: ignore[union-attr]
    if not plain and maybe_under_gymnasium(spaces, task, last):
        raise InputError(
            f"{spaces.source} may have been trained under Gymnasium's NormalizeObservation. If so, save it, and "
            f"{SAVE_STATISTICS}, and pass sb3:path=FILE,normalize=stats.npz. If not, pass model.policy"
        )
    return []


class LiveNetwork(Sb3Network):
    """Acts as `predict(deterministic=True)` does, on a copy of the caller's policy."""

    def __init__(self, policy: Any, task: Task) -> None:
        super().__init__()
        # A distribution keeps its last tensors with their graph, and those cannot be copied.
        kept = [each.action_dist for each in policy.modules() if hasattr(each, "action_dist")]
        self.policy: Any = copy.deepcopy(policy, {id(each): copy.copy(each) for each in kept}).cpu().eval()
        for each in self.policy.modules():
            if hasattr(each, "observation_space"):
                each.observation_space = _one_hot(each.observation_space)
        self.range = None if task.choices else ActionRange(task)
        self.recurrent = hasattr(policy, "lstm_actor")
        if self.recurrent:
            self.policy._process_sequence = _one_step
        self.has_critic = not hasattr(policy, "action_net")

    def forward(self, parts: Parts, memory: State, rng: Rng | None) -> tuple[Tensor, State]:
        policy, observation = self.policy, parts.get(WHOLE, parts)
        if self.recurrent:
            distribution, memory = self._remember(observation, memory, next(iter(parts.values())))
            output = self._mode(distribution)
        elif hasattr(policy, "get_distribution"):
            output = self._mode(policy.get_distribution(observation))
        elif self.range:
            output = policy._predict(observation, deterministic=True)
        elif hasattr(policy, "q_net"):
            output = policy.q_net(observation)
        elif hasattr(policy, "quantile_net"):
            output = policy.quantile_net(observation).mean(1)
        else:
            output = policy.action_net(policy.extract_features(observation, policy.features_extractor))
        if self.range:
            output = self.range.to_task(output) if policy.squash_output else self.range.clip(output)
        return output, memory

    def q(self, parts: Parts, action: Tensor) -> Tensor:
        if self.range is None:
            return self(parts, None, None)[0].gather(1, action[:, None])
        critic = getattr(self.policy, "critic_target", self.policy.critic)
        critic.share_features_extractor = False  # or it would keep gradients from the observation
        values = critic(parts.get(WHOLE, parts), self.range.to_unit(action))
        return torch.cat(values, 1) if isinstance(values, tuple) else values.mean(2)

    def _mode(self, distribution: Any) -> Tensor:
        if self.range:
            return distribution.mode()
        parts = getattr(distribution, "distributions", None) or distribution.distribution
        logits = torch.cat([each.logits for each in (parts if isinstance(parts, list) else [parts])], 1)
        return bit_scores(logits) if isinstance(parts, torch.distributions.Bernoulli) else logits

    def _remember(self, observation: Any, memory: State, batch: Tensor) -> tuple[Any, State]:
        layers, _, size = self.policy.lstm_hidden_state_shape
        states = tuple(
            each.transpose(0, 1).contiguous() for each in memory or [batch.new_zeros(len(batch), layers, size)] * 2
        )
        # cuDNN's LSTM has no gradient outside training. `cudnn.flags` fails once `fp32_precision` has been set.
        enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            distribution, states = self.policy.get_distribution(observation, states, batch.new_zeros(len(batch)))
        finally:
            torch.backends.cudnn.enabled = enabled
        return distribution, [each.transpose(0, 1) for each in states]


def _one_step(features: Tensor, states: State, starts: Tensor, lstm: torch.nn.LSTM) -> tuple[Tensor, State]:
    """What SB3 does where no episode starts. Its own method branches on `starts`, so it cannot be exported."""
    output, states = lstm(features[None], states)
    return output[0], states


def _one_hot(space: Any) -> Any:
    """Categories arrive one-hot, so SB3 must take them for plain numbers."""
    if hasattr(space, "spaces"):
        return Dict({key: _one_hot(each) for key, each in space.spaces.items()})
    return Box(0, 1, Space.of(space).shape) if Space.of(space).choices else space
