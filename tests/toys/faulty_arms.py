"""The bundled task with one planted fault each. Apart, since it loads MuJoCo."""

import numpy as np

from grpo_probe.sim.pick_place.env import PickPlaceEnv


class WearsOutOnContact(PickPlaceEnv):
    """Its fingers get slicker with each episode, which shows only once they touch the boat."""

    def reset(self, *, seed=None, options=None):
        for pad in "fixed_pad", "moving_pad":
            self.model.geom(pad).friction[0] *= 0.99
        return super().reset(seed=seed)


class NoisySensor(PickPlaceEnv):
    def observe(self):
        observation = super().observe()
        observation["agent_pos"] += np.random.default_rng().normal(0, 0.01, 6).astype(np.float32)
        return observation
