"""CartPole as the CAMP and policy-smoothing papers use it: cut at 200 steps, with one frame or five."""

from functools import partial

from robustbench_rl.plugin import Config, Task, TaskPlugin, hookimpl
from robustbench_rl_plugins.tasks.sensors import SENSORS

HORIZON = 200
STANDARD_ATTACKS = ("none", "pgd:eps=0.2", "pgd:eps=0.6", "apgd:eps=0.2", "apgd:eps=0.6")


def build(frames: int, config: Config) -> Task:
    from robustbench_rl_plugins.tasks.cartpole.envs import CartPoles, fallen

    return Task.from_gymnasium(
        "CartPole-v1",
        make_envs=CartPoles,
        make_device_envs=CartPoles,
        copyable=True,
        sensors=SENSORS["CartPole"],
        horizon=HORIZON,
        terminates=fallen,
        frames=frames,
        min_return=0,
        max_return=HORIZON,
        standard_attacks=STANDARD_ATTACKS,
        ladder=(0.2, 0.4, 0.6, 0.8, 1.0),
        defaults={"norm": "l2", "per": "episode", "sigma": 0.2, "tracked_sigma": 0.4},
        episodes=1_000,
        certificate_episodes=10_000,
        shard_size=1_000,
    )


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    return [
        TaskPlugin(
            name=f"cartpole-{frames}",
            summary=f"CartPole-v1, cut at {HORIZON} steps, seen through {seen}",
            factory=partial(build, frames),
            usual_agent="dqn",
        )
        for frames, seen in ((1, "one frame"), (5, "five frames"))
    ]
