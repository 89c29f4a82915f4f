"""End child processes with their parent, and explain how one ended."""

import contextlib
import ctypes
import signal
import subprocess
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Have Linux kill this process when its parent ends, even if it is stuck in native code."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def kill_with_descendants(process: "subprocess.Popen[bytes]") -> None:
    """Kill a child that is still running, and every process that it has started."""
    import psutil  # simulator workers load this module, and need no psutil

    if process.poll() is not None:
        return
    waiting = [psutil.Process(process.pid)]
    while waiting:
        member = waiting.pop()
        with contextlib.suppress(psutil.NoSuchProcess):
            member.suspend()  # or it could start another after its children are listed
            waiting += member.children()
            member.kill()
    process.wait()


def describe_exit(status: int) -> str:
    """How a process ended, as the rest of a sentence that begins with its name."""
    if status == -signal.SIGKILL:
        return "was killed (if by a lack of memory, lower max-envs or batch_width)"
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"
