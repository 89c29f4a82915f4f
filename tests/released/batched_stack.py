"""The batched env of the stored fixtures. Its hash is in those, so never edit this file."""

import gymnasium as gym

from tests.released.stack import Walk


def walks(num_envs):
    return gym.vector.SyncVectorEnv([Walk] * num_envs)
