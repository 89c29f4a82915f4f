"""Off-screen rendering, on whichever graphics back end this machine has."""

import atexit
import contextlib
import functools
import importlib
import os
import subprocess
import sys
import time
import weakref
from typing import Any

import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError

_TRIAL = """
import mujoco
model = mujoco.MjModel.from_xml_string("<mujoco/>")
with mujoco.Renderer(model, 8, 8) as renderer:
    renderer.render()
"""


_seconds_spent = 0.0


def seconds_spent() -> float:
    """How long this process has spent in `Renderer.draw`."""
    return _seconds_spent


@functools.cache
def working_backend() -> str | None:
    """The user's MUJOCO_GL, or else the first that works, which child processes then inherit."""
    if chosen := os.environ.get("MUJOCO_GL"):
        return chosen.lower()
    for backend in ("cgl",) if sys.platform == "darwin" else ("egl", "osmesa", "glfw"):
        if renders_with({"MUJOCO_GL": backend}):
            os.environ["MUJOCO_GL"] = backend
            return backend
    return None


def renders_with(variables: dict[str, str]) -> bool:
    """Try in a process of its own, since a failed back end cannot be unloaded, and may crash."""
    command = [sys.executable, "-P", "-c", _TRIAL]
    return not subprocess.run(command, env=os.environ | variables, capture_output=True).returncode


def require_backend() -> str:
    backend = working_backend()
    if backend is None:
        raise InputError(
            "rendering needs OpenGL, and no back end loads. On Debian or Ubuntu: "
            "apt-get install libegl1 libgl1-mesa-dri, or libosmesa6."
        )
    return backend


def _load_triton_first() -> None:
    """Mesa and triton each bring an LLVM, and triton crashes on import if Mesa's came first."""
    if "torch" in sys.modules:
        with contextlib.suppress(ImportError):
            importlib.import_module("triton")


class Renderer:
    """Unlike mujoco.Renderer, it can pick its back end after mujoco has been imported."""

    def __init__(self, model: Any, height: int, width: int) -> None:
        import mujoco

        backend = require_backend()
        _load_triton_first()
        if backend in ("egl", "osmesa"):
            os.environ.setdefault("PYOPENGL_PLATFORM", backend)
        self._gl = importlib.import_module(f"mujoco.{backend}").GLContext(width, height)
        self._gl.make_current()
        model.vis.global_.offwidth, model.vis.global_.offheight = width, height
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene, self._options = mujoco.MjvScene(model, maxgeom=2000), mujoco.MjvOption()
        self._viewport = mujoco.MjrRect(0, 0, width, height)
        self._shape = height, width, 3
        # This runs when the renderer is dropped, or at exit before the display is closed.
        atexit.register(weakref.finalize(self, _free, self._gl, self._context))

    def render(self, model: Any, data: Any, camera: str | None) -> Array:
        """(height, width, 3) uint8, from a named camera or else the model's default view."""
        import mujoco

        view = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, view)
        if camera is not None:
            view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, self._options, None, view, everything, self._scene)
        return self.draw(self._scene)

    def draw(self, scene: Any) -> Array:
        """(height, width, 3) uint8 of an MjvScene of this model."""
        import mujoco

        global _seconds_spent
        started = time.perf_counter()
        self._gl.make_current()
        pixels = np.empty(self._shape, np.uint8)
        mujoco.mjr_render(self._viewport, scene, self._context)
        mujoco.mjr_readPixels(pixels, None, self._viewport, self._context)
        _seconds_spent += time.perf_counter() - started
        return pixels[::-1].copy()


def _free(gl: Any, context: Any) -> None:
    gl.make_current()  # or the textures of another context would be freed
    context.free()
    gl.free()
