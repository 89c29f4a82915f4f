"""What the bundled heads see of the pick-place task, and the scale of what they say."""

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array, Observation
from grpo_probe.errors import InputError

CHUNK_SHAPE = (30, 6)
FEATURES = 27
_UNITS_PER_CHUNK_UNIT = 20.0
_MIDDLE_JOINTS = np.array([-10.0, 0.0, 10.0, 75.0, 50.0, 25.0])
_DISK_XY_M = np.array([0.22, 0.11])


def state_features(observations: Observation) -> Tensor:
    """(batch, FEATURES), each of order one."""
    if not isinstance(observations, dict) or "environment_state" not in observations:
        raise InputError(
            "policy: the bundled heads read the pick-place task's agent_pos and "
            "environment_state, which this env does not give; name your own with --policy."
        )
    joints, state = observations["agent_pos"], observations["environment_state"]
    boat_m, tip_m = state[:, 0:3], state[:, 7:10]
    w, x, y, z = state[:, 3:7].T
    keel = (1 - 2 * (y * y + z * z)) + 2j * (x * y + w * z)
    upright = 1 - 2 * (x * x + y * y)
    w, x, y, z = state[:, 10:14].T
    heading = 2 * (x * z + w * y) + 2j * (y * z - w * x)
    offset_m = boat_m - tip_m
    seen_from_gripper_m = (offset_m[:, 0] + 1j * offset_m[:, 1]) * heading.conj()
    # Squaring a direction doubles its angle: the hull looks the same from both ends.
    planar = [keel**2, heading, (keel * heading.conj()) ** 2, seen_from_gripper_m / 0.04]
    columns = [
        (joints - _MIDDLE_JOINTS) / [20, 30, 30, 15, 50, 15],
        (boat_m[:, :2] - _DISK_XY_M) / 0.05,
        offset_m / 0.04,
        (boat_m[:, 2] - 0.02) / 0.02,
        (tip_m[:, 2] - 0.03) / 0.02,
        upright,
        *(part for vector in planar for part in (vector.real, vector.imag)),
        # The last millimetres decide a grasp, so small offsets get features of their own.
        np.tanh((seen_from_gripper_m.real - 0.019) / 0.01),
        np.tanh(seen_from_gripper_m.imag / 0.01),
        np.tanh((boat_m[:, :2] - _DISK_XY_M) / 0.02),
        np.tanh((joints[:, 5] - 10) / 3),
    ]
    return torch.from_numpy(np.column_stack(columns).astype(np.float32))


def chunk_origin(observations: Observation) -> Tensor:
    """(batch, 1, 6). Arm targets are relative to the arm's pose; the gripper's are absolute."""
    origin: Array = np.array(observations["agent_pos"], dtype=np.float32)
    origin[:, 5] = _MIDDLE_JOINTS[5]
    return torch.from_numpy(origin)[:, None]


def normalise(actions: Tensor, origin: Tensor) -> Tensor:
    """(batch, 30, 6) actions to the scale that the heads work in."""
    return (actions - origin) / _UNITS_PER_CHUNK_UNIT


def unnormalise(chunk: Tensor, origin: Tensor) -> Tensor:
    return origin + chunk * _UNITS_PER_CHUNK_UNIT
