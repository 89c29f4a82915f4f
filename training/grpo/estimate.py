"""Project a pilot's time and memory from one step of it, which is then thrown away."""

import math
import resource
import time
from typing import Literal

import psutil
import torch
from pydantic import BaseModel

from grpo_probe.arrays import leaves
from grpo_probe.policies.parameters import count_of, is_large_in_all
from grpo_probe.training.grpo.folder import FrozenTraining
from grpo_probe.training.grpo.forecast import groups_to_probe
from grpo_probe.training.grpo.loop import TrainingLoop
from grpo_probe.training.grpo.training_setup import TrainingSetup
from grpo_probe.training.grpo.workload import workload

_REPORT_SECONDS = 3.0
_REPORT_BYTES = 100e6  # what drawing it adds
# The best weights and the state as it is saved, less the two that the timed step held.
_MORE_COPIES = 3


class TrainingEstimate(BaseModel):
    format: Literal[1] = 1
    training_episodes: int  # with the control's
    evaluation_episodes: int
    episodes: int
    seconds_a_step: float
    start_up_seconds: float
    total_seconds: float
    memory_gb: float  # the peak of the resident sets of the trainer and its workers, summed
    gpu_memory_gb: float | None


def estimate_pilot(
    setup: TrainingSetup, frozen: FrozenTraining, start_up_s: float
) -> TrainingEstimate:
    """A head that is large or has cameras is timed on only as many groups as fill its batch."""
    settings, groups = frozen.settings, frozen.settings.groups
    if is_large_in_all(setup.head.policy) or setup.stack.pool.env_info().has_cameras:
        groups = min(groups, math.ceil(2 * setup.plan.batch_width / setup.plan.draws))
    loop = TrainingLoop(setup, settings.model_copy(update={"groups": groups}))
    episodes = loop.sample()
    update_s = []
    for _ in range(2):  # the first warms torch up, and searches for its step size
        started = time.monotonic()
        loop.rehearse(episodes)
        update_s.append(time.monotonic() - started)
    times_more = settings.groups / groups
    arms = 2 if settings.control else 1
    work = workload(setup, settings, [range(settings.steps)] * arms)
    probed = groups_to_probe(frozen) * setup.plan.draws
    work = work._replace(evaluation_episodes=work.evaluation_episodes + probed)
    start_up_s += max(0, update_s[0] - update_s[1])
    updating_s = update_s[1] * times_more
    observed = [leaf for each in episodes if each.calls for leaf in leaves(each.calls.observations)]
    # The last batch is still held while the next is sampled.
    more_bytes = (2 * times_more - 1) * sum(array.nbytes for _, array in observed)
    more_bytes += 4 * (_MORE_COPIES + 2 * settings.lag) * count_of(setup.parameters.values())
    device = next(iter(setup.parameters.values())).device
    gpu_gb = torch.cuda.max_memory_reserved(device) / 1e9 if device.type == "cuda" else None
    work_s = work.episodes * setup.episode_s + work.steps * updating_s
    return TrainingEstimate(
        training_episodes=work.training_episodes,
        evaluation_episodes=work.evaluation_episodes,
        episodes=work.episodes,
        seconds_a_step=settings.groups * setup.plan.draws * setup.episode_s + updating_s,
        start_up_seconds=start_up_s,
        total_seconds=start_up_s + work_s + _REPORT_SECONDS,
        memory_gb=(_resident_bytes() + more_bytes + _REPORT_BYTES) / 1e9,
        gpu_memory_gb=gpu_gb,
    )


def _resident_bytes() -> int:
    """This process's peak, since an update frees most of what it takes, and the workers' now."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1024 if psutil.LINUX else 1)
    return peak + sum(each.memory_info().rss for each in psutil.Process().children(recursive=True))
