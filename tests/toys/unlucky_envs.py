"""Envs that crash, hang or stall. They keep count in a folder, since their process may die."""

import os
import signal
import time
from pathlib import Path

from tests.toys.envs import Reach


class Unlucky(Reach):
    """At seed 2 it meets its fate, once for each file that it can take from `folder`."""

    def __init__(self, fate="", folder=None, pause_s=0.0):
        self.fate, self.folder, self.pause_s = fate, folder and Path(folder), pause_s

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        time.sleep(self.pause_s)
        return super().reset(seed=seed)

    def step(self, action):
        if self.folder and self.seed == 2 and self.ticks_left == 5 and self._takes_a_file():
            if self.fate == "raise":
                raise RuntimeError("the gearbox fell off")
            if self.fate == "hang":
                sum(range(10**15))  # native code, which holds the interpreter's lock
            os.kill(os.getpid(), {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP}[self.fate])
        return super().step(action)

    def _takes_a_file(self):
        for path in self.folder.iterdir():
            try:
                return path.unlink() or True
            except FileNotFoundError:
                continue
        return False


class FailsToClose(Reach):
    def close(self):
        raise OSError("the window\nwould not shut")
