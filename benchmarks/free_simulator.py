"""The engine alone: a batched simulator that costs nothing, with 512 slots and a small MLP.

It uses only public names, so that it can time another release too.
"""

import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tyro

import grpo_probe

SLOTS, DRAWS = 512, 8


class Free(gym.vector.VectorEnv):
    single_action_space = gym.spaces.Box(-1.0, 1.0, (4,))
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (16,))

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.never = num_envs, np.zeros(num_envs, bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.state = np.sin(np.outer(seed, np.arange(1, 17))).astype(np.float32)
        return self.state, {}

    def step(self, actions: np.ndarray) -> Any:
        self.state[:, :4] += 0.1 * actions
        return self.state, -np.abs(self.state[:, 0]), self.never, self.never, {}


def steps_a_second(reads: str, waves: int, ticks: int) -> float:
    """Over a whole run's episodes, with their resets and the storing of their rows and vectors."""
    with tempfile.TemporaryDirectory() as out:
        grpo_probe.run(
            policy=f"{Path(__file__).parents[1]}/examples/mlp_head.py:Mlp",
            env=f"{__file__}:Free",
            seeds=range(waves * SLOTS // DRAWS),
            draws=DRAWS,
            std_scales=1,
            max_ticks=ticks,
            batch_width=SLOTS,
            learnability=reads,
            skip_oracles=True,
            out=out,
        )
        took = json.loads(Path(out, "time.json").read_text())
    return took["rollouts"] * ticks / took["rollout_seconds"]


def main(repeats: int = 3, waves: int = 4, ticks: int = 100) -> None:
    for reads in "off", "auto":
        rate = statistics.median(steps_a_second(reads, waves, ticks) for _ in range(repeats))
        print(f"Reads {reads}: {rate:,.0f} steps a second, or {1e6 / rate:.1f} µs a step.")


if __name__ == "__main__":
    tyro.cli(main)
