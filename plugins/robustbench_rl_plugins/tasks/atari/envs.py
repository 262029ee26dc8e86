"""Emulators with the usual preprocessing: idle starts, frame skip, the brighter of two frames, and 84×84 grey.

ALE takes a new seed only by loading its game again, which costs as much as 400 steps. So an episode restores the
game's first state, and its idle frames and sticky actions come from a generator of its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from ale_py import Action, ALEInterface, LoggerMode, roms
from numpy.typing import NDArray
from PIL import Image

from robustbench_rl.plugin import step_each
from robustbench_rl_plugins.tasks.atari import SIDE, AtariConfig, Game

Array = NDArray[Any]
Moment = tuple[Any, Action]
"""An emulator's state, and the action that its joystick holds."""


class Console:
    def __init__(self, game: Game, config: AtariConfig) -> None:
        self._game, self._config = game, config
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._ale: Any = ALEInterface()
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(str(roms.get_rom_path(game.rom)))
        self._ale.setDifficulty(config.difficulty)
        self._ale.reset_game()
        self._start, self._actions = self._ale.cloneState(), self._ale.getMinimalActionSet()

    def reset(self, seed: int) -> Array:
        self._rng = np.random.default_rng(int(np.random.SeedSequence(seed).generate_state(1)[0]))  # as Gymnasium's
        self._held = Action.NOOP
        self._ale.restoreState(self._start)
        for _ in range(self._rng.integers(1, self._config.noops + 1)):
            self._ale.act(Action.NOOP)
        return _shrink(self._ale.getScreenGrayscale())

    def step(self, action: int) -> tuple[Array, float, bool]:
        ale, skip, reward = self._ale, self._config.frame_skip, 0.0
        for frame, draw in enumerate(self._rng.random(skip), 1):
            if frame == skip:
                before = ale.getScreenGrayscale()
            if draw >= self._config.sticky:
                self._held = self._actions[action]
            reward += ale.act(self._held)
        seen = _shrink(np.maximum(before, ale.getScreenGrayscale()))
        return (seen, float(reward > 0), reward != 0) if self._game.rally else (seen, reward, ale.game_over())

    def save(self) -> Moment:
        """The present moment, without the generator that decides which actions will stick."""
        return self._ale.cloneState(), self._held

    def load(self, moment: Moment, rng: np.random.Generator) -> None:
        state, self._held = moment
        self._ale.restoreState(state)
        self._rng = rng

    def screen(self) -> Array:
        return self._ale.getScreenRGB()


class WatchedConsole(gymnasium.Env[Any, Any]):
    """One console, for videos, which show its whole screen in colour."""

    def __init__(self, game: Game, config: AtariConfig) -> None:
        self._console = Console(game, config)
        self.metadata = {"render_fps": 60 / config.frame_skip}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        return self._console.reset(seed or 0), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        return *self._console.step(action), False, {}

    def render(self) -> Any:
        return self._console.screen()


def _shrink(screen: Array) -> Array:
    return np.asarray(Image.fromarray(screen).resize((SIDE, SIDE), Image.Resampling.BOX))


def _frames(screens: Sequence[Array]) -> Array:
    return np.stack(screens)[:, None] / np.float32(255)


def _batch(steps: Sequence[tuple[Array, float, bool]]) -> tuple[Array, Array, Array, Array]:
    screens, rewards, ended = zip(*steps, strict=True)
    return _frames(screens), np.array(rewards), np.array(ended), np.zeros(len(steps), bool)


_idle: defaultdict[tuple[Game, AtariConfig], list[Console]] = defaultdict(list)


class Consoles:
    """Closing them keeps their emulators for the next batch."""

    def __init__(self, game: Game, config: AtariConfig, count: int) -> None:
        self._game, self._config, self._spare = game, config, _idle[game, config]
        self._consoles = [self._take() for _ in range(count)]
        self._for_copies: Console | None = None

    def _take(self) -> Console:
        return self._spare.pop() if self._spare else Console(self._game, self._config)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        return _frames([self._consoles[slot].reset(seed) for slot, seed in zip(slots, seeds, strict=True)])

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        return _batch(step_each(Console.step, [self._consoles[slot] for slot in slots], actions))

    def copy(self, slots: Array, seeds: Sequence[int]) -> "SavedGames":
        self._for_copies = self._for_copies or self._take()
        moments = {slot: self._consoles[slot].save() for slot in set(slots)}
        return SavedGames(self._for_copies, [moments[slot] for slot in slots], seeds)

    def close(self) -> None:
        self._spare += filter(None, [*self._consoles, self._for_copies])
        self._consoles, self._for_copies = [], None


class SavedGames:
    """Copies of games. They take turns on one emulator, because loading another costs far more than a saved state."""

    def __init__(self, console: Console, moments: list[Moment], seeds: Sequence[int]) -> None:
        self._console, self._moments = console, moments
        self._rngs = [np.random.default_rng(seed) for seed in seeds]

    def step(self, slots: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        steps = []
        for slot, action in zip(slots, actions, strict=True):
            self._console.load(self._moments[slot], self._rngs[slot])
            steps.append(self._console.step(action))
            self._moments[slot] = self._console.save()
        return _batch(steps)

    def copy(self, slots: Array, seeds: Sequence[int]) -> "SavedGames":
        return SavedGames(self._console, [self._moments[slot] for slot in slots], seeds)
