"""Adroit (Rajeswaran et al. 2018) and Franka Kitchen (Gupta et al. 2019), with Minari's copies of D4RL's datasets."""

from functools import partial

from pydantic import Field

from robustbench_rl.plugin import Config, Task, TaskPlugin, hookimpl

# D4RL's horizon, and its random and expert returns.
ADROIT = {
    "pen": (100, 96.262799, 3076.833102),
    "hammer": (200, -274.856578, 12794.134825),
    "door": (200, -56.512833, 2880.569309),
    "relocate": (200, -6.425911, 4233.877798),
}
# The horizon, and the goal that follows the microwave, the kettle and the light switch.
KITCHEN = {"complete": (280, "slide cabinet"), "partial": (450, "slide cabinet"), "mixed": (450, "bottom burner")}


class RoboticsConfig(Config):
    dataset: str | None = Field(default=None, description="the Minari id of a dataset to use in place of D4RL's")

    def names_code(self) -> bool:
        return False


def _build(maker: str, name: str, config: RoboticsConfig) -> Task:
    from robustbench_rl_plugins.tasks.robotics import tasks

    return getattr(tasks, maker)(name, config)


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    adroit = [(f"{name}-expert", "adroit", name, "Adroit's hand, with [robotics]") for name in ADROIT]
    kitchen = [(f"kitchen-{name}", "kitchen", name, "Franka Kitchen, with [kitchen]") for name in KITCHEN]
    return [
        TaskPlugin(
            name=task,
            summary=f"{what}; D4RL's dataset is downloaded when something trains",
            config=RoboticsConfig,
            factory=partial(_build, maker, name),
            usual_agent="bc",
        )
        for task, maker, name, what in adroit + kitchen
    ]
