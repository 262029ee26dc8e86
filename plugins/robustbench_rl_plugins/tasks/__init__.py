"""The bundled tasks."""

import logging


def quiet_mujoco() -> None:
    """MuJoCo would otherwise write its warnings to MUJOCO_LOG.TXT, in the user's working folder."""
    import mujoco

    mujoco.set_mju_user_warning(logging.getLogger("mujoco").info)
