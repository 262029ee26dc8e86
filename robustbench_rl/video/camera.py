"""Playing recorded actions in an environment that draws."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from robustbench_rl.errors import ComponentError, InputError, describe
from robustbench_rl.plugin import Task
from robustbench_rl.plugin.physics import Adjustments
from robustbench_rl.video import opengl

Env = gymnasium.Env[Any, Any]

PANEL_PIXELS = 110_000  # a picture is shrunk to this area, or a small one enlarged towards it
NO_DEVICES = {"SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "offscreen"}  # or pygame complains where it has none
HOW = "Let it, and any function that makes it, take render_mode='rgb_array', so that render returns a picture"
MAX_PICTURES = 150
MAX_RATE = 25  # pictures a second
USUAL_RATE = 15  # steps a second, for an environment that does not say


@dataclass(frozen=True)
class Shot:
    step: int
    total: float
    """The return so far."""
    picture: Image.Image


@dataclass(frozen=True)
class Footage:
    episodes: list[list[Shot]]
    """Each is drawn at the same steps, and at its own last one."""
    milliseconds: int
    """For one picture."""


def require_drawable(task: Task) -> None:
    """Draw one picture, or say what is missing."""
    try:
        with _opened(task) as env:
            env.reset(seed=10**9)
            _picture(env)
    except Exception as error:
        cause = describe(error).partition(" was raised from")[0].rstrip(".")
        advice = "" if isinstance(error, InputError) else f". {HOW}, and install what that needs"
        raise InputError(f"{task.env_id} cannot be filmed: {cause}{advice}. Or leave out --video") from None


def record(task: Task, seed: int, episodes: Sequence[Sequence[Any]], physics: Sequence[Sequence[Any]] = ()) -> Footage:
    """Each episode's actions, and any `physics` of its steps, from the same start. A long one is drawn in strides."""
    with _opened(task) as env:
        rate = env.metadata.get("render_fps") or USUAL_RATE
    stride = max(round(rate / MAX_RATE), -(-max(map(len, episodes)) // MAX_PICTURES))
    played = [[*_play(task, seed, *each, stride)] for each in zip_longest(episodes, physics, fillvalue=())]
    return Footage(played, min(250, max(1_000 // MAX_RATE, round(1_000 * stride / rate))))


def _play(task: Task, seed: int, actions: Sequence[Any], physics: Sequence[Any], stride: int) -> Iterator[Shot]:
    adjustments = Adjustments()
    with _opened(task) as env, ExitStack() as undo:
        undo.callback(adjustments.undo, env)
        env.reset(seed=seed)
        yield Shot(0, total := 0.0, _picture(env))
        for step, action in enumerate(actions, 1):
            if physics:
                adjustments.set(env, physics[step - 1])
            _, reward, terminated, truncated, _ = adjustments.prepare(env).step(action)
            total += float(reward)
            if (terminated or truncated) and step < len(actions):
                raise ComponentError(
                    f"its episode of {len(actions)} steps ends after {step} when it is drawn. Draw all of the "
                    "environment's randomness from the seed that reset gets, and let render change nothing"
                )
            if step % stride == 0 or step == len(actions):
                yield Shot(step, total, _picture(env))


@contextmanager
def _opened(task: Task) -> Iterator[Env]:
    if task.make_rendering_env is None:
        raise InputError("its task cannot draw. Give the plugin.Task a make_rendering_env")
    with task.make_rendering_env() as env:
        mujoco = sys.modules.get("mujoco")
        simulated = mujoco and isinstance(getattr(env.unwrapped, "model", None), mujoco.MjModel)
        if simulated:
            _follow_the_robot(mujoco, env.unwrapped)
        wanted = NO_DEVICES | (opengl.settings() if simulated or "mujoco" in task.libraries else {})
        added = {name: value for name, value in wanted.items() if not os.environ.get(name)}
        os.environ.update(added)
        try:
            yield env
        finally:
            for name in added:
                del os.environ[name]


def _follow_the_robot(mujoco: Any, env: Any) -> None:
    """Gymnasium's own camera stands still, and the robot runs out of the picture. Its models have one that follows."""
    if hasattr(env, "mujoco_renderer") and getattr(env.mujoco_renderer, "camera_id", None) == -1:
        env.mujoco_renderer.camera_id = mujoco.mj_name2id(env.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")


def _picture(env: Env) -> Image.Image:
    try:
        pixels: Any = env.render()
    except NotImplementedError:
        pixels = None
    if not (isinstance(pixels, np.ndarray) and pixels.ndim == 3 and pixels.shape[2] in (3, 4) and pixels.size):
        raise InputError(f"its render method returns no RGB array. {HOW}")
    if pixels.dtype.kind == "f" and pixels.max() <= 1:
        pixels = pixels * 255
    picture = Image.fromarray(np.ascontiguousarray(pixels[..., :3], np.uint8))
    zoom = (PANEL_PIXELS / (picture.width * picture.height)) ** 0.5
    zoom, method = (round(zoom), Image.Resampling.NEAREST) if zoom > 1 else (zoom, Image.Resampling.LANCZOS)
    return picture.resize((max(1, round(picture.width * zoom)), max(1, round(picture.height * zoom))), method)
