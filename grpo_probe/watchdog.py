"""Notice a call that hangs in this process, where it cannot be killed as a worker can."""

import math
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

from grpo_probe.errors import ProbeError

_LOOK_EVERY_SECONDS = 0.25
_GRACE_SECONDS = 10  # for a call in native code, which a signal cannot interrupt
_SIGNAL = signal.SIGVTALRM  # neither Slurm nor test runners use this one


class Hung(BaseException):
    """It is no Exception, so that neither the user's code nor a retry swallows it."""


@dataclass(eq=False)
class TimedCall:
    timeout_seconds: float


class Watchdog:
    """While `call` is set, it raises `Hung` in the thread that entered it, once time is up.

    If the call cannot be interrupted, it prints `last_words` and ends the process.
    """

    def __init__(
        self,
        last_words: str,
        warn_after_seconds: float = math.inf,
        warn: Callable[[], object] = tuple,
    ) -> None:
        self.call: TimedCall | None = None
        self._last_words = last_words
        self._warn_after_seconds, self._warn = warn_after_seconds, warn
        self._is_over, self._exits = threading.Event(), ExitStack()

    def __enter__(self) -> Self:
        self._thread = threading.get_ident()
        self._is_interruptible = threading.current_thread() is threading.main_thread()
        if self._is_interruptible:
            self._exits.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, raise_hung))
        self._exits.callback(self._is_over.set)
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _watch(self) -> None:
        call: TimedCall | None = None
        waited_s, signalled, has_warned = 0.0, None, False
        while not self._is_over.wait(_LOOK_EVERY_SECONDS):
            # Looks are counted rather than the clock, which runs on while a process is suspended.
            before, call = call, self.call
            waited_s = waited_s + _LOOK_EVERY_SECONDS if call is before else 0
            if call is None:
                continue
            if waited_s >= call.timeout_seconds + _GRACE_SECONDS:
                print(f"error: {self._last_words}", file=sys.__stderr__, flush=True)
                os._exit(ProbeError.exit_status)
            elif waited_s >= call.timeout_seconds:
                if self._is_interruptible and signalled is not call:
                    signalled = call
                    signal.pthread_kill(self._thread, _SIGNAL)
            elif waited_s >= self._warn_after_seconds and not has_warned:
                has_warned = True
                self._warn()


def raise_hung(*_: object) -> None:
    raise Hung
