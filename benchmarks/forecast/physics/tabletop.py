"""Small manipulation tasks in MuJoCo, with scripted experts. Workers load this, so no torch.

A hand is driven by its velocity for 48 ticks. The episode then pays minus its miss, in cm.
"""

import math
import os
from typing import Any

import gymnasium as gym
import numpy as np

os.environ.setdefault("MUJOCO_GL", "egl")
import mujoco

CHUNK_TICKS, TICKS, STEPS_A_TICK = 4, 48, 4
IMAGE_SIDE = 40
_TOP_SPEED_M_PER_S = 0.4
_SCENE = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast" gravity="0 {gravity} 0"/>
  <visual>
    <quality offsamples="0" numslices="12" numstacks="2"/><headlight ambient=".7 .7 .7"/>
  </visual>
  <default>
    <joint type="slide"/><velocity kv="40" forcerange="-8 8"/><geom friction="0.4"/>
  </default>
  <worldbody>
    <camera pos="0 0 1" fovy="28"/>
    <body name="target" mocap="true" pos="0 0 -0.03">
      <geom type="cylinder" size="0.03 0.001" rgba="0 1 0 1" contype="0" conaffinity="0"/>
    </body>
    {bodies}
  </worldbody>
  <actuator><velocity joint="x"/><velocity joint="y"/>{actuators}</actuator>
</mujoco>
"""
_HAND_JOINTS = '<joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0" {limit}/>'
_FINGER = f"""<body>{_HAND_JOINTS}
  <geom type="sphere" size="0.015" mass="0.5" rgba="0 0 1 1"/></body>"""
_PUCK = """<body><joint axis="1 0 0" damping="{damping}"/><joint axis="0 1 0" damping="{damping}"/>
  <geom type="sphere" size="0.03" mass="0.1" rgba="1 0 0 1"/></body>"""


def _towards(angle: float) -> np.ndarray:
    return np.array([math.cos(angle), math.sin(angle)])


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)


class Tabletop(gym.Env):
    """`bias_cm` is how far the sensor of the hand is off. A camera replaces all other sensors."""

    bodies: str
    actuators, gravity, actions = "", 0.0, 2
    tolerance_cm: float

    def place(self, rng: np.random.Generator) -> tuple[list[float], np.ndarray]:
        """The positions of the joints, with the hand's first, and that of the target."""
        raise NotImplementedError

    def miss_m(self) -> float:
        raise NotImplementedError

    def expert(self) -> np.ndarray:
        raise NotImplementedError

    def __init__(self, bias_cm: float = 0.0, camera: bool = False) -> None:
        parts = {"bodies": self.bodies, "actuators": self.actuators, "gravity": self.gravity}
        self.model = mujoco.MjModel.from_xml_string(_SCENE.format(**parts))
        self.data, self._bias_m = mujoco.MjData(self.model), bias_cm / 100
        self._renderer = mujoco.Renderer(self.model, IMAGE_SIDE, IMAGE_SIDE) if camera else None
        self.action_space = gym.spaces.Box(-1, 1, (self.actions,))
        size = self.actions if camera else 2 * self.model.nq + 2
        spaces = {"state": gym.spaces.Box(-np.inf, np.inf, (size,))}
        if camera:
            spaces["image"] = gym.spaces.Box(0, 255, (IMAGE_SIDE, IMAGE_SIDE, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(spaces)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:], self.target = self.place(self.np_random)
        self.data.mocap_pos[0, :2] = self.target
        mujoco.mj_forward(self.model, self.data)
        self._ticks, self._seen = 0, self.observe()
        return self._seen, {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.data.ctrl[:] = _TOP_SPEED_M_PER_S * action
        mujoco.mj_step(self.model, self.data, STEPS_A_TICK)
        self._ticks += 1
        if self._ticks % CHUNK_TICKS == 0:  # a policy sees no other tick
            self._seen = self.observe()
        if self._ticks < TICKS:
            return self._seen, 0.0, False, False, {}
        miss_cm = 100 * float(self.miss_m())
        return self._seen, -miss_cm, False, True, {"is_success": miss_cm < self.tolerance_cm}

    def observe(self) -> dict[str, np.ndarray]:
        state = np.concatenate([self.data.qpos, self.data.qvel, self.target], dtype=np.float32)
        state[0] += self._bias_m
        if self._renderer is None:
            return {"state": state}
        self._renderer.update_scene(self.data, 0)
        return {"state": state[: self.actions], "image": self._renderer.render()}


class Push(Tabletop):
    """Push a round puck onto a target, from which it easily slips aside."""

    bodies = _FINGER.format(limit="") + _PUCK.format(damping=4)
    tolerance_cm = 2.0

    def place(self, rng):
        puck, angle = rng.uniform(-0.05, 0.05, 2), rng.uniform(0.3, math.pi - 0.3)
        hand = puck - 0.09 * _towards(angle + rng.uniform(-0.7, 0.7))
        return [*hand, *puck], puck + rng.uniform(0.1, 0.15) * _towards(angle)

    def miss_m(self):
        return np.linalg.norm(self.data.qpos[2:] - self.target)

    def expert(self):
        hand, puck = self.data.qpos[:2], self.data.qpos[2:]
        ahead, distance = _unit(self.target - puck), self.miss_m()
        aside = (puck - hand) - ((puck - hand) @ ahead) * ahead
        forwards = min(8 * distance, 0.45) * math.exp(-np.linalg.norm(aside) / 0.015)
        return (25 * aside + forwards * ahead) * min(1, distance / 0.02) ** 2


class Strike(Tabletop):
    """Knock a puck that slides far onto a target beyond the hand's reach."""

    bodies = _FINGER.format(limit='range="-0.3 -0.12"') + _PUCK.format(damping=0.15)
    tolerance_cm = 2.5

    def place(self, rng):
        puck = np.array([rng.uniform(-0.05, 0.05), -0.11])
        hand = [puck[0] + rng.uniform(-0.04, 0.04), -0.22]
        target = puck + rng.uniform(0.14, 0.24) * _towards(math.pi / 2 + rng.uniform(-0.3, 0.3))
        return [*hand, *puck], target

    def miss_m(self):
        return np.linalg.norm(self.data.qpos[2:] - self.target)

    def expert(self):
        hand, puck = self.data.qpos[:2], self.data.qpos[2:]
        if puck[1] > -0.07:
            return np.zeros(2)
        ahead = _unit(self.target - puck)
        aside = (puck - hand) - ((puck - hand) @ ahead) * ahead
        speed = 3.4 * np.linalg.norm(self.target - puck)
        return 20 * aside + speed * math.exp(-np.linalg.norm(aside) / 0.01) * ahead


class Lift(Tabletop):
    """Seen from the side: grasp a block that stands on the floor, and hold it at a target."""

    bodies = f"""
    <geom type="box" size="1 0.02 0.1" pos="0 -0.14 0" rgba=".4 .4 .4 1"/>
    <body>{_HAND_JOINTS.format(limit="")}
      <geom type="capsule" fromto="-.03 .02 0 -.03 -.01 0" size=".006" mass=".3" rgba="0 0 1 1"/>
      <body><joint name="grip" axis="-1 0 0" range="0 .05" armature=".2"/>
        <geom type="capsule" fromto=".03 .02 0 .03 -.01 0" size=".006" mass=".02" rgba="0 0 1 1"/>
      </body>
    </body>
    <body><joint axis="1 0 0"/><joint axis="0 1 0"/>
      <geom type="box" size=".014 .02 .02" mass=".05" rgba="1 0 0 1"/></body>"""
    actuators, gravity, actions = '<velocity joint="grip" kv="15"/>', -2.0, 3
    tolerance_cm = 2.0

    def place(self, rng):
        block_x = rng.uniform(-0.1, 0.1)
        hand = [block_x + rng.uniform(-0.07, 0.07), rng.uniform(-0.02, 0.02)]
        return [*hand, 0, block_x, -0.1], np.array([block_x + rng.uniform(-0.06, 0.06), 0.0])

    def miss_m(self):
        return np.linalg.norm(self.data.qpos[3:] - self.target)

    def expert(self):
        hand, grip, block = self.data.qpos[:2], self.data.qpos[2], self.data.qpos[3:]
        off_x, off_y = block - hand
        if abs(off_x) > 0.02 or abs(off_y) > 0.02:
            height = 0.05 * min(1, abs(off_x) / 0.015)
            return np.array([15 * off_x, 15 * (off_y + height), -0.3])
        if grip < 0.017:
            return np.array([0, 15 * off_y, 0.5])
        return np.array([*(10 * (self.target - block)).clip(-0.6, 0.6), 0.5])


class Insert(Tabletop):
    """Put a peg to the bottom of a slot that is 6 mm wider than it."""

    bodies = f"""
    <body>{_HAND_JOINTS.format(limit="")}
      <geom type="box" size=".012 .03 .02" mass=".5" rgba="0 0 1 1"/></body>
    <body><joint axis="1 0 0" armature="1e6"/>
      <geom type="box" size=".05 .03 .02" pos="-.065 .1 0" rgba="1 0 0 1" friction="1"/>
      <geom type="box" size=".05 .03 .02" pos=".065 .1 0" rgba="1 0 0 1" friction="1"/></body>"""
    tolerance_cm = 1.5

    def place(self, rng):
        slot_x = rng.uniform(-0.1, 0.1)
        return [rng.uniform(-0.12, 0.12), rng.uniform(-0.2, -0.1), slot_x], np.array([slot_x, 0.1])

    def miss_m(self):
        return np.linalg.norm(self.data.qpos[:2] - self.target)

    def expert(self):
        off_x, off_y = self.target - self.data.qpos[:2]
        return np.array([12 * off_x, min(0.45, 10 * (off_y - min(0.07, 12 * abs(off_x))))])


class Lever(Tabletop):
    """Turn a hinged bar until its tip is at a target."""

    bodies = f"""{_FINGER.format(limit="")}
    <body><joint type="hinge" axis="0 0 1" damping=".05"/>
      <geom type="capsule" fromto="0 0 0 .15 0 0" size=".012" mass=".2" rgba="1 0 0 1"/></body>"""
    tolerance_cm = 1.0

    def place(self, rng):
        angle = rng.uniform(-0.4, 0.4)
        hand = rng.uniform(0.07, 0.15) * _towards(angle - rng.uniform(0.6, 1.0))
        return [*hand, angle], 0.15 * _towards(angle + rng.uniform(0.8, 1.8))

    def miss_m(self):
        return np.linalg.norm(0.15 * _towards(self.data.qpos[2]) - self.target)

    def expert(self):
        hand, left = self.data.qpos[:2], math.atan2(*self.target[::-1]) - self.data.qpos[2]
        outwards = _unit(hand)
        around = np.array([-outwards[1], outwards[0]])
        return 15 * (0.11 - np.linalg.norm(hand)) * outwards + min(0.6, max(0, left)) * around
