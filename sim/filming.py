"""Play an episode's actions again, and take pictures on the way."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import mujoco
import numpy as np

from grpo_probe.arrays import Array, is_image, leaves
from grpo_probe.errors import InputError
from grpo_probe.factories import is_factory, load_callable
from grpo_probe.sim.config import LEROBOT_PREFIX, PICK_PLACE_ID, Task
from grpo_probe.sim.messages import Moment
from grpo_probe.sim.rendering import Renderer, working_backend
from grpo_probe.sim.simulator import Simulator


def film(
    task: Task, seed: int, chunks: Sequence[tuple[Array, bool]], ticks_per_frame: int
) -> Iterator[Array]:
    """Yield (height, width, 3) frames of chunks of (actions, hold_still), to the episode's end."""
    working_backend()
    simulator = Simulator(_with_render_mode(task))
    try:
        moment = simulator.reset(seed)
        photograph = _camera(simulator, task, moment)
        yield photograph(moment)
        ticks = [(action, hold) for actions, hold in chunks for action in actions]
        for tick, (action, hold_still) in enumerate(ticks, start=1):
            before, moment = moment, simulator.advance(action[None], hold_still)
            if moment.outcome is not None:
                yield photograph(before)  # an ended episode has no observation
                return
            if tick % ticks_per_frame == 0:
                yield photograph(moment)
    finally:
        simulator.close()


def _with_render_mode(task: Task) -> Task:
    if task.env.startswith(LEROBOT_PREFIX):  # its config sets the mode
        return task
    if task.env == PICK_PLACE_ID:  # no policy looks on
        task = replace(task, env_kwargs=task.env_kwargs | {"cameras": False})
    factory = load_callable(task.env, "env") if is_factory(task.env) else None
    if factory and "render_mode" not in inspect.signature(factory).parameters:
        return task
    return replace(task, env_kwargs=task.env_kwargs | {"render_mode": "rgb_array"})


def _camera(simulator: Simulator, task: Task, start: Moment) -> Callable[[Moment], Array]:
    env = simulator.env
    if env.render_mode == "rgb_array":
        return lambda _: np.asarray(env.render())
    if isinstance(data := getattr(env.unwrapped, "data", None), mujoco.MjData):
        model = getattr(env.unwrapped, "model")  # noqa: B009
        renderer = Renderer(model, 240, 320)
        return lambda _: renderer.render(model, data, None)
    for path, array in leaves(start.observation):
        if is_image(array) and array.dtype == np.uint8 and array.shape[2] == 3:
            return lambda moment: dict(leaves(moment.observation))[path]
    raise InputError(f'env: {task.env} cannot be filmed; let it take render_mode="rgb_array".')
