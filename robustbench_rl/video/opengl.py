"""Finding an OpenGL with which MuJoCo can draw. A wrong one may end the process, so each is tried in another."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cache

from robustbench_rl.errors import InputError

HEADLESS = ("egl", "osmesa")
TRIAL_SECONDS = 120
_TRIAL = """import mujoco
with mujoco.Renderer(model := mujoco.MjModel.from_xml_string("<mujoco/>"), 8, 8) as renderer:
    renderer.update_scene(mujoco.MjData(model))
    renderer.render()"""


def settings() -> dict[str, str]:
    """The environment variables under which it draws here. The user's own choice is kept."""
    if chosen := os.environ.get("MUJOCO_GL"):
        if _draws(chosen):
            return {}
        raise InputError(f"MuJoCo cannot draw with MUJOCO_GL={chosen}. Unset it, and one that works is looked for")
    for backend in (*HEADLESS, "glfw") if sys.platform == "linux" else ("glfw",):
        if _draws(backend):
            return {"MUJOCO_GL": backend}
    raise InputError(
        "MuJoCo finds no OpenGL to draw with. On Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 "
        "libgl1-mesa-dri libopengl0. Elsewhere, install EGL, OSMesa or your graphics driver"
    )


@cache
def _draws(backend: str) -> bool:
    command, variables = [sys.executable, "-P", "-c", _TRIAL], os.environ | {"MUJOCO_GL": backend}
    with suppress(subprocess.TimeoutExpired):
        return not subprocess.run(command, env=variables, capture_output=True, timeout=TRIAL_SECONDS).returncode
    return False
