"""Notice a broken MuJoCo state. MuJoCo does not raise on one: it warns, resets and carries on."""

from typing import Any

import mujoco

NON_FINITE_ACTION = "non-finite action"


def keep_warnings_off_disk() -> None:
    """Stop MuJoCo from writing MUJOCO_LOG.TXT; its warning counters are read instead."""
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda _message: None)


def physics_failure(data: Any) -> str | None:
    """Name the first warning that an MjData has counted, if there is one."""
    for index, count in enumerate(data.warning.number.tolist()):
        if count and (name := mujoco.mjtWarning(index).name) != "mjWARN_VGEOMFULL":
            return f"physics warning {name.removeprefix('mjWARN_')}"
    return None
