"""Gymnasium's v5 locomotion environments, and datasets that follow D4RL's recipes (Fu et al. 2020).

The datasets are rolled out from this project's own SAC snapshots. They are not D4RL's data.
"""

from functools import partial
from math import inf
from typing import Any

from robustbench_rl.plugin import Config, Envs, Recipe, References, Rollouts, Task, TaskPlugin, hookimpl
from robustbench_rl_plugins.tasks import quiet_mujoco
from robustbench_rl_plugins.tasks.sensors import sensors_of

# By family: the environment, and D4RL's random and expert returns, from the older mujoco-py environments.
FAMILIES = {
    "hopper": ("Hopper-v5", -20.272305, 3234.3),
    "walker2d": ("Walker2d-v5", 1.629008, 4592.3),
    "halfcheetah": ("HalfCheetah-v5", -280.178953, 12135.0),
}

# The heights, and the torso's angles, between which a robot has not fallen.
UPRIGHT = {
    "Hopper-v5": ((0.7, inf), (-0.2, 0.2)),
    "Walker2d-v5": ((0.8, 2.0), (-1.0, 1.0)),
    "HalfCheetah-v5": ((-inf, inf), (-inf, inf)),
    "Ant-v5": ((0.2, 1.0), (-inf, inf)),
}

STEPS = 200_000
# The validation returns that mark a family's medium policy, and the end of its medium replay.
MEDIUM = {"hopper": (1_500, 2_000), "walker2d": (3_200, 3_200), "halfcheetah": (5_000, 5_000)}


def grades(family: str) -> dict[str, tuple[Rollouts, ...]]:
    medium, replay = MEDIUM[family]
    return {
        "medium": (Rollouts(steps=STEPS, until_return=medium),),
        "medium-replay": (Rollouts(steps=STEPS, until_return=replay, ladder=True),),
        "medium-expert": (Rollouts(steps=STEPS, until_return=medium), Rollouts(steps=STEPS)),
        "expert": (Rollouts(steps=STEPS),),
        "full-replay": (Rollouts(steps=STEPS, ladder=True),),
    }


def fallen(env_id: str, frames: Any) -> Any:
    (lowest, highest), (back, forward) = UPRIGHT[env_id]
    height, angle = frames[..., 0], frames[..., 1]
    return (height <= lowest) | (height >= highest) | (angle <= back) | (angle >= forward)


def practice_fields(env_id: str) -> dict[str, Any]:
    """A task's environments to train in. The compilers are imported only once one is made, so scoring never waits."""

    def on_cpu(count: int) -> Envs:
        from robustbench_rl_plugins.tasks.locomotion.lanes import practice_walkers

        return practice_walkers(env_id, count)

    def on_device(count: int, device: Any) -> Any:
        from robustbench_rl_plugins.tasks.locomotion.device import device_walkers

        return device_walkers(env_id, count, device)

    return {"make_practice_envs": on_cpu, "make_device_practice_envs": on_device, "practice_width": 1024}


def build(family: str, grade: str | None, config: Config) -> Task:
    from robustbench_rl_plugins.tasks.locomotion.envs import Walkers

    quiet_mujoco()
    env_id, low, high = FAMILIES[family]
    recipe = None
    if grade:
        recipe = Recipe(
            id=f"robustbench-rl/{family}/{grade}-v0",
            agent="sac",
            parts=grades(family)[grade],
            description=f"D4RL's {grade} recipe on {env_id}, from robustbench-rl's SAC. This is not D4RL's data.",
        )
    source = "D4RL's references" + (", though the dataset is not D4RL's" if grade else "")
    return Task.from_gymnasium(
        env_id,
        make_envs=partial(Walkers, env_id),
        clips_actions=False,  # as in Gymnasium, control is paid for as it is asked
        copyable=True,
        adjustable=True,
        sensors=sensors_of(env_id),
        terminates=partial(fallen, env_id),
        joined_shards=3,
        dataset=recipe,
        references=References(low=low, high=high, source=source),
        family=family,
        defaults={"grade": grade} if grade else {},
        libraries=("mujoco",),
        **practice_fields(env_id),
    )


def build_ant(config: Config) -> Task:
    """It moves in three dimensions, so it lacks the batched environments and compiled physics of the others."""
    quiet_mujoco()
    references = References(low=-325.6, high=3879.7, source="D4RL's references")
    return Task.from_gymnasium(
        "Ant-v5",
        sensors=sensors_of("Ant-v5"),
        terminates=partial(fallen, "Ant-v5"),
        references=references,
        clips_actions=False,
        joined_shards=3,
        family="ant",
        libraries=("mujoco",),
    )


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    online = [
        TaskPlugin(
            name=family, summary=f"{env_id}, with no dataset", factory=partial(build, family, None), usual_agent="sac"
        )
        for family, (env_id, *_) in FAMILIES.items()
    ]
    online.append(TaskPlugin(name="ant", summary="Ant-v5, with no dataset", factory=build_ant, usual_agent="ppo"))
    return online + [
        TaskPlugin(
            name=f"{family}-{grade}",
            summary=f"{FAMILIES[family][0]}, with the {grade} dataset from our SAC (not D4RL's data)",
            factory=partial(build, family, grade),
            usual_agent="cql",
        )
        for family in FAMILIES
        for grade in grades(family)
    ]
