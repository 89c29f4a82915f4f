"""One case: probe it, train it, and measure its gain."""

import json
from pathlib import Path

import grpo_probe
from benchmarks.study import heads
from benchmarks.study.candidates import read_case
from benchmarks.study.cases import TRAINING, Case
from grpo_probe.probe.plan import WorkerSettings
from grpo_probe.probe.plan_file import load_settings
from grpo_probe.probe.rollout.stack import open_stack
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
    with open_stack(load_settings(None, plan)[0], WorkerSettings(workers=1)) as stack:
        line = read_case(stack, action_range={"pick-place": 200, "reacher": 2}[case.task])
    names = "gain", "gain_ci_low", "gain_ci_high"
    line |= dict(zip(names, held_out_gain(case, plan, folder / "train"), strict=True))
    if case.way_name in CONTROLLED_WAYS[case.task]:
        control = held_out_gain(case, plan, folder / "control", shuffle_advantages=True)
        line |= {f"control_{name}": value for name, value in zip(names, control, strict=True)}
    write_atomically(folder / "case.json", json.dumps(line))
    print(f"{case.name}: {line['decision']}, gain {line['gain']:+.2f} effects", flush=True)
