"""More small tasks of a few ticks, with harder maps from action to outcome."""

from math import asin, atan2, cos, hypot, pi, sin, sqrt, tanh

import numpy as np

from benchmarks.forecast.small.task import Task


def _solved(residuals, size):
    """The action that brings the residuals near zero, by a few damped Gauss-Newton steps."""
    action = np.zeros(size)
    for _ in range(5):
        now = np.array(residuals(action))
        slopes = np.array([residuals(action + each) - now for each in 1e-4 * np.eye(size)]) / 1e-4
        action -= np.linalg.solve(slopes @ slopes.T + 0.01 * np.eye(size), slopes @ now)
    return action


class Putt(Task):
    """Roll a ball to its hole across a sloping green."""

    actions, ticks, tolerance = 2, 1, 0.25

    def start(self, rng):
        return rng.uniform((0.9, -0.8, -0.3), (2.4, 0.8, 0.3))

    def move(self, state, action):
        forward, sideways = 1.2 + 0.6 * action[0], 0.9 * action[1]
        speed = hypot(forward, sideways)
        return state[0] - forward * speed, state[1] - (sideways + state[2]) * speed, state[2]

    def miss(self, state):
        return hypot(*state[:2])

    def expert(self, state):
        return _solved(lambda action: self.move(state, action)[:2], 2)


class Billiards(Task):
    """Strike the cue ball so that it knocks another onto a mark. A wide shot moves nothing."""

    actions, ticks, tolerance = 2, 1, 0.25
    _REACH = 0.35  # between the two balls' centres as they touch

    def start(self, rng):
        angle, length = rng.uniform((-0.6, 0.5), (0.6, 1.1))
        return rng.uniform(-0.15, 0.15), length * cos(angle), length * sin(angle)

    def move(self, state, action):
        aim, (ball, x, y) = 0.4 * action[0], state
        off_centre = (ball * cos(aim) - sin(aim)) / self._REACH
        if abs(off_centre) >= 1:
            return state
        angle, length = aim + asin(off_centre), (1 + 0.8 * action[1]) * (1 - off_centre**2)
        return ball, x - length * cos(angle), y - length * sin(angle)

    def miss(self, state):
        return hypot(*state[1:])

    def expert(self, state):
        angle = atan2(state[2], state[1])
        aim = atan2(state[0] - self._REACH * sin(angle), 1 - self._REACH * cos(angle))
        return aim / 0.4, (hypot(*state[1:]) / cos(angle - aim) ** 2 - 1) / 0.8


class Grasp(Task):
    """Place, turn and open a gripper over a bar. The worst of its errors counts."""

    actions, ticks, tolerance = 4, 1, 0.22

    def start(self, rng):
        return rng.uniform(-0.7, 0.7, 4)

    def move(self, state, action):
        x, y, yaw, width = state - action
        turn = 2 * state[2]
        return 0.5 * (x * cos(turn) + y * sin(turn)), y * cos(turn) - x * sin(turn), yaw, width / 2

    def miss(self, state):
        return np.abs(state).max()

    def expert(self, state):
        return state


class Tentacle(Task):
    """Bend six joints at once, so that the tip touches a point."""

    actions, ticks, tolerance = 6, 1, 0.16

    def start(self, rng):
        return self._tip(rng.uniform(-0.7, 0.7) + rng.uniform(-0.3, 0.3, 6))

    def _tip(self, bends):
        angles = np.cumsum(0.25 + 0.3 * bends)
        return 0.4 * np.array([np.cos(angles).sum(), np.sin(angles).sum()])

    def move(self, state, action):
        return state - self._tip(action)

    def miss(self, state):
        return hypot(*state)

    def expert(self, state):
        return _solved(lambda action: self.move(state, action), 6)


class Pour(Task):
    """Tilt a jug twice to pour out a measure. What is poured cannot be taken back."""

    actions, ticks, tolerance = 1, 2, 0.1

    def start(self, rng):
        return rng.uniform(0.4, 1), rng.uniform(-0.5, 0)

    def move(self, state, action):
        owed, lip = state
        poured = max(action[0] - lip, 0) ** 2
        return owed - poured, lip + 0.4 * poured

    def miss(self, state):
        return abs(state[0])

    def expert(self, state):
        return [state[1] + sqrt(max(state[0], 0) * (0.6 if state[0] > 0.4 else 1))]


class Peg(Task):
    """Line a peg up with its hole. It moves in its own frame, so a turn spoils a shift."""

    actions, ticks, tolerance = 3, 2, 0.2

    def start(self, rng):
        return rng.uniform(-0.8, 0.8, 3)

    def move(self, state, action):
        yaw, (along, across) = state[2] + 0.6 * action[2], 0.6 * action[:2]
        x, y = along * cos(yaw) - across * sin(yaw), along * sin(yaw) + across * cos(yaw)
        return state[0] + x, state[1] + y, yaw

    def miss(self, state):
        return hypot(*state[:2]) + abs(state[2]) / 2

    def expert(self, state):
        x, y, yaw = state
        turn = np.clip(-yaw / 0.6, -1, 1)
        yaw += 0.6 * turn
        return -(x * cos(yaw) + y * sin(yaw)) / 0.6, (x * sin(yaw) - y * cos(yaw)) / 0.6, turn


class Catch(Task):
    """Get a sluggish paddle under a ball that flies on."""

    actions, ticks, tolerance = 2, 2, 0.25

    def start(self, rng):
        return *rng.uniform(-0.7, 0.7, 2), *rng.uniform(-0.25, 0.25, 2), 2

    def move(self, state, action):
        drift = state[2:4] - [0.7 * tanh(each) for each in action]
        return *(state[:2] + drift), *drift, state[4] - 1

    def miss(self, state):
        return hypot(*state[:2])

    def expert(self, state):
        wanted = (state[:2] / state[4] + state[2:4]) / 0.7
        return np.arctanh(np.clip(wanted, -0.76, 0.76))


class Crane(Task):
    """Move a trolley to its place, and leave its load hanging still."""

    actions, ticks, tolerance = 1, 3, 0.2
    _SWING = 2 * pi / 3  # of the load in one tick

    def start(self, rng):
        return rng.uniform(-0.9, 0.9), *rng.uniform(-0.1, 0.1, 2), 3

    def move(self, state, action):
        shift, turn = 0.5 * action[0], self._SWING
        lag, speed = state[1] - shift, state[2]
        swung = lag * cos(turn) + speed * sin(turn), speed * cos(turn) - lag * sin(turn)
        return state[0] + shift, *swung, state[3] - 1

    def miss(self, state):
        return hypot(*state[:3])

    def expert(self, state):
        def ending(plan):
            now = state
            for action in plan:
                now = self.move(now, [action])
            return now[:3]

        return _solved(ending, int(state[3]))[:1]


TASKS = Putt, Billiards, Grasp, Tentacle, Pour, Peg, Catch, Crane
