"""Which GPU a runner's simulators render on. MuJoCo 3 would take the first for every runner."""

import os
from collections.abc import Mapping

from grpo_probe.sim.rendering import renders_with

_VISIBLE, _RENDERING = "CUDA_VISIBLE_DEVICES", "MUJOCO_EGL_DEVICE_ID"


def gpu_variables(policy_device: str | None, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment variables that have MuJoCo and robosuite render on the policy's GPU."""
    if _RENDERING in environment:
        return {}
    visible = environment.get(_VISIBLE)
    if visible is not None and visible.strip() in ("", "-1"):  # robosuite cannot parse these
        return {_VISIBLE: "", _RENDERING: "0"}
    kind, _, index = (policy_device or "cuda").partition(":")
    gpu = index if kind == "cuda" and index.isdigit() else "0"
    if visible is not None:
        gpus = visible.split(",")
        gpu = gpus[int(gpu)].strip() if int(gpu) < len(gpus) else ""
    # With one GPU visible, every version of both libraries reads the number in the same way.
    return {_VISIBLE: gpu, _RENDERING: gpu} if gpu.isdigit() and gpu != "0" else {}


def rendering_variables(policy_device: str | None) -> dict[str, str]:
    """The same for this process, unless EGL has no such device, as when it renders in software."""
    variables = gpu_variables(policy_device, os.environ)
    return variables if not variables.get(_VISIBLE) or renders_with(variables) else {}
