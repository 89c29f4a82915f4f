"""Does a probe's verdict come true? See docs/validation.md."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.study import analysis, heads
from benchmarks.study.cases import CASES, splits
from benchmarks.study.running import run_case
from grpo_probe.errors import suggest
from grpo_probe.probe.plan import usable_cores


def main(
    out: Path = Path("runs/study"),
    half: Literal["design", "both"] = "both",
    case: str | None = None,
) -> None:
    """Run what is left of the study, and write its table and figure.

    Args:
        out: Where the cases are kept, so that the study resumes.
        half: Stop after the design half and its nomination, or go on to the held-out half.
        case: Run only this case, from its start. The next whole run puts it in the table.
    """
    out, by_name = out.resolve(), {each.name: each for each in CASES}
    heads.clone_reacher_heads(out / "heads")
    if case is not None:
        if case not in by_name:
            raise SystemExit(f"There is no case {case}; {suggest(case, by_name)}")
        shutil.rmtree(out / case, ignore_errors=True)
        return run_case(by_name[case], out)
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        for split in ("design", "held-out")[: 1 if half == "design" else 2]:
            list(pool.map(partial(run_case, out=out), [c for c in CASES if splits()[c] == split]))
            table = analysis.write_table(out)
            if split == "design":
                analysis.nominate(table)
            else:
                analysis.evaluate(table)
    return None


if __name__ == "__main__":
    tyro.cli(main)
