"""d3rlpy's side of speed.py. It reads an agent's config from each line of stdin, and prints its updates a second."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

torch.set_num_threads(1)
rng, size = np.random.default_rng(0), 200_000  # Hopper's shapes; the values do not affect the time
observations, actions = rng.normal(size=(size, 11)).astype("f"), rng.uniform(-1, 1, (size, 3)).astype("f")
dataset = d3rlpy.dataset.MDPDataset(observations, actions, np.ones(size, "f"), np.arange(size) % 200 == 199)

for line in sys.stdin:
    name, config, repeats = json.loads(line)
    network = d3rlpy.models.VectorEncoderFactory([config["hidden"]] * config["layers"])
    shared = {"actor_encoder_factory": network, "critic_encoder_factory": network, "batch_size": config["batch"]}
    if name == "cql":  # like ours, with a fixed temperature and no Lagrange multiplier
        fixed = {"temp_learning_rate": 0.0, "alpha_learning_rate": 0.0, "n_action_samples": config["samples"]}
        algorithm = d3rlpy.algos.CQLConfig(**shared, **fixed).create("cpu")
    else:
        algorithm = d3rlpy.algos.TD3PlusBCConfig(**shared).create("cpu")
    algorithm.build_with_dataset(dataset)
    for count in (4, repeats):
        start = time.perf_counter()
        for _ in range(count):
            algorithm.update(dataset.sample_transition_batch(config["batch"]))
    print("rate", repeats / (time.perf_counter() - start), flush=True)
