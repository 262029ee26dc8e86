"""Pong, Freeway and Bank Heist on the Arcade Learning Environment (Bellemare et al. 2013), as CAMP sets them up."""

from dataclasses import dataclass
from functools import partial

from pydantic import Field

from robustbench_rl.plugin import Config, Task, TaskPlugin, hookimpl

SIDE = 84
STANDARD_ATTACKS = ("none", "pgd:eps=0.05", "pgd:eps=0.15", "apgd:eps=0.05", "apgd:eps=0.15")


class AtariConfig(Config):
    sticky: float = Field(default=0.25, ge=0, lt=1, description="the chance that a frame repeats the last action")
    frame_skip: int = Field(default=4, ge=2, le=16, description="emulator frames in one step")
    noops: int = Field(default=30, ge=1, le=1_000, description="an episode starts with 1 to this many idle frames")
    difficulty: int = Field(default=1, ge=0, le=1, description="the console's difficulty switch")


class PongConfig(AtariConfig):
    difficulty: int = Field(default=0, ge=0, le=3, description="the console's difficulty switches")


class BankHeistConfig(AtariConfig):
    sticky: float = Field(default=0.0, ge=0, lt=1, description="the chance that a frame repeats the last action")


class WrappedAtariConfig(Config):
    id: str = Field(description="an Atari id, such as BreakoutNoFrameskip-v4")
    frame_skip: int = Field(default=4, ge=1, le=16, description="steps of the environment in one of the policy's")
    noops: int = Field(default=30, ge=0, le=1_000, description="an episode starts with up to this many idle steps")
    horizon: int | None = Field(default=None, ge=1, le=10**7, description="steps; default: the whole game")

    def names_code(self) -> bool:
        """Only an id that is already registered is accepted."""
        return False


@dataclass(frozen=True)
class Game:
    env_id: str
    rom: str
    actions: int
    config: type[AtariConfig]
    summary: str
    horizon: int = 250
    rally: bool = False
    """Whether an episode ends at the first point, and returns 1 for a win and 0 for a loss."""
    threshold: float = 0.0
    """The gradient attacks' default, chosen on validation seeds."""


GAMES = {
    "pong": Game(
        "ALE/Pong-v5", "pong", 6, PongConfig, "one rally: 1 for a win, and otherwise 0", 1_000, rally=True, threshold=2
    ),
    "freeway": Game("ALE/Freeway-v5", "freeway", 3, AtariConfig, "difficulty 1, cut at 250 steps"),
    "bankheist": Game("ALE/BankHeist-v5", "bank_heist", 18, BankHeistConfig, "difficulty 1, cut at 250 steps"),
}


def build(game: Game, config: AtariConfig) -> Task:
    from gymnasium.spaces import Box, Discrete

    from robustbench_rl_plugins.tasks.atari.envs import Consoles, WatchedConsole

    return Task(
        env_id=game.env_id,
        make_envs=partial(Consoles, game, config),
        copyable=True,
        make_rendering_env=partial(WatchedConsole, game, config),
        observation_space=Box(0, 1, (1, SIDE, SIDE)),
        action_space=Discrete(game.actions),
        horizon=game.horizon,
        frames=4,
        observation_range=(0, 1),
        min_return=0,
        max_return=1 if game.rally else None,
        standard_attacks=STANDARD_ATTACKS,
        ladder=(0.25 / 255, 1 / 255, 4 / 255),
        adversary="auto:norm=linf",
        radii=(0.05, 0.15, 0.25, 0.35),
        defaults={"norm": "l2", "per": "episode", "sigma": 0.05, "threshold": game.threshold, "prune": 3.0},
        episodes=100,
        certificate_episodes=1_000 if game.rally else 500,
        shard_size=25,
        libraries=("ale-py",),
    )


@hookimpl
def register_tasks() -> list[TaskPlugin]:
    any_game = TaskPlugin(
        name="atari",
        summary="Any Atari game, behind the wrappers that Stable-Baselines3 and CleanRL train with",
        config=WrappedAtariConfig,
        factory=f"{__name__}.wrapped:build",
        revision=2,
    )
    return [any_game] + [
        TaskPlugin(
            name=name,
            summary=f"{game.env_id}, {game.summary}",
            config=game.config,
            factory=partial(build, game),
            usual_agent="dqn",
        )
        for name, game in GAMES.items()
    ]
