"""A user's results of every kind, each kind on a task of its own."""

import numpy as np

from made_up import certificate, entry, result
from robustbench_rl import load_results
from robustbench_rl.board.sources import published

LADDER = {"auto:eps=0.1": 0.1, "auto:eps=0.2": 0.2, "auto:eps=0.4": 0.4}
LISTS = {"noise": ["gaussian:eps=0.1", "gaussian:eps=0.2"], "ladder": LADDER, "radii": [0.1, 0.4], "episodes": 20}
ABOUT = {"provenance": {"tracks": LISTS, "min_return": 0}}
HOPPER = "hopper-medium-replay"


def around(mean, count=20):
    return [*(mean + np.resize([-3.0, 3.0, -1.0, 1.0], count))]


def on_tracks(agent, defense, fall, task="tracks", rungs=3):
    """Its clean score is 100, and each step of a track costs `fall`."""
    names = {"none": 0, "pgd:eps=0.1": 1, "gaussian:eps=0.1": 1, "gaussian:eps=0.2": 2}
    names |= {name: i + 1 for i, name in enumerate([*LADDER][:rungs])}
    about = {"task": task, "defense": defense, **ABOUT}
    proved = [certificate(agent, around(100), **about)] * (defense != "none")
    return [*(result(agent, name, around(100 - fall * steps), **about) for name, steps in names.items()), *proved]


def copied(task, agent, **versions):
    runs = [r for r in load_results(published() / task) if (r.agent, r.protocol) == (agent, "strict")]
    runs = [r.noting(versions=r.provenance.versions | versions, created="2027-01-01") for r in runs]
    return runs if versions else [r.updated(agent="mine") for r in runs]


def every_kind():
    unbounded = {"task": "no-floor", "min_return": None, "band": "order"}
    failed = {"task": "failed", "status": "failed", "reason": "it broke"}
    blind = {"provenance": ABOUT["provenance"] | {"blind": True}}
    return [
        certificate("twelve", range(1, 13), **unbounded),
        certificate("five", range(1, 6), **unbounded),
        result("twelve", "pgd:eps=0.1", range(1, 13), task="no-floor"),
        certificate("five", range(1, 6), **unbounded | {"task": "nothing-certified"}),
        *entry("a", [3], [2], [1], task="one-episode"),
        *entry("b", [4], [4], [0], task="one-episode"),
        certificate("a", [3], task="one-episode"),
        *entry("a", around(9), around(8), task="failed"),
        result("a", "pgd:eps=0.1", **failed),
        result("b", "none", **failed),
        certificate("c", None, **failed),
        certificate("c", None, **failed | {"task": "only-failed"}),
        result("random", "none", around(5), task="only-blind", **blind),
        *on_tracks("a", "none", 25),
        *on_tracks("a", "shield", 10),
        *on_tracks("b", "shield", 15, rungs=1),
        result("random", "none", around(60), task="tracks", **blind),
        *copied("pong", "dqn"),
        *copied(HOPPER, "td3bc", mujoco="99.0"),
    ]
