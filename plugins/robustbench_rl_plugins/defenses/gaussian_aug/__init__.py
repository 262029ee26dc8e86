"""Gaussian augmentation."""

from robustbench_rl.plugin import DefensePlugin, Trainer, hookimpl
from robustbench_rl_plugins.agents import dqn
from robustbench_rl_plugins.defenses.smoothing import CITATION, NoisyTrainingConfig


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="gaussian-aug",
            citation=CITATION,
            summary="DQN trained and tested on noisy frames (Kumar et al. 2022)",
            config=NoisyTrainingConfig,
            needs=["discrete-actions", dqn.TRAINS_AS_DQN],
            agent_trainer=Trainer(learner=f"{__name__}.method:learner", seconds=dqn.seconds),
            smoothing=NoisyTrainingConfig.test_sigma,
            usual_agent="dqn",
        )
    ]
