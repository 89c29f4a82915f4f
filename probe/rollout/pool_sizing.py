"""Measure what an env takes, and start as many workers and envs as fit in memory."""

from collections.abc import Callable

from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.sim import memory
from grpo_probe.sim.memory import PoolSize
from grpo_probe.sim.pool import Pool
from grpo_probe.sim.start import Start

_MOST_ENVS_PER_SLOT = 4  # two in each lane, of the cell that is ending and of the next


def size_pool(
    plan: Plan,
    settings: WorkerSettings,
    pool: Pool,
    share_of_machine: float,
    free_gpu_bytes: int | None,
    log: Callable[[str], object],
) -> None:
    """Grow a pool of one worker to what fits in memory, and say if that holds it back."""
    max_envs = settings.max_envs or max(_MOST_ENVS_PER_SLOT * plan.batch_width, settings.workers)
    most = PoolSize(min(settings.workers, max_envs), max_envs)
    if free_gpu_bytes is not None and settings.max_envs is None and pool.env_info().has_cameras:
        fitting = memory.size_for_renderers(most, len(plan.tasks), free_gpu_bytes)
        if fitting != most:
            log(
                f"Renderers share the policy's GPU, with {free_gpu_bytes / 1e9:.3g} GB free. "
                f"So at most {fitting.max_envs} envs run at once, on {fitting.workers} workers."
            )
        most = fitting
    # The second env is of the last task, since close ones share more.
    starts = [Start(plan.seeds[0], task) for task in (plan.tasks[0], plan.tasks[-1])]
    footprint = pool.footprint(starts) if settings.max_envs is None else None
    if footprint is None:
        pool.grow(most)
        return
    free = share_of_machine * memory.free_bytes() + footprint.held_bytes
    pool.grow(memory.pool_size(footprint, free, most, "workers" in settings.model_fields_set))
    if pool.size == most:
        return
    worker_gb, env_gb = footprint.worker_bytes / 1e9, footprint.env_bytes / 1e9
    log(
        f"An env takes {env_gb:.2g} GB, a worker {worker_gb:.2g} GB more, and {free / 1e9:.3g} GB "
        f"is free. So {pool.size.max_envs} envs run at once, on {pool.size.workers} workers; "
        "--max-envs sets that, and changes no row."
    )
