"""LIBERO as a user's own factory would give it, drawn by robosuite itself."""

import numpy as np

from grpo_probe.sim import simulator


def make(render):
    from lerobot.sim.integrations.libero import LiberoEnv, _get_suite

    class BySeed(LiberoEnv):
        def reset(self, *, seed=None, options=None):
            self.init_state_id = seed
            return super().reset(seed=seed)

    size = {"observation_height": 64, "observation_width": 64}
    return BySeed(_get_suite("libero_spatial"), 0, "libero_spatial", num_steps_wait=1, **size)


def make_unmended(render):
    simulator.keep_contexts_apart = lambda: None
    return make(render)


class Noise:
    def act(self, observations, rngs):
        return np.stack([rng.uniform(-1, 1, (1, 7)) for rng in rngs])
