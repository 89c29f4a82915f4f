"""Progress with an ETA, on standard error: a live bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import rich.progress
from rich.console import Console

from grpo_probe.probe.checks import Check
from grpo_probe.probe.progress import Progress
from grpo_probe.text import printable, printable_lines

_SECONDS_BETWEEN_LINES = 5


class _Lines(Progress):
    def __init__(self) -> None:
        self.total = self.done = 0
        self.started = self.last_shown = time.monotonic()

    def log(self, text: str) -> None:
        print(printable_lines(text), file=sys.stderr, flush=True)

    def checked(self, oracle: Check) -> None:
        self.show(f"checked {oracle.name}", time.monotonic())

    def add_work(self, episodes: int) -> None:
        if self.total == 0:
            self.started = self.last_shown = time.monotonic()
        self.total += episodes
        if episodes:
            self.log(f"Running {episodes} episodes.")

    def episode_ended(self, cell: str) -> None:
        self.done += 1
        now = time.monotonic()
        seconds_left = (now - self.started) / self.done * (self.total - self.done)
        status = f"{self.done}/{self.total} episodes, ETA {timedelta(seconds=round(seconds_left))}"
        self.show(f"{status}, {cell}", now)

    def show(self, status: str, now: float) -> None:
        # A run of hours should not write a line every few seconds.
        pause = max(_SECONDS_BETWEEN_LINES, (now - self.started) / 20)
        if now - self.last_shown >= pause or 0 < self.done == self.total:
            self.last_shown = now
            self.log(status)


class _Bar(_Lines):
    def __init__(self, bar: rich.progress.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("starting", total=None)

    def log(self, text: str) -> None:
        self._bar.console.print(printable_lines(text), markup=False, highlight=False, emoji=False)

    def show(self, status: str, now: float) -> None:
        self._bar.update(
            self._task, description=printable(status), completed=self.done, total=self.total or None
        )


@contextmanager
def show_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _Lines()
        return
    columns = (
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
    )
    with rich.progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        yield _Bar(bar)
