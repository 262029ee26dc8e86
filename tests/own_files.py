"""Files that a user might bring."""

import h5py
import numpy as np

LOPSIDED = "toy_plugins:Lopsided-v0"

POLICY = """
import torch

def make(observation_space, action_space):
    layer = torch.nn.Linear(observation_space.shape[0], action_space.shape[0])
    torch.nn.init.constant_(layer.weight, float(open("gain.txt").read()))
    return layer

def wrong(observation_space, action_space):
    return torch.nn.Linear(11, 3)

def indices(observation_space, action_space):
    return lambda x: x.argmax(1)
"""


def write_hdf5(**changes):
    """Three episodes of 4, 3 and 3 rows: one terminates, one times out, and the file ends within the last."""
    rows = np.arange(10)
    columns = {
        "observations": np.tile(rows[:, None], 3).astype(float),
        "actions": np.zeros((10, 2)),
        "rewards": rows.astype(float),
        "terminals": rows == 3,
        "timeouts": rows == 6,
    }
    with h5py.File("data.hdf5", "w") as file:
        for name, column in (columns | changes).items():
            if column is not None:
                file[name] = column
    return f"d4rl:path=data.hdf5,env={LOPSIDED}"
