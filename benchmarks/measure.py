"""Time a command, and watch the memory of all its processes."""

import contextlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil

GRPO_PROBE = (sys.executable, "-m", "grpo_probe")


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_gb: float  # resident sets summed, so shared libraries count once for each process

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s, {self.cpu_s:.1f} CPU s, {self.peak_gb:.2f} GB"


def median_usage(usages: list[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*usages, strict=True)))


@contextlib.contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Hold this process, and those that it starts, to some of its cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def measure(*command: object) -> Usage:
    before, started, peak_bytes = _children_cpu_s(), time.perf_counter(), 0
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in family))
        time.sleep(min(0.25, 0.02 + (time.perf_counter() - started) / 50))
    if process.returncode != 0:
        raise SystemExit(f"{command} exited with {process.returncode}")
    return Usage(time.perf_counter() - started, _children_cpu_s() - before, peak_bytes / 1e9)


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
