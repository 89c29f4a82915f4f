"""How many workers and envs fit in this machine's memory."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import psutil

# The rest is for the policy's activations and gradients, and for the oracles' extra processes.
_SHARE_OF_FREE_MEMORY = 0.7
RENDERER_BYTES = 0.5e9  # of a GPU, for each worker and each task that it has an env of
_SHARE_FOR_RENDERERS = 0.25


class Footprint(NamedTuple):
    worker_bytes: int  # with no env
    env_bytes: int
    held_bytes: int = 0  # what the pool holds already, and so has at its disposal


class PoolSize(NamedTuple):
    workers: int
    max_envs: int


def process_bytes(pid: int) -> int:
    """The resident memory of a process and its children, or 0 if it is gone."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])
    return 0


def free_bytes() -> int:
    """What the machine has available, within the limits of a container or a Slurm job."""
    free = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
        for group in (Path("/sys/fs/cgroup", each) for each in [Path(own), *Path(own).parents]):
            with contextlib.suppress(OSError, ValueError):  # a group with no limit says "max"
                words = (group / "memory.stat").read_text().split()
                used = int(words[words.index("anon") + 1])  # cached files can be dropped
                free.append(int((group / "memory.max").read_text()) - used)
    return min(free)


def pool_size(
    footprint: Footprint, free: float, most: PoolSize, keeps_workers: bool = False
) -> PoolSize:
    """The largest pool up to `most` that fits. It always has a worker, and an env for each."""
    budget, env_bytes = _SHARE_OF_FREE_MEMORY * free, max(footprint.env_bytes, 1)
    workers = most.workers
    if not keeps_workers:
        workers = min(workers, max(1, int(budget / (footprint.worker_bytes + env_bytes))))
    envs = int((budget - workers * footprint.worker_bytes) / env_bytes)
    return PoolSize(workers, max(workers, min(envs, most.max_envs)))


def most_renderers(size: PoolSize, tasks: int) -> int:
    return min(size.max_envs, size.workers * tasks)


def size_for_renderers(most: PoolSize, tasks: int, free_gpu_bytes: float) -> PoolSize:
    """The largest pool up to `most` whose renderers leave most of the GPU to the policy."""
    allowed = max(1, int(_SHARE_FOR_RENDERERS * free_gpu_bytes / RENDERER_BYTES))
    if most_renderers(most, tasks) <= allowed:
        return most
    return PoolSize(min(most.workers, allowed), most.max_envs if tasks == 1 else allowed)
