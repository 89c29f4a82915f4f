"""Notice a policy that hangs or exits. It runs in this process, so it cannot be replaced."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

from grpo_probe.errors import ProbeError
from grpo_probe.watchdog import Hung, TimedCall, Watchdog, raise_hung

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class _Watch(NamedTuple):
    watchdog: Watchdog
    timeout_seconds: float


_UNWATCHED = _Watch(Watchdog(""), 1800.0)  # it is never entered
_watches: dict[int, _Watch] = {}  # by thread


def _watch() -> _Watch:
    return _watches.get(threading.get_ident(), _UNWATCHED)


def watched(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Mark a function as one policy call, which the watchdog times."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        watchdog, timeout_seconds = _watch()
        watchdog.call = TimedCall(timeout_seconds)
        try:
            return function(*arguments, **keywords)
        finally:
            watchdog.call = None

    return call


def patience_s() -> float:
    """How long a policy call of this thread may take."""
    return _watch().timeout_seconds


def restart_clock() -> None:
    """A call that is made of many requests gets the whole timeout for each."""
    watchdog, timeout_seconds = _watch()
    if watchdog.call is not None:
        watchdog.call = TimedCall(timeout_seconds)


@contextmanager
def watching(
    warn_after_seconds: float, timeout_seconds: float, warn: Callable[[str], object]
) -> Iterator[None]:
    """Raise a ProbeError if a policy call of this thread takes too long, or calls `sys.exit`."""
    hung = f"a policy call did not return within {timeout_seconds:g} s (timeout-seconds)"
    kept = "The rows so far are kept; mend the policy or raise the timeout, then run it again."
    slow = (
        f"Warning: a policy call has run for {warn_after_seconds:g} s. The run stops if one takes "
        f"{timeout_seconds:g} s; --timeout-seconds sets that."
    )
    thread, before = threading.get_ident(), _watch()
    with Watchdog(f"{hung}. {kept}", warn_after_seconds, lambda: warn(slow)) as watchdog:
        _watches[thread] = _Watch(watchdog, timeout_seconds)
        try:
            yield
        except Hung as error:
            raise ProbeError(f"{hung}{_call_of(error)}. {kept}") from None
        except SystemExit as error:
            raise ProbeError(
                f"the policy called sys.exit({error.code!r}){_call_of(error)}. The rows so far are "
                "kept; have it return or raise instead, then run it again."
            ) from None
        finally:
            _watches[thread] = before


def _call_of(error: BaseException) -> str:
    """Where the policy's own code was: the first frame after the last stretch of ours."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name != raise_hung.__name__]
    is_ours = ["grpo_probe" in Path(frame.filename).parts for frame in frames]
    theirs = frames[len(frames) - is_ours[::-1].index(True) :]
    if not theirs:
        return ""
    return f", in {theirs[0].name} ({theirs[0].filename}, line {theirs[0].lineno})"
