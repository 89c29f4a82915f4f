"""Tell the user about crashes, record the episodes that are lost, and stop a hopeless run."""

from contextlib import ExitStack

from grpo_probe.errors import ProbeError
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.episode import TRIES, Job
from grpo_probe.probe.store.writing import RunWriter
from grpo_probe.probe.table import LostEpisode
from grpo_probe.sim.messages import Crash

_MOST_LINES = 20
_HOPELESS_STARTS = 8


class CrashLog:
    """Entering it gives the episodes that were lost before a new set of tries."""

    def __init__(self, run: RunWriter, progress: Progress) -> None:
        self._run, self._progress, self._exits = run, progress, ExitStack()
        self._lost_in_a_row: list[Job] = []
        self._tracebacks_shown: set[str] = set()
        self._count = 0

    def __enter__(self) -> None:
        lost_before = self._exits.enter_context(self._run.retrying_lost())
        self._starts_lost_before = {each.start for each in lost_before}

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def episode_ended(self) -> None:
        self._lost_in_a_row.clear()

    def record(self, job: Job, crash: Crash) -> None:
        # Tracebacks through the same lines are one fault, whatever values their messages hold.
        frames = "\n".join(line for line in crash.error.splitlines() if line.startswith("  File"))
        self._count += 1
        if frames and frames not in self._tracebacks_shown:
            self._tracebacks_shown.add(frames)
            self._progress.log(f"In {job}, {crash.error}")
        elif not frames and not crash.is_final and self._count <= _MOST_LINES:
            self._progress.log(f"In {job}, {crash.error}. It runs again.")
        if crash.is_final:
            self._record_lost(job, crash)

    def _record_lost(self, job: Job, crash: Crash) -> None:
        seed, task = job.start
        lost = LostEpisode(
            cell=job.cell.name,
            task=task,
            seed=seed,
            draw=job.draw,
            error=crash.error,
            at_reset=crash.at_reset,
        )
        self._run.append_lost(lost)
        if len(self._run.lost) <= _MOST_LINES:
            self._progress.log(f"Lost {job} after {TRIES} tries.")
        self._lost_in_a_row.append(job)
        if self._is_hopeless():
            raise ProbeError(
                f"{len(self._lost_in_a_row)} episodes were lost in a row, so the run stops. The "
                f"last was {lost}. Mend that, then run the same command again."
            )

    def _is_hopeless(self) -> bool:
        """Whether every lane is failing.

        A count alone would not do: one lane can lose many episodes while the others finish one.
        Starts that were lost before are left out, since a resume tries them one after another.
        """
        width = self._run.frozen.plan.batch_width
        jobs = [job for job in self._lost_in_a_row if job.start not in self._starts_lost_before]
        is_everywhere = len({job.slot(width) for job in jobs}) == width
        return is_everywhere and len({job.start for job in jobs}) >= _HOPELESS_STARTS
