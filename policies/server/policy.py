"""A server as a plain policy, and what it is sent of each observation."""

import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from grpo_probe.arrays import INSTRUCTION_KEY, Array, Observation, each_leaf, leaves, on_host, take
from grpo_probe.errors import InputError, first_few, suggest
from grpo_probe.policies.server.connection import Connection
from grpo_probe.policies.settings import LoadSettings

# LeRobot's LIBERO env has turned the images already, as openpi's own client does.
_LIBERO_INPUTS = {
    "observation/image": "observation.images.image@224",
    "observation/wrist_image": "observation.images.image2@224",
    "observation/state": "observation.state",
}
_PROMPT = "prompt"


class ServerPolicy:
    owns_noise = reads_instruction = True

    def __init__(self, address: str, settings: LoadSettings) -> None:
        self._address, self._prompt = address, settings.task
        self._inputs = {key: _parsed(source) for key, source in settings.server_inputs.items()}
        self._connection = Connection(address)
        self.metadata = self._connection.metadata
        weakref.finalize(self, self._connection.close)

    def fit_env(
        self, shapes: Mapping[str, tuple[int, ...]], action_dim: int, instruction: str | None
    ) -> None:
        shapes = {path or "state": shape for path, shape in shapes.items()}
        libero = {key: _parsed(source) for key, source in _LIBERO_INPUTS.items()}
        if not self._inputs and {path for path, _ in libero.values()} <= shapes.keys():
            self._inputs = libero
        for key, (path, side) in self._inputs.items():
            if path not in (*shapes, INSTRUCTION_KEY):
                fix = suggest(path, [*shapes, INSTRUCTION_KEY])
                raise InputError(f"server-inputs: {key}: the env gives no {path!r}; {fix}")
            shape = shapes.get(path, ())
            if side and shape[2:] != (3,):
                raise InputError(
                    f"server-inputs: {key}: {path} has the shape {shape}, and only a (height, "
                    f"width, 3) image can be resized; leave out @{side}."
                )

    def act(self, observations: Observation, rngs: Sequence[np.random.Generator]) -> Array:
        rows = (take(each_leaf(on_host, observations), row) for row in range(len(rngs)))
        return np.stack([self._chunk(row) for row in rows])

    def _chunk(self, observation: dict[str, Any]) -> Array:
        reply = self._connection.infer(self._request(observation))
        actions = reply.get("actions") if isinstance(reply, dict) else None
        if not isinstance(actions, np.ndarray | list) or np.ndim(actions) != 2:
            came = f"a {type(reply).__name__}"
            if isinstance(reply, dict):
                came = f"the keys {first_few(reply)}"
            if isinstance(actions, np.ndarray):
                came = f"actions of the shape {actions.shape}"
            raise InputError(
                f"policy: {self._address} answered with {came}; it must give `actions` of the "
                "shape (ticks, action_dim)."
            )
        return np.asarray(actions)

    def _request(self, observation: dict[str, Any]) -> dict[str, Any]:
        stated = str(observation.pop(INSTRUCTION_KEY))
        prompt = stated if self._prompt is None else self._prompt
        request, arrays = observation, dict(leaves(observation))
        if self._inputs:
            request = {
                key: prompt if path == INSTRUCTION_KEY else _resized(arrays[path], side)
                for key, (path, side) in self._inputs.items()
            }
        return ({_PROMPT: prompt} if prompt else {}) | request


def _parsed(source: str) -> tuple[str, int | None]:
    """A leaf's path, and the side to resize it to, from PATH or PATH@SIDE."""
    match = re.fullmatch(r"(.*)@([1-9][0-9]{0,3})", source)
    return (match[1], int(match[2])) if match else (source, None)


def _resized(image: Array, side: int | None) -> Array:
    """Shrink or grow an image to fit a square, and pad it with black, as openpi's clients do."""
    if side is None:
        return image
    if image.dtype.kind == "f":
        image = 255 * image
    longest = max(image.shape[:2]) / side
    height, width = (int(each / longest) for each in image.shape[:2])
    scaled = Image.fromarray(image.astype(np.uint8)).resize(
        (width, height), Image.Resampling.BILINEAR
    )
    square = np.zeros((side, side, 3), np.uint8)
    top, left = (side - height) // 2, (side - width) // 2
    square[top : top + height, left : left + width] = np.asarray(scaled)
    return square
