"""Deep Q-learning."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from robustbench_rl.plugin import AgentPlugin, BuildContext, InputError, Task, TrainConfig, Trainer, hookimpl

TRAINS_AS_DQN = "dqn-training"
"""What a defense needs if it extends this agent's learner and reads its config."""


MIN_SIDE = 36  # the smallest image that the convolutions fit

# What differs from CartPole's settings, by preset.
HIGHWAY: dict[str, dict[str, Any]] = {
    "compact": {
        "steps": 48_000,
        "validations": 8,
        "validation_episodes": 250,
        "hidden": 128,
        "gamma": 0.95,
        "n_step": 1,
        "target_every": 200,
        "final_exploration": 0.02,
        "final_lr": 0.1,
        "dueling": True,
        "standardize": True,
    },
    "paper": {"steps": 500_000, "buffer": 15_000, "gamma": 0.8, "exploration": 0.1, "final_exploration": 0.05},
}
HIGHWAY["full"] = HIGHWAY["compact"] | {"steps": 150_000, "validations": 15, "buffer": 200_000}
PIXELS: dict[str, dict[str, Any]] = {
    "compact": {
        "steps": 60_000,
        "validations": 12,
        "validation_episodes": 25,
        "hidden": 128,
        "layers": 1,
        "batch": 32,
        "lr": 4e-4,
        "final_lr": 0.2,
        "gamma": 0.98,
        "target_every": 250,
        "buffer": 100_000,
        "envs": 32,
        "warmup": 4_000,
        "exploration": 0.1,
        "final_exploration": 0.01,
        "persistence": 100,
        "dueling": True,
        "standardize": True,
        "clip_rewards": True,
    },
    "paper": {
        "steps": 2_500_000,
        "validations": 100,
        "validation_episodes": 100,
        "cnn": "nature",
        "hidden": 512,
        "layers": 1,
        "batch": 32,
        "lr": 1e-4,
        "buffer": 10_000,
        "gather": 4,
        "burst": 1,
        "target_every": 250,
        "exploration": 0.1,
        "final_exploration": 0.01,
        "clip_rewards": True,
    },
}
GAMES: dict[str, dict[str, dict[str, Any]]] = {  # what differs again, by game
    "ALE/Pong-v5": {
        "compact": {
            "end_penalty": 1.0,
            "persistence": 1,
            "steps": 100_000,
            "validations": 8,
            "validation_episodes": 75,
        },
        "paper": {"end_penalty": 1.0},
    },
    "ALE/Freeway-v5": {"compact": {"steps": 30_000, "validations": 6}},
}


def sees_pixels(task: Task) -> bool:
    return len(task.input_shape) == 3 and sorted(task.input_shape)[1] >= MIN_SIDE


class DqnConfig(TrainConfig):
    paper: ClassVar[Mapping[str, Any]] = {
        "steps": 250_000,
        "hidden": 256,
        "batch": 1024,
        "lr": 5e-5,
        "buffer": 100_000,
        "envs": 1,
        "gather": 256,
        "burst": 128,
        "target_every": 128,
        "gamma": 0.99,
        "n_step": 1,
        "huber": 1.0,
        "double": False,
        "final_exploration": 0.0,
    }
    # A certificate turns on a few failures in thousands of episodes, so choosing its checkpoint takes as many.
    full: ClassVar[Mapping[str, Any]] = {
        "steps": 30_000,
        "validations": 60,
        "validation_episodes": 5_000,
        "buffer": 1_000_000,  # it keeps the early failures, without which the agent forgets how to recover
    }

    steps: int = Field(default=6_000, ge=1, le=10**9, description="gradient updates")
    validations: int = Field(default=20, ge=1, le=1_000, description="checkpoints compared, evenly spaced")
    validation_episodes: int = Field(default=500, ge=1, le=10_000, description="episodes per validation")
    hidden: int = Field(default=64, ge=1, le=4096, description="units in each hidden layer")
    layers: int = Field(default=2, ge=1, le=8, description="hidden layers")
    batch: int = Field(default=256, ge=1, le=65_536, description="transitions per update")
    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate")
    gamma: float = Field(default=0.97, ge=0, le=1, description="discount")
    n_step: int = Field(default=10, ge=1, le=100, description="rewards summed before bootstrapping")
    double: bool = Field(default=True, description="the online network picks the target's action")
    huber: float = Field(default=100.0, gt=0, description="the error at which the loss turns from square to linear")
    target_every: int = Field(default=100, ge=1, description="updates between copies to the target network")
    buffer: int = Field(default=200_000, ge=1_000, le=10**8, description="replay capacity, in steps")
    envs: int = Field(default=128, ge=1, le=4096, description="environments stepped together")
    gather: int = Field(default=1, ge=1, le=10**6, description="steps of each environment before a burst")
    burst: int = Field(default=4, ge=1, description="updates in a burst")
    warmup: int = Field(default=1_000, ge=0, le=10**6, description="steps before the first update")
    exploration: float = Field(default=0.16, gt=0, le=1, description="share of training over which ε falls from 1")
    final_exploration: float = Field(default=0.05, ge=0, le=1, description="ε after that")
    persistence: int = Field(default=1, ge=1, le=10_000, description="the most steps that a random action is held")
    final_lr: float = Field(default=1.0, ge=0, le=1, description="the share of lr that is left, falling linearly")
    cnn: Literal["small", "nature"] = Field(default="small", description="the convolutions, for images")
    dueling: bool = Field(default=False, description="Q is a value plus centred advantages")
    standardize: bool = Field(default=False, description="standardise inputs by the warm-up's statistics")
    clip_rewards: bool = Field(default=False, description="train on the rewards' signs; scores are never clipped")
    end_penalty: float = Field(default=0.0, ge=0, description="the cost, in training, of ending with no reward")

    @classmethod
    def defaults(cls, task: Task, given: Mapping[str, Any]) -> dict[str, Any]:
        own = PIXELS if sees_pixels(task) else HIGHWAY if task.family == "highway" else {}
        game, preset = GAMES.get(task.env_id, {}), given.get("preset", "compact")
        if own is PIXELS and preset == "full":
            raise InputError("agent 'dqn' has no full preset for images. Use compact or paper")
        return super().defaults(task, given) | own.get(preset, {}) | game.get(preset, {})


def seconds(context: BuildContext[Any]) -> float:
    """For DQN itself, or for a defense that trains it."""
    config = context.agent_config or context.config
    if sees_pixels(context.task):
        network = config.batch / 32 * (0.1 if config.cnn == "nature" else 0.012)
        return config.steps * (network + 0.001 * config.envs * config.gather / config.burst)
    network = 0.001 * (config.hidden / 128) ** 2 * config.batch / 256
    return config.steps * (0.003 + network + 0.001 * config.gather / config.burst)


@hookimpl
def register_agents() -> list[AgentPlugin]:
    return [
        AgentPlugin(
            name="dqn",
            title="DQN",
            citation="Mnih et al. Human-level control through deep reinforcement learning. Nature, 2015.",
            summary="Deep Q-learning, trained online (Mnih et al. 2015)",
            config=DqnConfig,
            needs=["discrete-actions"],
            offers=["critic", TRAINS_AS_DQN, "coaching", "interval-bounds"],
            factory=f"{__name__}.method:build",
            trainer=Trainer(learner=f"{__name__}.method:Dqn", seconds=seconds),
            usual_task="cartpole-1",
        )
    ]
