"""Play an episode's actions again, and take pictures on the way."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from grpo_probe.arrays import Array, is_image, leaves
from grpo_probe.errors import InputError
from grpo_probe.factories import is_factory, load_callable
from grpo_probe.sim.bundled import BUNDLED_TASK
from grpo_probe.sim.config import LEROBOT_PREFIX, EnvConfig
from grpo_probe.sim.messages import TimeStep
from grpo_probe.sim.physics import is_mujoco_data
from grpo_probe.sim.rendering import Renderer, working_backend
from grpo_probe.sim.simulator import Simulator
from grpo_probe.sim.start import Start


def film(
    config: EnvConfig, start: Start, chunks: Sequence[tuple[Array, bool]], ticks_per_frame: int
) -> Iterator[Array]:
    """Yield (height, width, 3) frames of chunks of (actions, hold_still), to the episode's end."""
    working_backend()
    simulator = Simulator(_with_render_mode(config), start.task)
    try:
        timestep = simulator.reset(start.seed)
        photograph = _camera(simulator, config, timestep)
        yield photograph(timestep)
        ticks = [(action, hold) for actions, hold in chunks for action in actions]
        for tick, (action, hold_still) in enumerate(ticks, start=1):
            before, timestep = timestep, simulator.advance(action[None], hold_still)
            if timestep.outcome is not None:
                yield photograph(before)  # an ended episode has no observation
                return
            if tick % ticks_per_frame == 0:
                yield photograph(timestep)
    finally:
        simulator.close()


def _with_render_mode(config: EnvConfig) -> EnvConfig:
    if config.env.startswith(LEROBOT_PREFIX):  # LeRobot's own config sets the render mode
        return config
    if config.env == BUNDLED_TASK.id:  # no policy needs its cameras now
        config = replace(config, env_kwargs=config.env_kwargs | {"cameras": False})
    factory = load_callable(config.env, "env") if is_factory(config.env) else None
    if factory and "render_mode" not in inspect.signature(factory).parameters:
        return config
    return replace(config, env_kwargs=config.env_kwargs | {"render_mode": "rgb_array"})


def _camera(
    simulator: Simulator, config: EnvConfig, first: TimeStep
) -> Callable[[TimeStep], Array]:
    env = simulator.env
    if env.render_mode == "rgb_array":
        return lambda _: np.asarray(env.render())
    model = getattr(env.unwrapped, "model", None)
    data = getattr(env.unwrapped, "data", None)
    if model is not None and is_mujoco_data(data):
        renderer = Renderer(model, 240, 320)
        return lambda _: renderer.render(model, data, None)
    for path, array in leaves(first.observation):
        if is_image(array) and array.dtype == np.uint8 and array.shape[2] == 3:
            return lambda timestep: dict(leaves(timestep.observation))[path]
    raise InputError(f'env: {config.env} cannot be filmed; let it take render_mode="rgb_array".')
