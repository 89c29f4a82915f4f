"""Expert chunks to clone, from runs that are pushed off course so that they show recoveries."""

from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array, Observation, stack
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.pick_place.expert import CHUNK_TICKS, Expert

FIRST_SEED = 100_000  # far from the seeds of the registered plan and of the evaluations
_MAX_CHUNKS = 14
_PUSH_UNITS = np.array([1.5, 1.5, 1.5, 2.0, 5.0, 1.5])


class Demonstrations(NamedTuple):
    observations: Observation
    actions: Array  # (n, 30, 6)


def collect_demonstrations(episodes: int) -> Demonstrations:
    """Run noisy chunks, and label each state that they reach with the expert's clean one."""
    env, expert = PickPlaceEnv(), Expert()
    ramp = np.minimum(np.arange(1, CHUNK_TICKS + 1) / 15, 1)[:, None]
    observations, chunks = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + episodes):
        rng = np.random.default_rng([seed, 1])
        clumsiness = rng.uniform(0.1, 1.5)
        observation, _ = env.reset(seed=seed)
        for _ in range(_MAX_CHUNKS):
            observations.append(observation)
            chunks.append(expert.chunk(observation))
            push = clumsiness * _PUSH_UNITS * rng.standard_t(df=4, size=6)
            if env.step_chunk(chunks[-1] + ramp * push).terminated:
                break
            observation = env.observe()
    return Demonstrations(stack(observations), np.stack(chunks))
