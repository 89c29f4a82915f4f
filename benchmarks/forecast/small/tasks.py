"""Small tasks of a few ticks, on which the forecast's constants are fitted."""

from math import asin, cos, hypot, pi, sin

import numpy as np

from benchmarks.forecast.small.task import Task


class Reach(Task):
    """Steer a point to its goal."""

    actions, ticks, tolerance = 2, 3, 0.15

    def start(self, rng):
        return rng.uniform(-0.6, 0.6, 4)

    def move(self, state, action):
        return *(state[:2] + 0.5 * action), *state[2:]

    def miss(self, state):
        return hypot(*(state[:2] - state[2:]))

    def expert(self, state):
        return 2 * (state[2:] - state[:2])


class Brake(Task):
    """Bring a rolling cart to rest at the origin."""

    actions, ticks, tolerance = 1, 4, 0.2

    def start(self, rng):
        return rng.uniform(-1, 1), rng.uniform(-0.4, 0.4)

    def move(self, state, action):
        speed = state[1] + 0.7 * action[0]
        return state[0] + speed, speed

    def miss(self, state):
        return hypot(*state)

    def expert(self, state):
        return [-(0.8 * state[0] + state[1]) / 0.7]


class Throw(Task):
    """Choose a ball's speed and angle, so that it lands on its mark in a wind."""

    actions, ticks, tolerance = 2, 1, 0.2

    def start(self, rng):
        return rng.uniform(1, 3), rng.uniform(-0.5, 0.5)

    def move(self, state, action):
        speed, angle = 1.5 + 0.5 * action[0], 0.55 + 0.4 * action[1]
        return state[0] - speed**2 * sin(2 * angle) - state[1] * speed * sin(angle), state[1]

    def miss(self, state):
        return abs(state[0])

    def expert(self, state):
        angle, drift = asin(1) / 2, state[1] * sin(pi / 4)
        speed = (-drift + (drift**2 + 4 * state[0]) ** 0.5) / 2
        return 2 * (speed - 1.5), (angle - 0.55) / 0.4


class Arm(Task):
    """Turn two joints until the tip is on its goal."""

    actions, ticks, tolerance = 2, 4, 0.2

    def start(self, rng):
        joints = rng.uniform((-1, 0.9), (1, 2.1))
        return *joints, *self._tip(joints + rng.uniform(-0.8, 0.8, 2))

    def _tip(self, joints):
        first, both = joints[0], joints[0] + joints[1]
        return np.array([cos(first) + cos(both), sin(first) + sin(both)])

    def move(self, state, action):
        return *(state[:2] + 0.4 * action), *state[2:]

    def miss(self, state):
        return hypot(*(self._tip(state) - state[2:]))

    def expert(self, state):
        (x, y), both = self._tip(state), state[0] + state[1]
        jacobian = np.array([[-y, -sin(both)], [x, cos(both)]])
        damped = jacobian.T @ jacobian + 0.02 * np.eye(2)
        return np.linalg.solve(damped, jacobian.T @ (state[2:] - (x, y))) / 0.4


class Regulator(Task):
    """Hold an unstable linear system of eight values at zero."""

    actions, ticks, tolerance = 8, 3, 0.5
    _DYNAMICS = 1.1 * np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]

    def start(self, rng):
        return rng.normal(0, 0.5, 8)

    def move(self, state, action):
        return self._DYNAMICS @ state + 0.7 * action

    def miss(self, state):
        return hypot(*state)

    def expert(self, state):
        return -self._DYNAMICS @ state / 0.7


class Gate(Task):
    """Pass through the gap in a wall to a goal. Whatever hits the wall sticks to it."""

    actions, ticks, tolerance = 2, 4, 0.25

    def start(self, rng):
        return -0.9, rng.uniform(-0.5, 0.5), rng.uniform(-0.3, 0.3), 0

    def move(self, state, action):
        x, y, gap, is_stuck = state
        new_x, new_y = state[:2] + 0.6 * action
        if is_stuck:
            return state
        if x < 0 <= new_x and abs((at := y - x * (new_y - y) / (new_x - x)) - gap) > 0.12:
            return 0, at, gap, 1
        return new_x, new_y, gap, 0

    def miss(self, state):
        return hypot(state[0] - 0.9, state[1] - state[2])

    def expert(self, state):
        return min(0.5, 0.9 - state[0]) / 0.6, (state[2] - state[1]) / 0.6


class Hover(Task):
    """Stay at the origin in a steady wind. It shows how a longer episode changes the pace."""

    actions, ticks, tolerance = 2, 16, 0.15

    def start(self, rng):
        return *rng.uniform(-0.3, 0.3, 2), *rng.uniform(-0.6, 0.6, 2)

    def move(self, state, action):
        return *(state[:2] + 0.15 * (action + state[2:])), *state[2:]

    def miss(self, state):
        return hypot(*state[:2])

    def expert(self, state):
        return -state[2:] - 0.8 * state[:2]


TASKS = Reach, Brake, Throw, Arm, Regulator, Gate
