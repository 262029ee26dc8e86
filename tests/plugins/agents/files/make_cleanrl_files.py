"""Writes cleanrl.zip: the networks of CleanRL's own scripts, each with its answers on fixed observations.

Run it where `pip install --no-deps --ignore-requires-python cleanrl==1.2.0` has been run.
"""

import importlib
import io
import json
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

for unneeded in ("gym", "pybullet_envs", "torch.utils.tensorboard"):
    sys.modules[unneeded] = mock.MagicMock()

BOUNDS = Box(np.float32([-1, 0]), np.float32([3, 0.5]))


def network(script, name, actions):
    """With weights far from their start, which repeat so that they compress."""
    spaces = {"single_observation_space": Box(-9, 9, (3,)), "single_action_space": actions, "action_space": actions}
    made = getattr(importlib.import_module(f"cleanrl.{script}"), name)(SimpleNamespace(**spaces))
    for tensor in made.parameters():
        values = torch.randn(97).repeat(tensor.numel() // 97 + 1)[: tensor.numel()].view(tensor.shape)
        tensor.data = values * (tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.2)
    return made


def cases(x):
    """Each file's name, what its script saves, and what the script's networks give."""
    ppo = network("ppo_continuous_action", "Agent", BOUNDS)
    yield "ppo", ppo.state_dict(), {"output": ppo.actor_mean(x), "std": ppo.actor_logstd.exp()}
    ppo = network("ppo", "Agent", Discrete(4))
    yield "discrete-ppo", ppo.state_dict(), {"output": ppo.actor(x)}
    sac = network("sac_continuous_action", "Actor", BOUNDS)
    yield "sac", sac.state_dict(), {"output": sac.get_action(x)[2], "std": sac(x)[1].exp()}
    actor, *critics = (network("td3_continuous_action", name, BOUNDS) for name in ("Actor", "QNetwork", "QNetwork"))
    values = torch.cat([critic(x, actor(x)) for critic in critics], 1)
    yield "td3", tuple(each.state_dict() for each in (actor, *critics)), {"output": actor(x), "values": values}
    dqn = network("dqn", "QNetwork", Discrete(4))
    yield "dqn", dqn.state_dict(), {"output": dqn(x), "values": dqn(x).amax(1, keepdim=True)}
    c51 = network("c51", "QNetwork", Discrete(4))
    actions, chances = c51.get_action(x)
    yield (
        "c51",
        {"model_weights": c51.state_dict(), "args": {"n_atoms": 101}},
        {"actions": actions, "values": chances @ c51.atoms[:, None]},
    )
    screens = (torch.arange(3 * 4 * 84 * 84) ** 2 % 251).view(3, 4, 84, 84)
    dqn = network("dqn_atari", "QNetwork", Discrete(4))
    yield "dqn-atari", dqn.state_dict(), {"output": dqn(screens)}
    ppo = network("ppo_atari", "Agent", Discrete(4))
    yield "ppo-atari", ppo.state_dict(), {"output": ppo.actor(ppo.network(screens / 255))}


def main():
    torch.manual_seed(0)
    x = 2 * torch.randn(24, 3)
    expected = {"observations": x.tolist()}
    with zipfile.ZipFile(Path(__file__).with_name("cleanrl.zip"), "w", zipfile.ZIP_BZIP2) as out:
        for name, saved, answers in cases(x):
            torch.save(saved, content := io.BytesIO())
            out.writestr(f"{name}.cleanrl_model", content.getvalue())
            expected[name] = {key: value.tolist() for key, value in answers.items()}
        out.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    main()
