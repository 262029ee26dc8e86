"""highway-env's highway-fast-v0 (Leurent 2018), flattened, as the CAMP paper uses it."""

from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from robustbench_rl.plugin import TEST_TIME, Config, GymEnvs, Task, TaskPlugin, hookimpl

ENV_ID = "highway-fast-v0"
HORIZON = 30
STANDARD_ATTACKS = ("none", "pgd:eps=0.4", "pgd:eps=1.2", "apgd:eps=0.4", "apgd:eps=1.2")
LADDER = (0.0001, 0.025, 0.05, 0.1, 0.4)  # the first is for undefended agents, whose Q values all but tie
UNITS = {"presence": "", "x": "200 m", "y": "12 m", "vx": "80 m/s", "vy": "80 m/s"}
SENSORS = {f"{car}.{name}": unit for car in ("own", "car1", "car2", "car3", "car4") for name, unit in UNITS.items()}


class HighwayConfig(Config):
    engine: Annotated[Literal["batched", "highway-env"], TEST_TIME] = Field(
        default="batched", description="batched has highway-env's starts and trajectories, and is far quicker"
    )


def original(**options: Any) -> Any:
    import gymnasium

    return gymnasium.wrappers.FlattenObservation(gymnasium.make(f"highway_env:{ENV_ID}", **options))


def build(config: HighwayConfig) -> Task:
    from gymnasium.spaces import Box, Discrete

    from robustbench_rl_plugins.tasks.highway.envs import ACTIONS, OBSERVED, Highways

    return Task(
        env_id=ENV_ID,
        make_envs=Highways if config.engine == "batched" else partial(GymEnvs, original),
        copyable=config.engine == "batched",
        make_rendering_env=partial(original, render_mode="rgb_array"),
        observation_space=Box(-float("inf"), float("inf"), (OBSERVED,)),
        sensors=SENSORS,
        action_space=Discrete(ACTIONS),
        horizon=HORIZON,
        min_return=0,
        max_return=HORIZON,
        standard_attacks=STANDARD_ATTACKS,
        ladder=LADDER,
        radii=(0.025, 0.05, 0.1, 0.2, 0.4),
        defaults={"norm": "l2", "per": "episode", "sigma": 0.05},  # under more noise, agents learn only to brake
        episodes=500,
        certificate_episodes=10_000,
        shard_size=250,
        family="highway",
        libraries=("highway-env",),
    )


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    summary = f"{ENV_ID}: three lanes, for {HORIZON} steps"
    return [TaskPlugin(name="highway", summary=summary, config=HighwayConfig, factory=build, usual_agent="dqn")]
