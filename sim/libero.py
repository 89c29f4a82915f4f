"""LIBERO, with its cameras drawn only when a policy will look at them.

robosuite draws every camera at every tick, and some thirty pictures at each reset. It takes them
part-way through a tick, so drawing them afterwards would give other pixels. Instead, each camera's
scene is recorded at the moment when robosuite would draw it, which costs little, and is drawn later
if it is asked for.
"""

import gc
from collections import deque
from typing import Any
from unittest import mock
from weakref import WeakValueDictionary

import mujoco
import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.sim.rendering import Renderer

_MOST_GEOMS = 1000  # as in robosuite
# A renderer holds half a gigabyte of textures, so the envs of one task share it.
_renderers: WeakValueDictionary[tuple[str, int, int], Renderer] = WeakValueDictionary()
_latest: deque[Renderer] = deque(maxlen=1)  # the next env is likely to be of the same task


class _SceneRecorder:
    """Takes the place of robosuite's off-screen context, and has the methods that it calls."""

    offscreen = True

    def __init__(self, sim: Any, device_id: int) -> None:
        sim.forward()
        sim.add_render_context(self)
        self.model, self._data = sim.model._model, sim.data._data
        self.vopt = mujoco.MjvOption()
        self.scenes: dict[int, Any] = {}

    def render(self, width: int, height: int, camera_id: int, segmentation: bool) -> None:
        if camera_id not in self.scenes:
            self.scenes[camera_id] = mujoco.MjvScene(self.model, maxgeom=_MOST_GEOMS)
        camera, everything = mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
        scene = self.scenes[camera_id]
        mujoco.mjv_updateScene(self.model, self._data, self.vopt, None, camera, everything, scene)

    def read_pixels(self, width: int, height: int, depth: bool, segmentation: bool) -> Array:
        return np.zeros((height, width, 3), np.uint8)


class LiberoCameras:
    """The cameras of one of LeRobot's LIBERO envs, whose own pictures are then blank."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._renderer: Renderer | None = None
        if not gc.get_freeze_count():
            gc.freeze()  # each reset runs the collector, which would walk all of LeRobot and torch

    def recording_scenes(self) -> Any:
        """Reset the env within this context, since a reset is where robosuite makes its own."""
        return mock.patch("robosuite.environments.base.MjRenderContextOffscreen", _SceneRecorder)

    def note_new_model(self) -> None:
        """Call this after a reset, which compiles the model again."""
        task = self._env._env.env
        size = self._env.observation_height, self._env.observation_width
        key = task.model.get_xml(), *size
        self._renderer = _renderers.get(key) or Renderer(task.sim.model._model, *size)
        _renderers[key] = self._renderer
        _latest.append(self._renderer)

    def pictures(self) -> dict[str, Array]:
        """What the env would have put under `pixels`: (height, width, 3) for each camera."""
        from robosuite import macros

        assert self._renderer is not None
        recorder = self._env._env.sim._render_context_offscreen
        rows = -1 if macros.IMAGE_CONVENTION == "opengl" else 1
        return {
            self._env.camera_name_mapping[name]: self._renderer.draw(
                recorder.scenes[recorder.model.camera(name.removesuffix("_image")).id]
            )[::rows]
            for name in self._env.camera_name
        }

    def close(self) -> None:
        self._renderer = None
