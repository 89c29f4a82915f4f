"""Notice a broken MuJoCo state. MuJoCo does not raise on one: it warns, resets and carries on.

MuJoCo takes long to import, so that is left to the envs that use it.
"""

import sys
from typing import Any

NON_FINITE_ACTION = "non-finite action"


def is_mujoco_data(value: object) -> bool:
    """Whether a value is an MjData. There can be none before something has imported MuJoCo."""
    return "mujoco" in sys.modules and isinstance(value, sys.modules["mujoco"].MjData)


def keep_warnings_off_disk() -> None:
    """Stop MuJoCo from writing MUJOCO_LOG.TXT; its warning counters are read instead."""
    import mujoco

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(lambda _message: None)


def physics_failure(data: Any) -> str | None:
    """Name the first warning that an MjData has counted, if there is one."""
    import mujoco

    for index, count in enumerate(data.warning.number.tolist()):
        if not count:
            continue
        name = mujoco.mjtWarning(index).name.removeprefix("mjWARN_")
        if name != "VGEOMFULL":  # that one is about drawing
            return f"physics warning {name}"
    return None
