"""Measure what an env takes, and start as many workers and envs as fit in memory."""

from collections.abc import Callable

from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim import memory
from grpo_probe.sim.memory import Footprint, PoolSize
from grpo_probe.sim.messages import Release, Reset
from grpo_probe.sim.pool import WorkerPool, ask
from grpo_probe.sim.start import Start

_MOST_ENVS_PER_SLOT = 4  # two in each lane, of the cell that is ending and of the next


def size_pool(
    plan: Plan,
    settings: WorkerSettings,
    pool: WorkerPool,
    share_of_machine: float,
    log: Callable[[str], object],
) -> None:
    """Grow a pool of one worker to what fits in memory, and say if that holds it back."""
    max_envs = settings.max_envs or max(_MOST_ENVS_PER_SLOT * plan.batch_width, settings.workers)
    most = PoolSize(min(settings.workers, max_envs), max_envs)
    if settings.max_envs is not None:
        pool.grow(most)
        return
    footprint = _footprint(plan, pool)
    free = share_of_machine * memory.free_bytes() + pool.first_worker_bytes()
    pool.grow(memory.pool_size(footprint, free, most, "workers" in settings.model_fields_set))
    if pool.size == most:
        return
    worker_gb, env_gb = (each / 1e9 for each in footprint)
    log(
        f"An env takes {env_gb:.2g} GB, a worker {worker_gb:.2g} GB more, and {free / 1e9:.3g} GB "
        f"is free. So {pool.size.max_envs} envs run at once, on {pool.size.workers} workers; "
        "--max-envs sets that, and changes no row."
    )


def _footprint(plan: Plan, pool: WorkerPool) -> Footprint:
    """What a second env adds to a worker. It is of the last task, since close ones share more."""
    sizes, episode_ids = [], [pool.new_episode_id() for _ in range(2)]
    for episode_id, task in zip(episode_ids, (plan.tasks[0], plan.tasks[-1]), strict=True):
        ask(pool, Reset(episode_id, Start(plan.seeds[0], task), own_env=True))
        sizes.append(pool.first_worker_bytes())
    for episode_id in episode_ids:
        ask(pool, Release(episode_id))
    env_bytes = max(0, sizes[1] - sizes[0])
    return Footprint(max(0, sizes[0] - env_bytes), env_bytes)
