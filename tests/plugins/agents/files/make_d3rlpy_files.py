"""Writes d3rlpy.zip: tiny agents that d3rlpy saved, each with its own answers on fixed observations.

Run it in a virtual environment that has d3rlpy (2.8.1 wrote the present file), which pins an older Gymnasium.
"""

import json
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, preprocessing
from d3rlpy.models import IQNQFunctionFactory, PixelEncoderFactory, QRQFunctionFactory, VectorEncoderFactory

SMALL = VectorEncoderFactory(hidden_units=[6], activation="tanh")
NORMED = VectorEncoderFactory([6, 5], "gelu", use_batch_norm=True, use_layer_norm=True, dropout_rate=0.2)
ENDING = VectorEncoderFactory([6, 5], "swish", last_activation="tanh")
BARE = VectorEncoderFactory([6, 5], exclude_last_activation=True)
PIXELS = PixelEncoderFactory([[3, 4, 2], [2, 3, 1]], feature_size=6, activation="tanh", use_batch_norm=True)
VECTOR, IMAGE = (3,), (2, 12, 12)

STANDARD = preprocessing.StandardObservationScaler(mean=np.array([0.3, -1, 0]), std=np.array([0.5, 2, 1]))
MIN_MAX = preprocessing.MinMaxObservationScaler(minimum=np.array([-1.0, -2, 0]), maximum=np.array([2.0, 1, 3]))
ACTIONS = preprocessing.MinMaxActionScaler(minimum=np.array([-1.0, 0]), maximum=np.array([3.0, 0.5]))
GREY = preprocessing.PixelObservationScaler()


def config(kind, encoder=SMALL, **settings):
    factories = {name: encoder for name in kind.__dataclass_fields__ if name.endswith("encoder_factory") and encoder}
    continuous = kind(**factories).create().get_action_type() == d3rlpy.ActionSpace.CONTINUOUS
    return kind(
        **{"observation_scaler": STANDARD, "action_scaler": ACTIONS if continuous else None} | factories | settings
    )


SAMPLES = {"n_action_samples": 5}
AGENTS = {
    "awac": config(algos.AWACConfig),
    "bc": config(algos.BCConfig, None, observation_scaler=None, action_scaler=None),
    "bc-stochastic": config(algos.BCConfig, BARE, policy_type="stochastic"),
    "bcq": config(algos.BCQConfig, **SAMPLES),
    "bear": config(algos.BEARConfig, **SAMPLES),
    "cal_ql": config(algos.CalQLConfig, q_func_factory=IQNQFunctionFactory(n_greedy_quantiles=5, embed_size=4)),
    "cql": config(algos.CQLConfig),
    "crr": config(algos.CRRConfig, **SAMPLES),
    "ddpg": config(algos.DDPGConfig, NORMED),
    "iql": config(algos.IQLConfig, ENDING, observation_scaler=MIN_MAX),
    "plas": config(algos.PLASConfig),
    "plas_with_perturbation": config(algos.PLASWithPerturbationConfig),
    "prdc": config(algos.PRDCConfig),
    "rebrac": config(algos.ReBRACConfig),
    "sac": config(algos.SACConfig, q_func_factory=QRQFunctionFactory(n_quantiles=3)),
    "td3-pixels": config(algos.TD3Config, PIXELS, observation_scaler=GREY, n_critics=1),
    "td3_plus_bc": config(algos.TD3PlusBCConfig, n_critics=3),
    "discrete_bc": config(algos.DiscreteBCConfig),
    "discrete_bcq": config(algos.DiscreteBCQConfig),
    "discrete_cql": config(algos.DiscreteCQLConfig, q_func_factory=QRQFunctionFactory(n_quantiles=3), n_critics=2),
    "discrete_sac": config(algos.DiscreteSACConfig),
    "double_dqn": config(algos.DoubleDQNConfig, q_func_factory=IQNQFunctionFactory(n_greedy_quantiles=5, embed_size=4)),
    "dqn-pixels": config(algos.DQNConfig, PIXELS, observation_scaler=GREY),
    "nfq": config(algos.NFQConfig),
    "refused-geglu": config(algos.BCConfig, VectorEncoderFactory([6], "geglu")),
}


def scramble(algo):
    """Weights far from their start. Those of a large layer repeat, so that they compress."""
    for module in algo.impl.modules.get_torch_modules().values():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                values = torch.randn(97).repeat(tensor.numel() // 97 + 1)[: tensor.numel()].view(tensor.shape)
                values *= tensor[0].numel() ** -0.5 if tensor.ndim > 1 else 0.2
                tensor.copy_(values.abs() + 0.5 if "running_var" in name else values)


def answers(algo, observations):
    """Its actions and values, with the random numbers that it drew for them."""
    draws, randn = [], torch.randn

    def normal(*shape, device=None):
        draws.append(randn(*shape))
        return draws[-1]

    def choose(chances, *_, **__):
        draws.append(torch.rand(len(chances), 1))
        return torch.searchsorted(chances.cumsum(1), draws[-1])

    with mock.patch("torch.randn", normal), mock.patch("torch.multinomial", choose):
        actions = algo.predict(observations)
    values = algo.predict_value(observations, actions).tolist() if hasattr(algo.config, "n_critics") else None
    return {"actions": actions.tolist(), "values": values, "draws": [each.tolist() for each in draws]}


def main():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    seen = {
        VECTOR: rng.normal(0, 2, (24, *VECTOR)).astype(np.float32),
        IMAGE: rng.integers(0, 256, (8, *IMAGE), np.uint8),
    }
    expected = {"vectors": seen[VECTOR].tolist(), "images": seen[IMAGE].tolist()}
    with (
        zipfile.ZipFile(Path(__file__).with_name("d3rlpy.zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=9) as out,
        tempfile.TemporaryDirectory() as folder,
    ):
        for name, settings in AGENTS.items():
            algo, shape, path = settings.create(), IMAGE if "pixels" in name else VECTOR, f"{folder}/{name}.d3"
            algo.create_impl(shape, 2 if algo.get_action_type() == d3rlpy.ActionSpace.CONTINUOUS else 4)
            scramble(algo)
            algo.save(path)
            out.write(path, f"{name}.d3")
            expected[name] = answers(d3rlpy.load_learnable(path), seen[shape])
        out.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    main()
