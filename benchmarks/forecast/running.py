"""The parts of the study. Each takes a case, its plan and a folder, and gives its results."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import grpo_probe
from benchmarks.forecast.case import BATCH, Case
from grpo_probe.probe.analysis.analyse import Analysis, analyse
from grpo_probe.probe.analysis.forecast.inputs import summarise
from grpo_probe.probe.analysis.forecast.results import Forecast
from grpo_probe.probe.analysis.measure.measurements import measure
from grpo_probe.probe.analysis.measure.statistics import NORMAL_975
from grpo_probe.probe.analysis.signal.learnability import read_learnability
from grpo_probe.probe.plan.collection import FULL_LOOK_SEEDS
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.trainers import own
from grpo_probe.training.grpo import launch
from grpo_probe.training.grpo.results import Gain, TrainingResult

RLINF_BATCH = 512
_AS_RLINF_WOULD = {"groups": RLINF_BATCH // 8, "learning_rate": 2e-5, "minibatches": 16}
_PILOT_SHARE = 1 / 8  # of the budget
_CURVE_POINTS = 12
_DESIGN_LOOKS = 15, FULL_LOOK_SEEDS


def plan_of(case: Case, heads: Path) -> dict:
    plan = case.plan(heads) | {"hedge_noise_level": 0.0, "skip_oracles": True, "workers": 1}
    plan |= {"goal": plan["reward"], "train_episodes": case.episodes}
    if case.trainer != own.NAME:
        plan |= {"trainer": case.trainer, "train_batch": RLINF_BATCH}
        plan["cells"] = plan["cells"].replace("flow-sde", "flow-onestep")  # RLinf's own sampler
    return plan


def train(case: Case, plan: dict, folder: Path, **settings) -> TrainingResult:
    usual = {"method": case.method, "steps": case.episodes // BATCH, "data_seed": 0}
    usual |= {"held_out_seeds": 300, "eval_every": 0, "out": folder}
    return launch.train(None, plan | usual | settings, Progress())


def _measured(gain: Gain) -> dict:
    return {"before": gain.before, "gain": gain.gain, "error": np.ptp(gain.ci95) / 2 / NORMAL_975}


def truth(case: Case, plan: dict, folder: Path) -> dict:
    """What the whole budget bought. A reward's luck is left out of the gain."""
    settings = {}
    if case.trainer != own.NAME:
        settings = _AS_RLINF_WOULD | {"steps": case.episodes // RLINF_BATCH}
    result = train(case, plan, folder / "truth", **settings)
    key = "return" if "luck" in case.name else "reward"
    rewards = [line["critic/score/mean"] for line in result.curve]
    parts = np.array_split(rewards, min(_CURVE_POINTS, len(rewards)))
    return _measured(result.held_out[result.cell][key]) | {
        "episodes": result.episodes,
        "usual": _measured(result.held_out[result.usual_evaluation or result.cell][key]),
        "training_rewards": [each.mean() for each in parts],
        "alarms": [alarm.code for alarm in result.alarms],
    }


def _pilot_settings(case: Case) -> dict:
    steps = round(_PILOT_SHARE * case.episodes / BATCH)
    return {"steps": steps, "groups": BATCH // 8, "data_seed": 1, "held_out_seeds": 100}


def forecasts(case: Case, plan: dict, folder: Path) -> dict:
    """What the product says of the case, from a probe and then after a pilot."""
    cell, probed = plan["cells"], folder / "probe"
    analysis = _probe(case, plan | {"until_sure": True}, probed)
    if analysis.evidence.unsettled:  # it stopped on the strength of the cell's other method
        analysis = _probe(case, plan | {"seeds": range(FULL_LOOK_SEEDS)}, folder / "whole")
        probed = folder / "whole"
    reads, summary = analysis.reads, analysis.evidence.summaries[cell][case.method]
    forecast, read = reads.forecast[cell][case.method], reads.learnability[cell][case.method]
    probe = _said(reads.advice.decision, forecast) | {"z": read.z, "episodes": read.episodes}
    probe["code"] = next(r.code for r in reads.advice.coded_reasons if r.code != "park")

    settings = {"cell": cell, "method": case.method, "out": folder / "pilot", "eval_every": 0}
    settings |= {"skip_oracles": True, "workers": 1} | _pilot_settings(case)
    result = launch.train(probed, settings, Progress())
    code = result.advice.coded_reasons[0].code
    has_paid = code == "pilot-solved" and result.goal_gain.gain >= plan["effect"]
    decision = "train" if has_paid else result.advice.decision
    pilot = _said(decision, result.forecast.get(cell, {}).get(case.method, forecast))
    return {
        "effect": plan["effect"],
        "summary": summary.model_dump(),
        "probe": probe,
        "pilot": pilot | {"code": code, "measured": _of_a_pilot(result)},
    }


def _probe(case: Case, plan: dict, out: Path) -> Analysis:
    """A flow cell is read for two methods, and a case is judged by its own alone."""
    grpo_probe.run(**plan, out=out)
    table, cell = load_runs(out), plan["cells"]
    return analyse(replace(table, vectors={cell: {case.method: table.vectors[cell][case.method]}}))


def _said(decision: str, forecast: Forecast) -> dict:
    figures = {"gain", "ci80", "p_gain"}
    usual = (forecast.usual or forecast).model_dump(include=figures)
    return {"decision": decision, "usual": usual} | forecast.model_dump(include=figures)


def design_probe(case: Case, plan: dict, folder: Path) -> dict:
    """What the model would be given, at the first look and at the last."""
    cell, looks = plan["cells"], []
    grpo_probe.run(**plan, seeds=range(FULL_LOOK_SEEDS), out=folder / "probe")
    table = load_runs(folder / "probe")
    reward = measure(table, None, None).reward
    for seeds in _DESIGN_LOOKS:
        groups = reward.ordinary_groups(cell).where(pl.col("seed") < seeds)
        read = read_learnability(table, {cell: groups})[cell][case.method]
        looks.append(summarise(groups, reward.ends, read, groups).model_dump())
    return {"effect": plan["effect"], "looks": looks}


def design_pilot(case: Case, plan: dict, folder: Path) -> dict:
    return _of_a_pilot(train(case, plan, folder / "pilot", **_pilot_settings(case)))


def _of_a_pilot(result: TrainingResult) -> dict:
    return _measured(result.held_out[result.cell]["reward"]) | {
        "usual": _measured(result.held_out[result.usual_evaluation or result.cell]["reward"]),
        "means": [line["critic/score/mean"] for line in result.curve],
        "errors": [line["score_error"] for line in result.curve],
    }
