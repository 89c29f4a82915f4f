"""Does the forecast come true? See docs/validation.md, and PROTOCOL.md beside this file."""

import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import tyro

from benchmarks.forecast import records
from benchmarks.forecast.sets import PARTS, SETS, Set, run_case
from grpo_probe.probe.plan.execution import usable_cores


def run(
    sets: tuple[Set, ...] = tuple(SETS),
    results: Path = records.PUBLISHED,
    out: Path = Path("runs/study"),
) -> None:
    """Run the cases that the results lack.

    Args:
        sets: The sets of cases to run.
        results: A case's lines are added as it ends. Name a new folder to repeat the study.
        out: Where the heads, probes and trainings are kept, so that a case resumes.
    """
    (out / "heads").mkdir(parents=True, exist_ok=True)
    done, failed = {part: records.load(results, part) for part in PARTS}, []
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        jobs = {}
        for of_set in sets:
            some, parts = SETS[of_set]
            for case in some:
                if left := [part for part in parts if case.name not in done[part]]:
                    jobs[pool.submit(run_case, of_set, case.name, left, out.resolve())] = case.name
        for number, job in enumerate(as_completed(jobs), 1):
            if error := job.exception():
                failed.append(jobs[job])
            for part, line in {} if error else job.result().items():
                records.save(results, part, jobs[job], line)
            outcome = repr(error) if error else "done"
            print(
                f"{time.strftime('%X')} {number} of {len(jobs)}, {jobs[job]}: {outcome}", flush=True
            )
    if failed:
        raise SystemExit(f"These cases failed, and have no results: {', '.join(failed)}.")


def fit(results: Path = records.PUBLISHED) -> None:
    """Print the model's constants and each trainer's pace, as the design cases and curves give."""
    from benchmarks.forecast import fitting

    fitting.report(results)


def score(results: Path = records.PUBLISHED) -> None:
    """Print the study's tables. Our own results also give the figures and the track record."""
    from benchmarks.forecast import scoring

    scoring.report(results)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (run, fit, score)})
