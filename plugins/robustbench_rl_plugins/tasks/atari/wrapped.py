"""Any Atari game behind the wrappers of Stable-Baselines3 and CleanRL, as they are set for evaluation.

Those are idle starts, the brighter of two frames in four, FIRE at the start of each life, and 84×84 grey. An episode
is a whole game, and rewards are not clipped.
"""

from functools import cache, partial
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from robustbench_rl.plugin import GymEnvs, InputError, Task
from robustbench_rl_plugins.tasks.atari import SIDE, WrappedAtariConfig

Array = NDArray[Any]
FRAME = Box(0, 1, (1, SIDE, SIDE))
STANDARD_ATTACKS = ("none", "uniform:eps=1/255", "pgd:eps=1/255", "pgd:eps=3/255")
MAX_FRAMES = 108_000  # half an hour of play, at which the emulator ends a game


class WrappedAtari(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, config: WrappedAtariConfig, **options: Any) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        super().__init__(gymnasium.make(config.id, **options))
        self.observation_space, self._config = FRAME, config
        self.metadata = self.metadata | {"render_fps": 60 / config.frame_skip}
        game: Any = self.unwrapped
        self._lives, self._start = game.ale.lives, (1, 2) if "FIRE" in game.get_action_meanings() else ()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        screen, _ = self.env.reset(seed=seed)
        for _ in range(self.np_random.integers(1, self._config.noops + 1) if self._config.noops else 0):
            screen = self.env.step(0)[0]
        self._screens = [screen, screen]
        for action in self._start:
            self._play(action)
        return self._frame(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        lives = self._lives()
        reward, terminated, truncated = self._play(action)
        for press in (0, *self._start) if 0 < self._lives() < lives else ():  # as a reset behind EpisodicLifeEnv does
            if not (terminated or truncated):
                more, terminated, truncated = self._play(press)
                reward += more
        return self._frame(), reward, terminated, truncated, {}

    def _play(self, action: Any) -> tuple[float, bool, bool]:
        total, skip = 0.0, self._config.frame_skip
        for _ in range(skip):
            screen, reward, terminated, truncated, _ = self.env.step(action)
            self._screens, total = [self._screens[1] if skip > 1 else screen, screen], total + float(reward)
            if terminated or truncated:
                break
        return total, terminated, truncated

    def _frame(self) -> Array:
        return warp(np.maximum(*self._screens))[None] / np.float32(255)


def warp(screen: Array) -> Array:
    """Grey, and then the mean over each new pixel's area, rounded as OpenCV rounds them."""
    red, green, blue = np.moveaxis(screen, 2, 0).astype(np.int32)
    grey = ((9798 * red + 19235 * green + 3735 * blue + 2**14) >> 15).astype(np.float32)
    for _ in range(2):
        grey = grey.T
        sources, weights = _areas(len(grey))
        grey = sum(grey[rows] * shares[:, None] for rows, shares in zip(sources, weights, strict=True))
    return np.rint(grey).astype(np.uint8)


@cache
def _areas(size: int) -> tuple[Array, Array]:
    """For each of the few old rows that a new row covers: which it is, and its share."""
    width = size / SIDE
    starts = np.arange(SIDE) * width
    sources = np.floor(starts) + np.arange(int(width) + 2)[:, None]
    covered = (np.minimum(sources + 1, starts + width) - np.maximum(sources, starts)).clip(0)
    return sources.astype(int).clip(max=size - 1), (covered / width).astype(np.float32)


def build(config: WrappedAtariConfig) -> Task:
    spec = gymnasium.registry.get(config.id)
    if spec is None or "ale_py" not in str(spec.entry_point):
        raise InputError(f"no Atari game is registered as '{config.id}'. Give an id such as BreakoutNoFrameskip-v4")
    with WrappedAtari(config) as env:
        actions: Any = env.action_space
    return Task(
        env_id=config.id,
        make_envs=partial(GymEnvs, partial(WrappedAtari, config)),
        make_rendering_env=partial(WrappedAtari, config, render_mode="rgb_array"),
        observation_space=FRAME,
        action_space=actions,
        horizon=config.horizon or MAX_FRAMES // config.frame_skip,
        frames=4,
        observation_range=(0, 1),
        standard_attacks=STANDARD_ATTACKS,
        episodes=10,
        shard_size=10,
        libraries=("ale-py",),
    )
