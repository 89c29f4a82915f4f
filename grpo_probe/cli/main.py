"""The entry point."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator, Sequence

from grpo_probe.cli.commands import COMMANDS
from grpo_probe.cli.flags import parse_flags
from grpo_probe.errors import InputError, ProbeError, StoppedError, suggest
from grpo_probe.text import printable_lines

_DESCRIPTION = "Find out whether GRPO has anything to learn from a robot policy, before training."


def _execute(name: str = "", *arguments: str) -> int:
    if name in ("-h", "--help"):
        lines = [f"  {name:8}{command.function.__doc__}" for name, command in COMMANDS.items()]
        usage = "usage: grpo-probe COMMAND [--help]"
        print(usage, "", _DESCRIPTION, "", "commands:", *lines, sep="\n")
        return 0
    if name not in COMMANDS:
        problem = f"there is no command {name!r}" if name else "name a command"
        raise InputError(f"{problem}; {suggest(name, COMMANDS)}")
    function, sections = COMMANDS[name]
    return function(**parse_flags(name, str(function.__doc__), sections, arguments))


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 when done, 1 if a check failed, 2 on bad input, and 3 if stopped but resumable."""
    # Otherwise polars holds on to freed memory, which raises the peak of a large read.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:50,muzzy_decay_ms:0")
    try:
        with _sigterm_as_ctrl_c():
            status = _execute(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except ProbeError as error:
        print("error:", printable_lines(str(error)), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to go on.", file=sys.stderr)
        return StoppedError.exit_status
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
