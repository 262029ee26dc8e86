"""DQN, unchanged but for the noise on what it sees."""

from robustbench_rl.kit import TrainContext
from robustbench_rl_plugins.agents.dqn.method import Dqn
from robustbench_rl_plugins.agents.dqn.network import QNetwork
from robustbench_rl_plugins.defenses.smoothing import NoisyTrainingConfig


def learner(context: TrainContext[NoisyTrainingConfig]) -> Dqn:
    return Dqn(context, context.agent_config, QNetwork(context.task, context.agent_config), context.config.sigma)
