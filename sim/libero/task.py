"""One task of LIBERO, as RLinf and SimpleVLA-RL run it. It is `--env libero`."""

import contextlib
import io
from typing import Any

import gymnasium as gym
import numpy as np
from libero.libero import benchmark
from libero.libero.envs import OffScreenRenderEnv
from robosuite.utils.transform_utils import quat2axisangle

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, suggest
from grpo_probe.sim import libero
from grpo_probe.sim.libero.samplers import SamplersOfTheFirstReset
from grpo_probe.sim.libero.shortcuts import Shortcuts

_CAMERAS = {libero.MAIN_CAMERA: "agentview", libero.WRIST_CAMERA: "robot0_eye_in_hand"}
_TICKS_PER_SECOND, _ACTION_DIM, _STATE_DIM = 20, 7, 8
_Observation = dict[str, Array]


class LiberoTask(gym.Env[_Observation, Array]):
    """Seed n takes the stored start n. It renders only in `render_cameras`."""

    def __init__(
        self,
        task: str = libero.DEFAULT_SUITE,
        task_id: int = 0,
        episode_length: int = 512,
        settling_ticks: int = 10,
        opens_gripper: bool = True,
        wrist_camera: bool = True,
        observation_height: int = libero.IMAGE_SIDE,
        observation_width: int = libero.IMAGE_SIDE,
        furniture_seed: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        """`task` is the suite. If `opens_gripper`, the gripper opens while the objects settle.

        A stored start leaves out where the furniture stands. That follows from `furniture_seed`,
        or else from the episode's own seed.
        """
        self._furniture_seed = furniture_seed
        suite, number = _find(task, task_id)
        self._starts = np.asarray(suite.get_task_init_states(number))
        self.task_description = suite.get_task(number).language
        self.stored_starts, self._max_episode_steps = len(self._starts), episode_length
        self._settling = np.zeros((settling_ticks, _ACTION_DIM))
        self._settling[:, -1] = -1 if opens_gripper else 0
        self._cameras = dict(_CAMERAS)
        if not wrist_camera:
            del self._cameras[libero.WRIST_CAMERA]
        self.metadata = {"render_fps": _TICKS_PER_SECOND, "render_modes": ["rgb_array"]}
        self.render_mode = render_mode
        image = gym.spaces.Box(0, 255, (observation_height, observation_width, 3), np.uint8)
        state = gym.spaces.Box(-np.inf, np.inf, (_STATE_DIM,))
        self.observation_space: Any = gym.spaces.Dict(
            {**dict.fromkeys(self._cameras, image), libero.STATE: state}
        )
        self.action_space = gym.spaces.Box(-1, 1, (_ACTION_DIM,))
        self._shortcuts, self._samplers = Shortcuts(), SamplersOfTheFirstReset()
        with self._shortcuts.in_place():
            self._env = OffScreenRenderEnv(
                bddl_file_name=suite.get_task_bddl_file_path(number),
                camera_names=list(self._cameras.values()),
                camera_heights=observation_height,
                camera_widths=observation_width,
                ignore_done=True,
            )
        self._shortcuts.take_over_ticks_of(self._env.env)

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[_Observation, dict[str, Any]]:
        self._samplers.restore(self._env.env)
        self._env.seed(seed if self._furniture_seed is None else self._furniture_seed)
        with self._shortcuts.in_place():
            self._env.reset()
        raw = self._env.set_init_state(self._starts[(seed or 0) % len(self._starts)])
        for action in self._settling:
            raw, *_ = self._env.step(action)
        self._ticks = 0
        return self._observation(raw), {"is_success": False}

    def step(self, action: Array) -> tuple[_Observation, float, bool, bool, dict[str, Any]]:
        raw, _, is_solved, _ = self._env.step(action)
        self._ticks += 1
        ends = bool(is_solved), self._ticks >= self._max_episode_steps
        return self._observation(raw), float(is_solved), *ends, {"is_success": bool(is_solved)}

    def _observation(self, raw: dict[str, Array]) -> _Observation:
        pose = raw["robot0_eef_pos"], quat2axisangle(raw["robot0_eef_quat"].copy())
        state = np.concatenate([*pose, raw["robot0_gripper_qpos"]], dtype=np.float32)
        blank = {key: raw[f"{camera}_image"] for key, camera in self._cameras.items()}
        return blank | {libero.STATE: state}

    def render_cameras(self) -> _Observation:
        """They are turned by half a circle, as in the datasets that policies were tuned on."""
        return {
            key: self._shortcuts.picture(camera)[::-1, ::-1].copy()
            for key, camera in self._cameras.items()
        }

    def render(self) -> Any:
        return self.render_cameras()[libero.MAIN_CAMERA]

    def close(self) -> None:
        self._env.close()
        self._shortcuts.close()


def _find(name: str, task_id: int) -> tuple[Any, int]:
    """LIBERO's suite that holds the task, and the task's number in it."""
    count = libero.task_count(name)
    if not count:
        known = [*libero.TASK_COUNTS, libero.ALL_SUITES]
        raise InputError(f"env-kwargs: task: LIBERO has no suite {name!r}; {suggest(name, known)}")
    if task_id not in range(count):
        raise InputError(f"env-kwargs: task_id: {name} has the tasks 0-{count - 1}, not {task_id}.")
    tasks = [
        (suite, number)
        for suite, size in libero.TASK_COUNTS.items()
        for number in range(size)
        if name in (suite, libero.ALL_SUITES)
    ]
    with contextlib.redirect_stdout(io.StringIO()):  # LIBERO prints the order of its tasks
        return benchmark.get_benchmark(tasks[task_id][0])(), tasks[task_id][1]
