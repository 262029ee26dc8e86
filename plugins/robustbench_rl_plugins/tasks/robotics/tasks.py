"""Building the robotics tasks. Their datasets are not touched until something trains."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from importlib import import_module
from io import StringIO
from typing import Any

import gymnasium

from robustbench_rl.plugin import GymEnvs, InputError, References, Task, runs_on_mujoco
from robustbench_rl_plugins.tasks import ROBOTICS_BREAKS_AT, minari_data, quiet_mujoco, too_new_mujoco
from robustbench_rl_plugins.tasks.robotics import ADROIT, KITCHEN, RoboticsConfig
from robustbench_rl_plugins.tasks.sensors import sensors_of

Env = gymnasium.Env[Any, Any]
KITCHEN_GOALS = ["microwave", "kettle", "light switch"]

_idle: defaultdict[str, list[Env]] = defaultdict(list)


class Reused(GymEnvs):
    """These environments are slow to build, so closing them keeps them for the next batch."""

    def __init__(self, name: str, make: Callable[[], Env], count: int) -> None:
        self._spare = _idle[name]
        super().__init__(lambda: self._spare.pop() if self._spare else make(), count)

    def close(self) -> None:
        self._spare += self.release()


def adroit(name: str, config: RoboticsConfig) -> Task:
    _register()
    env_id, (horizon, low, high) = f"AdroitHand{name.title()}-v1", ADROIT[name]
    return _task(
        name,
        env_id,
        partial(gymnasium.make, env_id),
        horizon=horizon,
        dataset=minari_data.stored(config.dataset or f"D4RL/{name}/expert-v2"),
        references=References(low=low, high=high, source="D4RL's references, from the older Adroit"),
        family=name,
    )


def kitchen(name: str, config: RoboticsConfig) -> Task:
    """Each goal pays 1 when it is first reached. The datasets pay for it at every step, as D4RL's do."""
    _register(" 'mujoco<{}.{}'".format(*ROBOTICS_BREAKS_AT))
    if refusal := too_new_mujoco("Franka Kitchen"):
        raise refusal
    env_id, (horizon, last) = "FrankaKitchen-v1", KITCHEN[name]

    def make(**more: Any) -> Env:
        more["disable_env_checker"] = True  # it warns that the goals' arrays are shared, and those are dropped here
        env: Any = gymnasium.make(env_id, tasks_to_complete=[*KITCHEN_GOALS, last], max_episode_steps=horizon, **more)
        space = env.observation_space["observation"]
        return gymnasium.wrappers.TransformObservation(env, lambda seen: seen["observation"], space)

    return _task(
        name,
        env_id,
        make,
        horizon=horizon,
        dataset=minari_data.stored(config.dataset or f"D4RL/kitchen/{name}-v2", part="observation"),
        references=References(low=0, high=4, source="D4RL's references: goals reached, of four"),
        min_return=0,
        max_return=4,
        episodes=20,  # its steps cost several times Adroit's
        family="kitchen",
    )


def _register(also: str = "") -> None:
    quiet_mujoco()
    try:
        with redirect_stderr(StringIO()):  # it prints a notice about Adroit's rewards; results record its version
            import_module("gymnasium_robotics")
    except ModuleNotFoundError:
        raise InputError(f"this task needs gymnasium-robotics: pip install gymnasium-robotics{also}") from None


def _task(name: str, env_id: str, make: Callable[..., Env], **fields: Any) -> Task:
    if not _idle[name]:
        _idle[name].append(make())
    env: Any = _idle[name][0]
    return Task(
        env_id=env_id,
        make_envs=partial(Reused, name, make),
        make_rendering_env=partial(make, render_mode="rgb_array"),
        observation_space=env.observation_space,
        action_space=env.action_space,
        sensors=sensors_of(env_id),
        adjustable=runs_on_mujoco(env),
        libraries=("mujoco", "gymnasium-robotics"),
        **fields,
    )
