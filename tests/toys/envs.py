"""A cheap env for tests that are not about physics. It imports no torch."""

import gymnasium as gym
import numpy as np


class Reach(gym.Env):
    """Move a point towards the origin. The episode's length depends on the seed."""

    metadata = {"render_fps": 10}  # noqa: RUF012
    action_space = gym.spaces.Box(-1.0, 1.0, (2,))
    observation_space = gym.spaces.Box(-100.0, 100.0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(1, 2, 2)
        self.ticks_left = int(self.np_random.integers(12, 20))
        return self.position.astype(np.float32), {}

    def step(self, action):
        before = np.linalg.norm(self.position)
        self.position = self.position + 0.1 * action
        self.ticks_left -= 1
        distance = float(np.linalg.norm(self.position))
        info = {"is_success": distance < 0.9, "distance": distance}
        return self.position.astype(np.float32), before - distance, False, not self.ticks_left, info


class Raises(Reach):
    def step(self, action):
        raise RuntimeError("the gearbox fell off")


class NoSuccessSignal(Reach):
    def step(self, action):
        return *super().step(action)[:4], {}


class SignalsOnlySuccess(Reach):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info if info["is_success"] else {}


class RecordsActions(Reach):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | {"last_action": float(action[0])}


class ShowsItsPosition(Reach):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, info | dict(zip("xy", self.position, strict=True))


class Aim(Reach):
    """One tick, scored by how near the action is to (-0.5, -0.5)."""

    def step(self, action):
        miss = float(np.linalg.norm(action + 0.5))
        return self.position.astype(np.float32), -miss, True, False, {"is_success": miss < 0.2}


class RaisesOnSome(Reach):
    def reset(self, *, seed=None, options=None):
        if seed % 4 == 1:
            raise RuntimeError("no such start")
        return super().reset(seed=seed)


class Chaotic(Reach):
    """Like contact, it magnifies the last bit of an action into another reward."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(np.sin(1e9 * self.position[0])), *rest


class Spills(Reach):
    """It declares diagnostics of its own. A hard first push spills the cup, which costs dearly."""

    def __init__(self, cracked_at=None, declared=None):
        caution = {"code": "spill", "text": "Go gently."}
        crack = {"if_passed": "The cup is whole.", "if_failed": "The cup is cracked."}
        trace = {"name": "level", "label": "level, ml", "ticks_per_second": 10}
        usual = {
            "units": {"_ml": "ml"},
            "events": {"spills": {"column": "spilt", "above": 0, "caution": caution}},
            "guards": {"cracks": {"column": "cracked", "at_least": 1, **crack}},
            "spreads": {"distance_std": "distance"},
            "trace": {"column": "levels", "last": "gain_ml", **trace},
        }
        self.cracked_at = cracked_at
        self.metadata = Reach.metadata | {"grpo_probe": declared or usual}

    def reset(self, *, seed=None, options=None):
        self.spilt, self.cracked = None, seed == self.cracked_at
        return super().reset(seed=seed)

    def step(self, action):
        self.spilt = bool(action[0] < -1) if self.spilt is None else self.spilt
        *rest, info = super().step(action)
        own = {"spilt": self.spilt, "cracked": self.cracked, "levels": np.array([0.0, 1.0])}
        return *rest, info | own | {"gain_ml": -info["distance"] - 20 * self.spilt}


class AimWithLuck(Aim):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"luck": float(np.sin(1e9 * self.position @ action))}


class AimFromOneStart(Aim):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)
