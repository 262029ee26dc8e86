"""Which seeds belong to whom. Nothing that trains or selects ever sees an evaluation start."""

import hashlib

MAX_EPISODES = 1_000_000
SEED_LIMIT = 1_000

# Offsets added to a seed below SEED_LIMIT. Evaluation has none, so the others reset from 10⁹ and up.
VALIDATION = 1_000
COLLECTION = 2_000
TRAINING = 3_000


def reset_seed(seed: int, episode: int) -> int:
    """The argument of Gymnasium's `reset(seed=...)` for one episode."""
    return MAX_EPISODES * seed + episode


def stream_seed(*key: int | str) -> int:
    """A 63-bit generator seed for a named random stream."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1
