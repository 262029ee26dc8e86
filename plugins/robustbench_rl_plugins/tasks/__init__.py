"""The bundled tasks."""

import logging

from robustbench_rl.plugin import InputError

ROBOTICS_BREAKS_AT = (3, 12)


def quiet_mujoco() -> None:
    """MuJoCo would otherwise write its warnings to MUJOCO_LOG.TXT, in the user's working folder."""
    import mujoco

    mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)


def too_new_mujoco(what: str) -> InputError | None:
    """The refusal for those of Gymnasium-Robotics' environments that need an older MuJoCo than is installed."""
    import mujoco

    if tuple(map(int, mujoco.__version__.split(".")[:2])) < ROBOTICS_BREAKS_AT:
        return None
    return InputError(
        f"{what} does not build on mujoco {mujoco.__version__}. Run pip install gymnasium-robotics "
        "'mujoco<{}.{}', best in a virtual environment of its own".format(*ROBOTICS_BREAKS_AT)
    )
