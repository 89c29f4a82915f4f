"""A scripted expert for the pick-place task.

It keeps no state: each one-second chunk follows from the observation alone. So it recovers
from any disturbance, and can label states that a noisy run has reached.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.sim.pick_place import scene, so101

CHUNK_TICKS = scene.TICKS_PER_SECOND
# Each move ends early, so that the servos have settled by the next observation.
_MOVE_TICKS = 22
_EASING = 0.5 - 0.5 * np.cos(np.pi * np.minimum(np.arange(1, CHUNK_TICKS + 1) / _MOVE_TICKS, 1))

_OPEN, _CLOSED, _OPEN_ABOVE = 45.0, 5.0, 28.0  # gripper units
_TRAVEL_HEIGHT_M = 0.055
_CLEAR_ABOVE_M = 0.04
_GRASP_HEIGHT_M = 0.011
_FINGER_CLEARANCE_M = 0.007
_PLACED_HEIGHT_M = scene.DISK_HEIGHT_M + scene.BOAT_HALF_HEIGHT_M
# The gripper's heading is kept in the half turn around this one, well inside the wrist's range.
_MIDDLE_HEADING_RAD = 0.9
_IK_START_RAD = np.radians([0.0, 0.0, 10.0, 80.0, 50.0])


class _Goal(NamedTuple):
    """Where the fixed fingertip should go, pointing down."""

    xy_m: Array
    height_m: float
    heading_rad: float  # the direction from the fixed finger to the moving one
    gripper: float


class Expert:
    """Plans one chunk of joint targets from one observation."""

    def __init__(self) -> None:
        self._model = scene.build_model()
        self._data = mujoco.MjData(self._model)

    def chunk(self, observation: dict[str, Any]) -> Array:
        """The next (30, 6) actions."""
        joints = observation["agent_pos"].astype(float)
        goal = _next_goal(observation["environment_state"].astype(float), gripper=joints[5])
        target = so101.to_units(np.append(self._solve_ik(goal), 0.0))
        target[5] = goal.gripper
        if joints[5] < _OPEN_ABOVE and goal.gripper == _CLOSED:
            joints[5] = _CLOSED  # easing from the measured angle would loosen the grip
        return np.asarray(joints + _EASING[:, None] * (target - joints), dtype=np.float32)

    def _solve_ik(self, goal: _Goal) -> Array:
        """The (5,) arm angles that reach the goal, by damped least squares."""
        model, data = self._model, self._data
        site = data.site("gripperframe")
        position_m = np.append(goal.xy_m, goal.height_m)
        down, across = np.array([0.0, 0.0, -1.0]), np.append(_direction(goal.heading_rad), 0.0)
        wanted_quat, quat, turn_rad = np.empty(4), np.empty(4), np.empty(3)
        mujoco.mju_mat2Quat(
            wanted_quat, np.column_stack([down, np.cross(across, down), across]).ravel()
        )
        jacobian = np.empty((6, model.nv))
        weights = np.array([1, 1, 1, 0.05, 0.05, 0.05])  # out of reach, tilt rather than miss
        data.qpos[:5] = _IK_START_RAD
        for _ in range(20):
            mujoco.mj_kinematics(model, data)
            mujoco.mj_comPos(model, data)
            mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site.id)
            mujoco.mju_mat2Quat(quat, site.xmat)
            mujoco.mju_subQuat(turn_rad, wanted_quat, quat)
            error = weights * np.append(position_m - site.xpos, site.xmat.reshape(3, 3) @ turn_rad)
            slope = weights[:, None] * jacobian[:, :5]
            step_rad = np.linalg.solve(slope.T @ slope + 1e-4 * np.eye(5), slope.T @ error)
            data.qpos[:5] = np.clip(data.qpos[:5] + step_rad, *so101.RANGES_RAD[:5].T)
            if np.abs(step_rad).max() < 1e-4:
                break
        return np.array(data.qpos[:5])


def _next_goal(state: Array, gripper: float) -> _Goal:
    boat_m, tip_m = state[0:3], state[7:10]
    heading_rad = _heading_of_axis(state[10:14], axis=2)
    across_boat_rad = _heading_of_axis(state[3:7], axis=0) + np.pi / 2
    between_fingers_m = tip_m[:2] + scene.BOAT_HALF_WIDTH_M * _direction(heading_rad)
    to_disk_m = np.array(scene.DISK_XY_M) - boat_m[:2]
    over_disk = bool(np.linalg.norm(to_disk_m) < 0.02)

    if over_disk and boat_m[2] < _PLACED_HEIGHT_M + 0.005:
        if gripper > _OPEN_ABOVE:
            return _Goal(tip_m[:2], _TRAVEL_HEIGHT_M, heading_rad, _OPEN)
        return _Goal(tip_m[:2] - 0.004 * _direction(heading_rad), tip_m[2], heading_rad, _OPEN)

    held = (
        9 < gripper < _OPEN_ABOVE
        and np.linalg.norm(boat_m[:2] - between_fingers_m) < 0.022
        and abs(boat_m[2] - tip_m[2]) < 0.016
    )
    if held:
        if over_disk:
            height_m = tip_m[2] - boat_m[2] + _PLACED_HEIGHT_M + 0.001
            return _Goal(tip_m[:2] + to_disk_m, height_m, heading_rad, _CLOSED)
        xy_m = tip_m[:2] + to_disk_m if tip_m[2] > _CLEAR_ABOVE_M else tip_m[:2]
        return _Goal(xy_m, _TRAVEL_HEIGHT_M, heading_rad, _CLOSED)

    # The hull can be gripped from either side. Keep the side that the gripper has already taken.
    grasp_rad = _nearest_half_turn(across_boat_rad, heading_rad)
    if abs(grasp_rad - heading_rad) > 0.5 or abs(grasp_rad - _MIDDLE_HEADING_RAD) > 2.0:
        grasp_rad = _nearest_half_turn(across_boat_rad, _MIDDLE_HEADING_RAD)
    grasp_m = boat_m[:2] - (scene.BOAT_HALF_WIDTH_M + _FINGER_CLEARANCE_M) * _direction(grasp_rad)
    aligned = (
        gripper > _OPEN_ABOVE
        and np.linalg.norm(grasp_m - tip_m[:2]) < 0.014
        and abs(grasp_rad - heading_rad) < 0.35
    )
    if aligned and tip_m[2] < boat_m[2] + 0.012:
        closing_m = grasp_m + 0.7 * _FINGER_CLEARANCE_M * _direction(grasp_rad)
        return _Goal(closing_m, _grasp_height_m(boat_m), grasp_rad, _CLOSED)
    if aligned and tip_m[2] > boat_m[2] + 0.02:
        return _Goal(grasp_m, _grasp_height_m(boat_m), grasp_rad, _OPEN)
    if tip_m[2] > _CLEAR_ABOVE_M:
        return _Goal(grasp_m, _TRAVEL_HEIGHT_M, grasp_rad, _OPEN)
    return _Goal(tip_m[:2], _TRAVEL_HEIGHT_M, heading_rad, _OPEN)


def _grasp_height_m(boat_m: Array) -> float:
    return float(boat_m[2] - scene.BOAT_HALF_HEIGHT_M + _GRASP_HEIGHT_M)


def _direction(heading_rad: float) -> Array:
    return np.array([np.cos(heading_rad), np.sin(heading_rad)])


def _heading_of_axis(quat: Array, axis: int) -> float:
    """The heading of a frame's axis, within half a turn of the middle heading."""
    matrix = np.empty(9)
    mujoco.mju_quat2Mat(matrix, quat)
    heading_rad = np.arctan2(matrix[3 + axis], matrix[axis])
    return float(
        (heading_rad - _MIDDLE_HEADING_RAD + np.pi) % (2 * np.pi) - np.pi + _MIDDLE_HEADING_RAD
    )


def _nearest_half_turn(heading_rad: float, reference_rad: float) -> float:
    return float((heading_rad - reference_rad + np.pi / 2) % np.pi - np.pi / 2 + reference_rad)
