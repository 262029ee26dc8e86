"""Gymnasium's v5 locomotion environments, and datasets that follow D4RL's recipes (Fu et al. 2020).

The datasets are rolled out from this project's own SAC snapshots. They are not D4RL's data.
"""

import logging
from functools import partial

from robustbench_rl.plugin import Config, Recipe, References, Rollouts, Task, TaskPlugin, hookimpl

# By family: the environment, and D4RL's random and expert returns, from the older mujoco-py environments.
FAMILIES = {
    "hopper": ("Hopper-v5", -20.272305, 3234.3),
    "walker2d": ("Walker2d-v5", 1.629008, 4592.3),
    "halfcheetah": ("HalfCheetah-v5", -280.178953, 12135.0),
}

GRADES = {("hopper", "medium-replay"): (Rollouts(steps=400_000, until_return=2_000, ladder=True),)}

STANDARD_ATTACKS = (
    "none",
    "gaussian:eps=0.1",
    "uniform:eps=0.1",
    "mad:eps=0.1",
    "minq:eps=0.1",
    "pgd:eps=0.05",
    "pgd:eps=0.1",
)


def build(family: str, grade: str | None, config: Config) -> Task:
    import mujoco

    # MuJoCo would otherwise write its warnings to MUJOCO_LOG.TXT, in the user's working folder.
    mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)
    env_id, low, high = FAMILIES[family]
    recipe = None
    if grade:
        recipe = Recipe(
            id=f"robustbench-rl/{family}/{grade}-v0",
            agent="sac",
            parts=GRADES[family, grade],
            description=f"D4RL's {grade} recipe on {env_id}, from robustbench-rl's SAC. This is not D4RL's data.",
        )
    source = "D4RL's references" + (", though the dataset is not D4RL's" if grade else "")
    return Task.from_gymnasium(
        env_id,
        dataset=recipe,
        references=References(low=low, high=high, source=source),
        standard_attacks=STANDARD_ATTACKS,
        family=family,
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
    return online + [
        TaskPlugin(
            name=f"{family}-{grade}",
            summary=f"{FAMILIES[family][0]}, with a {grade} dataset from our SAC (not D4RL's data)",
            factory=partial(build, family, grade),
            usual_agent="cql",
        )
        for family, grade in GRADES
    ]
