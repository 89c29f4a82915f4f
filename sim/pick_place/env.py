"""The SO-101 pick-place task."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
import mujoco
import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, suggest
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import METADATA_KEY
from grpo_probe.sim.physics import NON_FINITE_ACTION, keep_warnings_off_disk, physics_failure
from grpo_probe.sim.pick_place import scene, so101
from grpo_probe.sim.pick_place.measures import Measures
from grpo_probe.sim.rendering import Renderer

IMAGE_SIZE = 224
_SETTLING_STEPS = 30


class ChunkResult(NamedTuple):
    ticks: int
    reward: float
    terminated: bool


@functools.cache
def _shared_renderer(height: int, width: int) -> Renderer:
    """Every env has the same model, and a graphics context for each would take gigabytes."""
    return Renderer(scene.build_model(), height, width)


class PickPlaceEnv(gym.Env[dict[str, Any], Array]):
    """Pick up the toy boat and place it on the wooden disk.

    An action is six absolute joint targets in LeRobot's units (degrees, and 0-100 for the
    gripper), held for 1/30 s. A tick's reward is the boat's progress towards the disk in cm, so
    the return is `progress_final_cm`. The observation holds `agent_pos`, the (6,) joints in the
    action's units, and `environment_state`, (14,): the boat's position in metres and its
    quaternion, then the same for the `gripperframe` site. With `cameras` (true, or some of
    "top" and "wrist") it also holds `pixels`, a dict of (height, width, 3) uint8 images.
    """

    metadata: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "render_modes": ["rgb_array"],
        "render_fps": scene.TICKS_PER_SECOND,
        METADATA_KEY: BUNDLED_TASK.diagnostics,
    }
    task_description = "Pick up the toy boat and place it on the wooden disk."

    def __init__(
        self,
        render_mode: str | None = None,
        cameras: bool | str | Sequence[str] = False,
        image_size: int | Sequence[int] = IMAGE_SIZE,
    ) -> None:
        self.render_mode, self._cameras = render_mode, _camera_names(cameras)
        height, width = (image_size, image_size) if isinstance(image_size, int) else image_size
        if not 8 <= min(height, width) <= max(height, width) <= 4096:
            raise InputError(f"env-kwargs: image_size must be from 8 to 4096, not {image_size}.")
        self._image_size = height, width
        keep_warnings_off_disk()
        self.model = scene.build_model()
        self.data = mujoco.MjData(self.model)
        self._measures = Measures(self.model, self.data)
        self._gripper_site = self.data.site("gripperframe")
        self._failure: str | None = None
        low, high = so101.to_units(so101.RANGES_RAD.T).astype(np.float32)
        self.action_space = gym.spaces.Box(low, high)
        spaces: dict[str, gym.Space[Any]] = {
            # Joint limits are soft, so a joint can pass its range by a little.
            "agent_pos": gym.spaces.Box(low - 30, high + 30),
            "environment_state": gym.spaces.Box(-100.0, 100.0, (14,)),
        }
        if self._cameras:
            image = gym.spaces.Box(0, 255, (height, width, 3), np.uint8)
            spaces["pixels"] = gym.spaces.Dict(dict.fromkeys(self._cameras, image))
        self.observation_space = gym.spaces.Dict(spaces)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self._failure = None
        self.data.qpos[:6] = self.data.ctrl[:] = so101.HOME_RAD
        self.data.qpos[6:8] = self.np_random.uniform(scene.SPAWN_LOW_M, scene.SPAWN_HIGH_M)
        yaw_rad = self.np_random.uniform(-np.pi, np.pi)
        self.data.qpos[9:13] = np.cos(yaw_rad / 2), 0, 0, np.sin(yaw_rad / 2)
        strikes = 0
        for _ in range(_SETTLING_STEPS):
            mujoco.mj_step(self.model, self.data)
            strikes += self._measures.arm_contacts()
        self._measures.start(strikes)
        return self.observe(), self.info()

    def step(self, action: Array) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        result = self.step_chunk(np.asarray(action)[None])
        return self.observe(), result.reward, result.terminated, False, self.info()

    def step_chunk(self, actions: Array) -> ChunkResult:
        """Run (ticks, 6) actions as `step` would one by one, but observe nothing on the way."""
        model, data, measures = self.model, self.data, self._measures
        ctrl, warning_counts = data.ctrl, data.warning.number
        finite = np.isfinite(actions).all(axis=1).tolist()
        reward = 0.0
        for tick, target_rad in enumerate(so101.to_radians(actions)):
            if not finite[tick]:
                self._failure = NON_FINITE_ACTION
            if self._failure is None:
                ctrl[:] = target_rad
                mujoco.mj_step(model, data, scene.STEPS_PER_TICK)
                if any(warning_counts.tolist()):
                    self._failure = physics_failure(data)
            if self._failure is not None:
                # MuJoCo may have teleported the boat, so the measures keep their last sound values.
                return ChunkResult(tick + 1, reward, True)
            reward += measures.update()
            if measures.success_tick is not None:
                return ChunkResult(tick + 1, reward, True)
        return ChunkResult(len(actions), reward, False)

    def observe(self) -> dict[str, Any]:
        """The present observation."""
        if not self._cameras:
            return self.observe_state()
        pixels = {name: self._photograph(name, *self._image_size) for name in self._cameras}
        return self.observe_state() | {"pixels": pixels}

    def observe_state(self) -> dict[str, Any]:
        """The observation without its pixels."""
        # After mj_step the site's pose is one physics step behind qpos.
        mujoco.mj_kinematics(self.model, self.data)
        gripper_quat = np.empty(4)
        mujoco.mju_mat2Quat(gripper_quat, self._gripper_site.xmat)
        state = np.concatenate([self.data.qpos[6:13], self._gripper_site.xpos, gripper_quat])
        return {
            "agent_pos": so101.to_units(self.data.qpos[:6]).astype(np.float32),
            "environment_state": state.astype(np.float32),
        }

    def render(self) -> Any:
        """The view from the top camera, (240, 320, 3)."""
        return None if self.render_mode is None else self._photograph("top", 240, 320)

    def _photograph(self, camera: str, height: int, width: int) -> Array:
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_camlight(self.model, self.data)
        return _shared_renderer(height, width).render(self.model, self.data, camera)

    def info(self) -> dict[str, Any]:
        """The episode's measures so far, with `failure` if the episode broke."""
        info = self._measures.as_info()
        return info if self._failure is None else info | {"failure": self._failure}

    def hold_action(self) -> Array:
        """The action that keeps the arm still and its grip closed: the present targets."""
        return so101.to_units(self.data.ctrl)


def _camera_names(cameras: bool | str | Sequence[str]) -> Sequence[str]:
    if isinstance(cameras, bool):
        return BUNDLED_TASK.cameras if cameras else ()
    names = cameras.split(",") if isinstance(cameras, str) else cameras
    for name in names:
        if name not in BUNDLED_TASK.cameras:
            raise InputError(
                f"env-kwargs: cameras: there is no {name!r}; {suggest(name, BUNDLED_TASK.cameras)}"
            )
    return names
