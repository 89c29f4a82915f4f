"""Does the probe's advice come true? See docs/validation.md, and PROTOCOL.md beside this file."""

import itertools
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import polars as pl
import tyro

from benchmarks.study import scoring
from benchmarks.study.cases import Case
from benchmarks.study.design import cases as design
from benchmarks.study.held_out import cases as held_out
from benchmarks.study.running import run_rivals
from grpo_probe.errors import suggest
from grpo_probe.probe.plan import usable_cores
from grpo_probe.text import counted, write_atomically

PLANNED = [*held_out.CASES, *design.CASES]
BY_NAME = {case.name: case for case in itertools.chain(PLANNED, *held_out.RESERVES.values())}
NEEDED = "case task split subject decision spread is_registered_pick advice is_first_pick score "
NEEDED += "probe_episodes training_episodes gain gain_ci_low gain_ci_high gains gains_seed0"


def main(
    table: Path = scoring.TABLE, out: Path = Path("runs/study"), case: str | None = None
) -> None:
    """Run the cases that the table lacks, and score it.

    Args:
        table: It gets a line for each case as that ends. Name a new file to repeat the study.
        out: Where the heads, probes and trainings are kept, so that the study resumes.
        case: Probe and train only this case, from its start, and replace its line.
    """
    out = out.resolve()
    (out / "heads").mkdir(parents=True, exist_ok=True)
    if case is not None:
        if case not in BY_NAME:
            raise SystemExit(f"There is no case {case}; {suggest(case, BY_NAME)}")
        _record(run_rivals([BY_NAME[case]], out, afresh=True), table)
        return
    _run(PLANNED, out, table)
    while reserve := next_reserve(_lines(table)):
        _run([reserve], out, table)
    scoring.report(table)


def next_reserve(lines: dict[str, dict]) -> Case | None:
    """The next case for a side that has under a third of the held-out cases, if any is left."""
    gains = [line["gains"] for line in lines.values() if line["split"] == "held-out"]
    short = [side for side in (True, False) if 3 * gains.count(side) < len(gains)]
    return next((c for side in short for c in held_out.RESERVES[side] if c.name not in lines), None)


def _run(cases: list[Case], out: Path, table: Path) -> None:
    done = _lines(table)
    left = [case for case in cases if case.name not in done]
    if left:
        print(f"Running {counted(len(left), 'case')} that {table} lacks.", flush=True)
    by_subject = [list(each) for _, each in itertools.groupby(left, lambda c: c.subject.name)]
    with ProcessPoolExecutor(usable_cores(), get_context("spawn")) as pool:
        for finished in as_completed(pool.submit(run_rivals, each, out) for each in by_subject):
            if error := finished.exception():
                print(f"A case failed, and the others go on: {error}", flush=True)
            else:
                _record(finished.result(), table)
    if missing := [case.name for case in cases if case.name not in _lines(table)]:
        raise SystemExit(f"Nothing is scored until these have a line: {', '.join(missing)}.")


def _lines(table: Path) -> dict[str, dict]:
    if not table.exists():
        return {}
    try:
        frame = pl.read_csv(table, infer_schema_length=None)
        is_cut = frame.select(pl.any_horizontal(pl.col(NEEDED.split()).is_null())).to_series()
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise SystemExit(f"{table} cannot be read ({cause}). Give --table a new file.") from None
    faults = {
        "has no whole line for": is_cut,
        "has more than one line for": frame["case"].is_duplicated(),
        "has a line, but the study has no case": ~frame["case"].is_in(list(BY_NAME)),
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            case = frame["case"].filter(is_faulty)[0]
            raise SystemExit(f"{table} {fault} {case}. Delete that line, and run this again.")
    return {line["case"]: line for line in frame.to_dicts()}


def _record(new: list[dict], table: Path) -> None:
    lines = _lines(table) | {line["case"]: line for line in new}
    frame = pl.DataFrame([lines[n] for n in BY_NAME if n in lines], infer_schema_length=None)
    write_atomically(table, frame.write_csv(float_precision=5))
    for line in new:
        print(f"{line['case']}: {line['advice']}, gain {line['gain']:+.2f} effects", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
