"""Which starts a training uses, and the check that it is measured on others."""

from collections.abc import Sequence

import numpy as np

from grpo_probe.errors import ProbeError
from grpo_probe.probe.checks import Check
from grpo_probe.sim.messages import Crash, Release, Reset, start_digest
from grpo_probe.sim.pool import Pool
from grpo_probe.sim.start import Start
from grpo_probe.training.grpo.settings import TrainSettings

_FIRST_HELD_OUT_SEED = 1_000_000
_FIRST_TRAINING_SEED = 2_000_000


def held_out_starts(count: int) -> list[Start]:
    return [Start(_FIRST_HELD_OUT_SEED + number) for number in range(count)]


def training_starts(data_seed: int, step: int, groups: int) -> list[Start]:
    """No seed comes twice in a run or is held out, and all stay under 2**31, as some envs need."""
    first = _FIRST_TRAINING_SEED + int(np.random.default_rng(data_seed).integers(2**30))
    return [Start(first + step * groups + group) for group in range(groups)]


def check_starts(pool: Pool, settings: TrainSettings, at_once: int) -> list[Check]:
    """Reset the env at each seed, since other seeds need not give other starts."""

    def of_arm(data_seed: int, steps: int) -> list[str]:
        starts = [s for n in range(steps) for s in training_starts(data_seed, n, settings.groups)]
        return _digests(pool, starts, at_once)

    ours, theirs = of_arm(settings.data_seed, settings.steps), of_arm(settings.data_seed + 1, 1)
    held_out = _digests(pool, held_out_starts(settings.held_out_seeds), at_once)
    shared = sum(map(set(ours).__contains__, held_out))
    remedy = "Have the env's reset draw its start from the seed, and show it in the observation."
    held = f"None of the {len(held_out)} held-out starts is one of the {len(ours)} trained on."
    if shared:
        held = (
            f"{shared} of the {len(held_out)} held-out seeds give a start that was trained on, so "
            f"the gain may not carry over to new starts. {remedy}"
        )
    is_ignored = sorted(ours[: settings.groups]) == sorted(theirs)
    arms = "The next data seed gives its first batch other starts."
    if is_ignored:
        arms = (
            f"Data seeds {settings.data_seed} and {settings.data_seed + 1} give the same first "
            f"batch of starts, so such trainings differ only in their noise. {remedy}"
        )
    return [
        Check(name="data-seed", status="failed" if is_ignored else "passed", detail=arms),
        Check(name="held-out", status="failed" if shared else "passed", detail=held),
    ]


def _digests(pool: Pool, starts: Sequence[Start], at_once: int) -> list[str]:
    """A hash of each start, from `at_once` envs at a time."""
    digests: dict[Start, str] = {}
    for first in range(0, len(starts), at_once):
        waiting = {pool.new_episode_id(): start for start in starts[first : first + at_once]}
        for episode_id, start in waiting.items():
            pool.submit(Reset(episode_id, start))
        while waiting:
            pool.flush()
            for episode_id, reply in pool.collect(block=True):
                if isinstance(reply, Crash):
                    raise ProbeError(f"at the reset of {waiting[episode_id]}, {reply.error}")
                if reply is None:
                    waiting.pop(episode_id, None)
                else:
                    digests[waiting[episode_id]] = start_digest(reply.observation, reply.state)
                    pool.submit(Release(episode_id))
    return [digests[start] for start in starts]
