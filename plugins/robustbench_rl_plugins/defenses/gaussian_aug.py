"""Gaussian augmentation: DQN, unchanged but for the noise on what it sees."""

from typing import Any

from robustbench_rl.plugin import BuildContext, DefensePlugin, Task, Trainer, hookimpl
from robustbench_rl_plugins.agents import dqn
from robustbench_rl_plugins.defenses.smoothing import CITATION, NoisyTrainingConfig

# Under noise, a fall begins long before it happens, and the agent must keep meeting states that it has to recover from.
ONE_FRAME_CARTPOLE = {"gamma": 0.985, "n_step": 20, "final_exploration": 0.15, "final_lr": 0.05}


def is_one_frame_cartpole(task: Task) -> bool:
    return (task.env_id, task.frames, task.horizon) == ("CartPole-v1", 1, 200)


class GaussianAugConfig(NoisyTrainingConfig):
    @classmethod
    def prefers_full(cls, task: Task) -> bool:
        return task.family == "highway" or is_one_frame_cartpole(task)


def agent_defaults(context: BuildContext[GaussianAugConfig]) -> dict[str, Any]:
    preset = context.config.preset
    if "paper" in (preset, getattr(context.agent_config, "preset", None)):
        return {}
    return {"preset": preset, **(ONE_FRAME_CARTPOLE if is_one_frame_cartpole(context.task) else {})}


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="gaussian-aug",
            title="Gaussian augmentation",
            citation=CITATION,
            summary="DQN trained and tested on noisy frames (Kumar et al. 2022)",
            config=GaussianAugConfig,
            needs=["discrete-actions", dqn.TRAINS_AS_DQN],
            agent_trainer=Trainer(learner=f"{dqn.__name__}.method:Dqn", seconds=dqn.seconds),
            agent_defaults=agent_defaults,
            smoothing=GaussianAugConfig.test_sigma,
            usual_agent="dqn",
        )
    ]
