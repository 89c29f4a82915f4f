"""LeRobot's env configs, named as `lerobot:TYPE`."""

import contextlib
import importlib
import io
from collections.abc import Callable, Mapping
from typing import Any, Protocol, cast, runtime_checkable

import gymnasium as gym
import numpy as np

from grpo_probe.arrays import Array
from grpo_probe.errors import InputError, first_few
from grpo_probe.extras import require_extra
from grpo_probe.sim.libero.samplers import SamplersOfTheFirstReset
from grpo_probe.sim.robosuite_contexts import silence_greeting

# LeRobot asks this attribute of each of its envs, and has no public name for it. Gymnasium's
# TimeLimit has the same one.
STEP_LIMIT_ATTRIBUTE = "_max_episode_steps"
_OWN_KWARGS = ("task_id", "settling_ticks")


@runtime_checkable
class _Libero(Protocol):
    init_state_id: int | None
    is_libero_plus: bool
    num_steps_wait: int
    camera_name: list[str]
    camera_name_mapping: dict[str, str]
    _init_states: Array | None
    _env: Any

    def _ensure_env(self) -> None: ...


class _Canonical(gym.ObservationWrapper[Any, Any, Any]):
    """Observations under LeRobot's feature names, as its own evaluation hands them to a policy."""

    def __init__(self, env: gym.Env[Any, Any], convert: Callable[[Any], Any], fps: float) -> None:
        super().__init__(env)
        self._convert = convert
        self._samplers = SamplersOfTheFirstReset()
        self.metadata = env.metadata | {"render_fps": fps}
        self.observation_space = gym.spaces.Dict(
            {
                name: gym.spaces.Box(0, 255, array.shape, np.uint8)
                if array.dtype == np.uint8
                else gym.spaces.Box(-np.inf, np.inf, array.shape)
                for name, array in convert(env.observation_space.sample()).items()
            }
        )
        inner = self.unwrapped
        if isinstance(inner, _Libero) and inner._init_states is not None:
            self.stored_starts = len(inner._init_states)

    def observation(self, observation: Any) -> Any:
        return self._convert(observation)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        inner = self.unwrapped
        if isinstance(inner, _Libero):
            inner.init_state_id = seed  # it would choose by counting its resets
            self._prepare(inner)
        return super().reset(seed=seed, options=options)

    def _prepare(self, libero: _Libero) -> None:
        libero._ensure_env()
        self._samplers.restore(libero._env.env)


class _LiberoOnDemand(_Canonical):
    """It renders only in `render_cameras`."""

    def __init__(self, env: gym.Env[Any, Any], convert: Callable[[Any], Any], fps: float) -> None:
        from grpo_probe.sim.libero.shortcuts import Shortcuts

        super().__init__(env, convert, fps)
        self._shortcuts, self._libero = Shortcuts(), cast(_Libero, env.unwrapped)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        with self._shortcuts.in_place():
            return super().reset(seed=seed, options=options)

    def _prepare(self, libero: _Libero) -> None:
        super()._prepare(libero)
        self._shortcuts.take_over_ticks_of(libero._env.env)

    def render_cameras(self) -> dict[str, Array]:
        names = self._libero.camera_name_mapping
        pixels = {
            names[each]: self._shortcuts.picture(each.removesuffix("_image"))
            for each in self._libero.camera_name
        }
        return dict(self._convert({"pixels": pixels}))

    def render(self) -> Any:
        return next(iter(self.render_cameras().values()))

    def close(self) -> None:
        super().close()
        self._shortcuts.close()


def lerobot_config(kind: str, env_kwargs: Mapping[str, Any]) -> Any:
    """LeRobot's config of an env. All of `env_kwargs` but our own two are its fields."""
    require_extra("lerobot", "env")
    from lerobot.configs.parser import load_plugin
    from lerobot.envs.factory import make_env_config

    fields = {key: value for key, value in env_kwargs.items() if key not in _OWN_KWARGS}
    load_plugin(fields.pop("discover_packages_path", "grpo_probe.sim.lerobot_plugin"))
    return make_env_config(kind, **fields)


def make_lerobot_env(
    kind: str, task_id: int | None = None, settling_ticks: int | None = None, **settings: Any
) -> gym.Env[Any, Any]:
    """One task of a config. `settings` are the config's fields."""
    config = lerobot_config(kind, settings)
    from lerobot.sim.config import SimConfig, SimSettings

    sim = SimSettings(**config.sim_settings())
    silence_greeting()
    integration = importlib.import_module(f"lerobot.sim.integrations.{sim.type}")
    with contextlib.redirect_stdout(io.StringIO()):
        suites = integration.env_fns(task=sim.task, n_envs=1, **sim.kwargs)
    tasks = [(suite, number) for suite in suites for number in suites[suite]]
    chosen = [(suite, number) for suite, number in tasks if task_id in (None, number)]
    if len(chosen) != 1:
        held = "; ".join(f"{name} has task_id {first_few(suites[name], 10)}" for name in suites)
        raise InputError(
            f"env: {len(chosen)} tasks of {kind} fit these env-kwargs ({held}). Name one suite as "
            "task=NAME, and its tasks with --suite task_id=0-9 or the env-kwarg task_id=N."
        )
    suite, number = chosen[0]
    env = suites[suite][number][0]()
    # These envs leave their time limit to LeRobot's evaluation loop, so it is applied here.
    inner = env.unwrapped
    limit = step_limit(inner)
    if limit is not None:
        env = gym.wrappers.TimeLimit(env, limit)
    if settling_ticks is not None:
        if not isinstance(inner, _Libero):
            raise InputError(f"env-kwargs: settling_ticks is for LIBERO, and not for {kind}.")
        inner.num_steps_wait = settling_ticks
    # LIBERO-plus adds noise to its pictures as it steps, so they cannot be drawn later.
    is_on_demand = isinstance(inner, _Libero) and not inner.is_libero_plus
    wrapper = _LiberoOnDemand if is_on_demand else _Canonical
    return wrapper(env, integration.canonical_observation, SimConfig.resolve(sim, suite).fps)


def step_limit(env: gym.Env[Any, Any]) -> int | None:
    """The limit that a wrapper or the env itself states, which `env.spec` need not show."""
    if not env.has_wrapper_attr(STEP_LIMIT_ATTRIBUTE):
        return None
    limit = env.get_wrapper_attr(STEP_LIMIT_ATTRIBUTE)
    return int(limit) if isinstance(limit, int | np.integer) and limit > 0 else None
