"""Does a probe's verdict come true? See docs/validation.md."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Literal

import tyro

import grpo_probe
from benchmarks.study import analysis, heads
from benchmarks.study.candidates import read_case
from benchmarks.study.cases import CASES, TRAINING, Case, splits
from grpo_probe.errors import suggest
from grpo_probe.probe.running.stack import open_stack
from grpo_probe.probe.settings import load_settings, usable_cores
from grpo_probe.text import write_atomically

CONTROLLED_WAYS = {
    "reacher": ("half-trained", "at-ceiling", "too-much-noise"),
    "pick-place": ("half-trained",),
}


def held_out_gain(case: Case, plan: dict, folder: Path, **control: bool) -> list[float]:
    """In effects: the gain, and its interval. A reward's luck is left out of its gain."""
    settings = plan | TRAINING[case.task, case.kind] | control
    result = grpo_probe.train(**settings, out=folder, skip_anchor=True, skip_oracles=True)
    gain = result.held_out[case.cell]["return" if case.way.reward == "luck" else "reward"]
    return [value / case.effect for value in (gain.gain, *gain.ci95)]


def run_case(case: Case, out: Path) -> None:
    folder = out / case.name
    if (folder / "case.json").exists():
        return
    plan = case.plan(heads.factory_file(case, out / "heads"))
    with open_stack(load_settings(None, plan)[0], workers=1) as stack:
        line = read_case(stack, action_range={"pick-place": 200, "reacher": 2}[case.task])
    names = "gain", "gain_ci_low", "gain_ci_high"
    line |= dict(zip(names, held_out_gain(case, plan, folder / "train"), strict=True))
    if case.way_name in CONTROLLED_WAYS[case.task]:
        control = held_out_gain(case, plan, folder / "control", shuffle_advantages=True)
        line |= {f"control_{name}": value for name, value in zip(names, control, strict=True)}
    write_atomically(folder / "case.json", json.dumps(line))
    print(f"{case.name}: {line['decision']}, gain {line['gain']:+.2f} effects", flush=True)


def main(
    out: Path = Path("runs/study"),
    half: Literal["design", "both"] = "both",
    case: str | None = None,
) -> None:
    """Run what is left of the study, and write its table and figure.

    Args:
        out: Where the cases are kept, so that the study resumes.
        half: Stop after the design half and its nomination, or go on to the held-out half.
        case: Run only this case, from its start.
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
