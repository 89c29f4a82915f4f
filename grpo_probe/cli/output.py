"""What the commands share in printing their results."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from grpo_probe.text import printable

if TYPE_CHECKING:
    from grpo_probe.probe.analysis.results import Reads


@contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Send whatever a policy or a native library prints to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def show_reads(reads: "Reads", as_json: bool) -> int:
    """Print the reads, and return the exit status that they call for."""
    if as_json:
        print(reads.model_dump_json(indent=2))
        for warning in reads.warnings:
            print(f"Warning: {printable(warning)}", file=sys.stderr)
    else:
        from grpo_probe.charts.terminal import print_reads

        print_reads(reads)
    return int(reads.verdict.decision == "invalid")
