"""NoisyNet."""

from pydantic import Field

from robustbench_rl.plugin import DefensePlugin, Trainer, hookimpl
from robustbench_rl_plugins.agents import dqn
from robustbench_rl_plugins.defenses.smoothing import NoisyTrainingConfig


class NoisyNetConfig(NoisyTrainingConfig):
    sigma0: float = Field(default=0.5, gt=0, le=100, description="the initial scale of the weights' noise")


@hookimpl
def register_defenses() -> list[DefensePlugin]:
    return [
        DefensePlugin(
            name="noisynet",
            title="NoisyNet",
            citation="Fortunato et al. Noisy Networks for Exploration. ICLR 2018.",
            summary="gaussian-aug with noisy linear layers (Fortunato et al. 2018)",
            config=NoisyNetConfig,
            needs=["discrete-actions", dqn.TRAINS_AS_DQN],
            agent_factory=f"{__name__}.method:build",
            agent_trainer=Trainer(learner=f"{__name__}.method:NoisyNet", seconds=lambda c: 1.6 * dqn.seconds(c)),
            smoothing=NoisyNetConfig.test_sigma,
            usual_agent="dqn",
        )
    ]
