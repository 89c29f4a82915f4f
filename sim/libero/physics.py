"""LIBERO's physics without robosuite's repeated work. Every bit of the state stays the same.

robosuite compiles the same model anew at each reset, and runs the forward dynamics three times for
each step of the physics.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import mujoco
import numpy as np
from robosuite.utils.binding_utils import MjSim

_MOST_BYTES_CHANGED = 1 << 16  # a task moves bodies and hides sites, but edits no mesh or texture


class _Sim(MjSim):  # type: ignore[misc]
    def __init__(self, xml: str) -> None:
        model = mujoco.MjModel.from_xml_string(xml)
        super().__init__(model)
        self.xml, self._is_in_a_tick, self._has_begun_a_step = xml, False, False
        self._as_compiled = [
            (array, array.copy())
            for _, array in inspect.getmembers(model, lambda each: isinstance(each, np.ndarray))
            if array.nbytes < _MOST_BYTES_CHANGED and array.flags.writeable
        ]

    def make_as_new(self) -> None:
        for array, compiled in self._as_compiled:
            array[...] = compiled
        self.reset()

    def tick(self, step: Callable[[Any], Any], action: Any) -> Any:
        self._is_in_a_tick, self._has_begun_a_step = True, False
        try:
            return step(action)
        finally:
            self._is_in_a_tick = False

    def forward(self) -> None:
        """Within a tick, the controller needs only the first half of the step that follows."""
        if not self._is_in_a_tick:
            super().forward()
        elif not self._has_begun_a_step:
            mujoco.mj_step1(self.model._model, self.data._data)
            self._has_begun_a_step = True

    def step(self) -> None:
        take = mujoco.mj_step2 if self._is_in_a_tick and self._has_begun_a_step else mujoco.mj_step
        take(self.model._model, self.data._data)
        self._has_begun_a_step = False

    def free(self) -> None:
        """robosuite calls this at each reset, after which the model is wanted again."""


class Physics:
    """Takes the place of robosuite's MjSim class for one env, and keeps that env's model."""

    sim: _Sim | None = None

    def from_xml_string(self, xml: str) -> _Sim:
        if self.sim is not None and self.sim.xml == xml:
            self.sim.make_as_new()
        else:
            self.sim = _Sim(xml)
        return self.sim

    def take_over_ticks_of(self, task: Any) -> None:
        step = partial(type(task).step, task)
        task.step = lambda action: task.sim.tick(step, action)

    def close(self) -> None:
        if self.sim is not None:
            self.sim.__dict__.clear()  # the task's many cycles would keep the model alive
        self.sim = None
