"""Does the forecast come true? See docs/validation.md, and PROTOCOL.md beside this file."""

from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.forecast import cases, fitting, published, recipes, records, running, smolvla
from grpo_probe.probe.analysis.forecast.model import CONSTANTS_FILE
from grpo_probe.probe.plan.execution import usable_cores
from grpo_probe.text import write_atomically

Set = Literal["design", "test", "luck", "published", "smolvla", "recipes"]
_PARTS = {
    "design-probes": running.design_probe,
    "design-pilots": running.design_pilot,
    "forecasts": running.forecasts,
    "trainings": running.truth,
    "recipes": recipes.check,
}
SETS = {
    "design": (cases.DESIGN, ("design-probes", "design-pilots", "trainings")),
    "test": (cases.TEST, ("forecasts", "trainings")),
    "luck": (cases.PURE_LUCK, ("forecasts",)),
    "published": (published.CASES, ("forecasts", "trainings")),
    "smolvla": (smolvla.CASES, ("forecasts", "trainings")),
    "recipes": (recipes.CASES, ("recipes",)),
}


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
    done, failed = {part: records.load(results, part) for part in _PARTS}, []
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        jobs = {
            pool.submit(running.run_parts, case, left, out.resolve()): case.name
            for some, parts in map(SETS.get, sets)
            for case in some
            if (left := {part: _PARTS[part] for part in parts if case.name not in done[part]})
        }
        for number, job in enumerate(as_completed(jobs), 1):
            if error := job.exception():
                failed.append(jobs[job])
            for part, line in {} if error else job.result().items():
                records.save(results, part, jobs[job], line)
            print(f"{number} of {len(jobs)}, {jobs[job]}: {error or 'done'}", flush=True)
    if failed:
        raise SystemExit(f"These cases failed, and have no results: {', '.join(failed)}.")


def fit(results: Path = records.PUBLISHED) -> None:
    """Fit the model's constants to the design cases, and write them into the package."""
    constants = fitting.fit(fitting.design_set(results))
    write_atomically(CONSTANTS_FILE, constants.model_dump_json(indent=2) + "\n")


def score(results: Path = records.PUBLISHED) -> None:
    """Print the study's tables. The published results also give the figure and the track record."""
    from benchmarks.forecast import scoring

    scoring.report(results)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in (run, fit, score)})
