"""The entry point."""

import errno
import io
import os
import signal
import sys
from collections.abc import Sequence

from grpo_probe.errors import InputError, ProbeError, StoppedError, suggest
from grpo_probe.text import printable_lines, shorten

_DESCRIPTION = "Find out whether GRPO has anything to learn from a robot policy, before training."
_STOPPED = "Stopped. Run the same command again to go on."
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def _execute(name: str = "", *arguments: str) -> int:
    # Imported here, where Ctrl-C is handled.
    from grpo_probe.cli.commands import COMMANDS
    from grpo_probe.cli.flags import parse_flags

    if name in ("-h", "--help"):
        lines = [f"  {name:8}{command.function.__doc__}" for name, command in COMMANDS.items()]
        usage = "usage: grpo-probe COMMAND [--help]"
        print(usage, "", _DESCRIPTION, "", "commands:", *lines, sep="\n")
        return 0
    if name not in COMMANDS:
        problem = f"there is no command {name!r}" if name else "name a command"
        raise InputError(f"{problem}; {suggest(name, COMMANDS)}")
    command = COMMANDS[name]
    description = str(command.function.__doc__)
    return command.function(**parse_flags(name, description, command.flags(), arguments))


class _Interrupts:
    """The first Ctrl-C or SIGTERM unwinds the program, and a second ends it on the spot."""

    def __init__(self) -> None:
        self.happened = False
        self._before = {each: signal.signal(each, self._handle) for each in _STOP_SIGNALS}

    def _handle(self, *_: object) -> None:
        if self.happened:
            os.write(2, f"\n{_STOPPED}\n".encode())
            os._exit(StoppedError.exit_status)
        self.happened = True
        raise KeyboardInterrupt

    def end(self, is_exiting: bool) -> None:
        # All the work is done, and Python's own shutdown would answer with a traceback.
        for each, before in self._before.items():
            signal.signal(each, signal.SIG_DFL if is_exiting else before)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 when done, 1 if a check failed, 2 on bad input, and 3 if stopped but resumable."""
    # Otherwise polars holds on to freed memory, which raises the peak of a large read.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:50,muzzy_decay_ms:0")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a task's name need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    interrupts = _Interrupts()
    try:
        status = _execute(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except BaseException as error:
        # A library that is interrupted as it loads may raise any error instead.
        return _report(KeyboardInterrupt() if interrupts.happened else error)
    finally:
        interrupts.end(is_exiting=arguments is None)
    return status


def _report(error: BaseException) -> int:
    """Say what went wrong, and return the exit status. An error that is our own bug is raised."""
    if isinstance(error, KeyboardInterrupt):
        print(_STOPPED, file=sys.stderr)
        return StoppedError.exit_status
    if isinstance(error, OSError) and error.filename:
        error = InputError(f"{shorten(error.filename, 120)}: {error.strerror}; check the path.")
    elif isinstance(error, OSError) and error.errno in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT):
        # Python would try to flush the same output again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:  # as when piped into `head`
            return 0
        error = ProbeError(f"the output cannot be written ({error.strerror}); send it elsewhere.")
    if not isinstance(error, ProbeError):
        raise error
    print("error:", printable_lines(str(error)), file=sys.stderr)
    return error.exit_status
