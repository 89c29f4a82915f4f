"""The entry point. Commands import what they need only when they run, to keep `--help` quick."""

import contextlib
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tyro

from grpo_probe.cli.audit import Audit
from grpo_probe.cli.demos import Demos
from grpo_probe.cli.init import Init
from grpo_probe.cli.read import Read
from grpo_probe.cli.replay import Replay
from grpo_probe.cli.run import Run
from grpo_probe.cli.train import Train
from grpo_probe.cli.verify import Verify
from grpo_probe.errors import InputError, ProbeError, StoppedError
from grpo_probe.text import printable_lines

_DESCRIPTION = "Find out whether GRPO has anything to learn from a robot policy, before training."
_COMMANDS: dict[str, Callable[..., Any]] = {
    "run": Run,
    "verify": Verify,
    "read": Read,
    "replay": Replay,
    "train": Train,
    "audit": Audit,
    "init": Init,
    "demos": Demos,
}


def _parse(arguments: Sequence[str] | None) -> Any:
    """Parse the command line, turning the parser's boxed complaints into one line."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.extras.subcommand_cli_from_dict(
                _COMMANDS,
                prog="grpo-probe",
                description=_DESCRIPTION,
                args=arguments,
                config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
            )
    except SystemExit as stop:
        if not stop.code:
            raise
    lines = re.findall(r"│(.*)│", re.sub(r"\x1b\[[0-9;]*m", "", complaint.getvalue()))
    text = " ".join(" ".join(lines).split()) or complaint.getvalue().strip()
    text = re.sub(r"\.? ─+ ", ". ", text).partition("For full helptext")[0]
    raise InputError(re.sub(r" in grpo-probe \w+ --help", "", text).strip())


@contextlib.contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 when done, 1 if a check failed, 2 on bad input, and 3 if stopped but resumable."""
    # Otherwise polars sits on freed memory, which raises the peak of a large read.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:50,muzzy_decay_ms:0")
    try:
        with _sigterm_as_ctrl_c():
            status: int = _parse(arguments).execute()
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
