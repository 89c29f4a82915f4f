"""The entry point. Commands import what they need only when they run, to keep `--help` quick."""

import os
import sys
from collections.abc import Sequence

import tyro

from grpo_probe.cli.init import Init
from grpo_probe.cli.read import Read
from grpo_probe.cli.run import Run
from grpo_probe.cli.verify import Verify
from grpo_probe.errors import ProbeError, StoppedError

_DESCRIPTION = "Find out whether GRPO has anything to learn from a robot policy, before training."


def main(arguments: Sequence[str] | None = None) -> int:
    """Return 0 when done, 1 if a check failed, 2 on bad input, and 3 if stopped but resumable."""
    command = tyro.extras.subcommand_cli_from_dict(
        {"run": Run, "read": Read, "verify": Verify, "init": Init},
        prog="grpo-probe",
        description=_DESCRIPTION,
        args=arguments,
        config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
    )
    try:
        status: int = command.execute()
        sys.stdout.flush()
    except ProbeError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Stopped. Run the same command again to go on.", file=sys.stderr)
        return StoppedError.exit_status
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status
