"""Code that a user writes, installs and edits while the tests run."""

import sys
from pathlib import Path

import gymnasium
import pytest

from robustbench_rl.registry.discovery import installed

ENV = """
import gymnasium, numpy as np
from wage import WAGE

class Paid(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(-9, 9, (2,))

    def reset(self, seed=None, options=None):
        return np.ones(2, np.float32), {}

    def step(self, action):
        return np.ones(2, np.float32), float(WAGE * action[0] + 0), True, False, {}
"""
REGISTER = """
import gymnasium
gymnasium.registry.pop("Paid-v0", None)
gymnasium.register("Paid-v0", "envs.paid:Paid", max_episode_steps=1)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def edit(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def install(module):
    """As `pip install -e` leaves a plugin that lies in the working folder."""
    write(
        {
            f"{module}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n",
            f"{module}-1.dist-info/entry_points.txt": f"[robustbench_rl]\n{module} = {module}\n",
        }
    )
    restart()


def restart():
    """Forget the working folder's modules, as a new process would."""
    for name, module in [*sys.modules.items()]:
        spec = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
        places = [spec.origin or "", *vars(module).get("__path__", ())] if spec and "." not in name else []
        if any(str(place).startswith(str(Path.cwd())) for place in places):
            for each in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[each]
    gymnasium.registry.pop("Paid-v0", None)
    installed.cache_clear()


@pytest.fixture
def project(sandbox, monkeypatch):
    """The working folder is on the path, and Python caches bytecode as it does for users."""
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield
    restart()
