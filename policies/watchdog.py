"""Notice a policy that hangs or exits. It runs in this process, so it cannot be replaced."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from grpo_probe.errors import ProbeError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_LOOK_EVERY_SECONDS = 0.25
_GRACE_SECONDS = 10  # for a call in native code, which a signal cannot interrupt
_SIGNAL = signal.SIGVTALRM  # neither Slurm nor test runners use this one
_calls_under_way: dict[int, object] = {}  # by thread
_patience_s = ContextVar("patience_s", default=1800.0)


class _Hung(BaseException):
    """It is no Exception, so that neither the policy nor a retry swallows it."""


def watched(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Mark a function as one policy call, which the watchdog times."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        if threading.get_ident() in _calls_under_way:
            return function(*arguments, **keywords)
        _calls_under_way[threading.get_ident()] = object()
        try:
            return function(*arguments, **keywords)
        finally:
            _calls_under_way.pop(threading.get_ident(), None)

    return call


def patience_s() -> float:
    """How long a policy call of this thread may take."""
    return _patience_s.get()


def restart_clock() -> None:
    """A call that is made of many requests gets the whole timeout for each."""
    if threading.get_ident() in _calls_under_way:
        _calls_under_way[threading.get_ident()] = object()


@contextmanager
def watching(
    warn_after_seconds: float, timeout_seconds: float, warn: Callable[[str], object]
) -> Iterator[None]:
    """Raise a ProbeError if a policy call of this thread takes too long, or calls `sys.exit`."""
    thread, is_over = threading.get_ident(), threading.Event()
    is_interruptible = threading.current_thread() is threading.main_thread()
    hung = f"a policy call did not return within {timeout_seconds:g} s (timeout-seconds)"
    kept = "The rows so far are kept; mend the policy or raise the timeout, then run it again."

    def watch() -> None:
        call, waited_s, has_warned, has_signalled = None, 0.0, False, False
        while not is_over.wait(_LOOK_EVERY_SECONDS):
            # Looks are counted rather than the clock, which runs on while a process is suspended.
            before, call = call, _calls_under_way.get(thread)
            waited_s = waited_s + _LOOK_EVERY_SECONDS if call and call is before else 0
            if waited_s >= timeout_seconds + _GRACE_SECONDS:
                print(f"error: {hung}. {kept}", file=sys.__stderr__, flush=True)
                os._exit(ProbeError.exit_status)
            elif waited_s >= timeout_seconds and is_interruptible and not has_signalled:
                has_signalled = True
                signal.pthread_kill(thread, _SIGNAL)
            elif warn_after_seconds <= waited_s < timeout_seconds and not has_warned:
                has_warned = True
                warn(
                    f"Warning: a policy call has run for {warn_after_seconds:g} s. The run stops "
                    f"if one takes {timeout_seconds:g} s; --timeout-seconds sets that."
                )

    with ExitStack() as exits:
        if is_interruptible:
            exits.callback(signal.signal, _SIGNAL, signal.signal(_SIGNAL, _raise_hung))
        exits.callback(is_over.set)
        exits.callback(_patience_s.set, _patience_s.get())
        _patience_s.set(timeout_seconds)
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        except _Hung as error:
            raise ProbeError(f"{hung}{_call_of(error)}. {kept}") from None
        except SystemExit as error:
            raise ProbeError(
                f"the policy called sys.exit({error.code!r}){_call_of(error)}. The rows so far are "
                "kept; have it return or raise instead, then run it again."
            ) from None


def _raise_hung(*_: object) -> None:
    raise _Hung


def _call_of(error: BaseException) -> str:
    """Where the policy's own code was: the first frame after the last stretch of ours."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name != "_raise_hung"]
    is_ours = ["grpo_probe" in Path(frame.filename).parts for frame in frames]
    theirs = frames[len(frames) - is_ours[::-1].index(True) :]
    if not theirs:
        return ""
    return f", in {theirs[0].name} ({theirs[0].filename}, line {theirs[0].lineno})"
