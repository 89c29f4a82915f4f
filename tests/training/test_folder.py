"""A repeated command loses nothing, and goes on as its folder was asked to."""

import json
import shutil

import pytest

import grpo_probe
from grpo_probe.probe.plan.execution import UNUSED_BY, Execution
from grpo_probe.probe.plan.settings import NO_PART_OF_A_TRAINING, Plan
from grpo_probe.probe.store import training as store
from grpo_probe.training.grpo.results import TrainingResult
from grpo_probe.training.grpo.settings import TrainSettings
from tests.helpers import TOYS, toy
from tests.training.helpers import contents, gaussian

QUICK = {"workers": 1, "skip_oracles": True}
CHANGE_THE_RESULTS = {
    *("policy", "env", "env_kwargs", "suite", "draws", "episode_seconds", "max_ticks", "trainer"),
    *("solver", "flow_steps", "reward", "success", "reference", "policy_seed", "batch_width"),
    *("threads", "device", "dtype", "ticks_per_replan", "task", "rename_cameras"),
    *("missing_cameras", "server_inputs", "model_settings", "cell", "method", "groups"),
    *("learning_rate", "target_kl", "epochs", "minibatches", "micro_batch", "preset"),
    *("rlpr_filter", "normaliser", "clip_low", "clip_high", "lag", "tis_cap", "data_seed"),
    *("shuffle_advantages", "goal", "ratio_of", "top_k"),
}
ASK_FOR_MORE = {"steps", "control", "eval_every", "held_out_seeds", "skip_anchor", "watch"}
# Each with a value other than its default.
CHANGE_NO_WEIGHT = {
    **{"seeds": "2-3", "cells": "gaussian-std1.0", "temperatures": 0.7, "noise_levels": 0.1},
    **{"hedge_noise_level": 0.0, "std_scales": [1.0, 3.0], "action_noise": [], "effect": 0.7},
    **{"knock_away": -1.0, "bar": 0.3, "live_threshold": 0.01, "cost_floor": -1.0},
    **{"allow_out_of_range": True, "accept_noise_floor": True, "trust_remote_code": True},
}


def test_every_setting_is_classed_as_changing_the_results_or_not():
    every = Plan.model_fields | TrainSettings.model_fields
    assert sorted(every) == sorted([*CHANGE_THE_RESULTS, *ASK_FOR_MORE, *CHANGE_NO_WEIGHT])
    assert CHANGE_NO_WEIGHT.keys() == NO_PART_OF_A_TRAINING
    assert TrainSettings.keys_that("may change") == ASK_FOR_MORE
    assert not every.keys() & Execution.model_fields  # which are no part of any identity


def test_settings_that_a_training_does_not_use_change_neither_its_weights_nor_its_folder(cli):
    unused = CHANGE_NO_WEIGHT | {"solver": "cps", "flow_steps": 3, "until_sure": True}
    with open("plan.toml", "w") as file:  # noqa: PTH123
        file.writelines(f"{key} = {json.dumps(value)}\n" for key, value in unused.items())
    settings = gaussian(steps=1) | QUICK | {"seeds": None, "effect": None}
    first = grpo_probe.train(**settings)
    again = grpo_probe.train("plan.toml", **settings)
    fresh = grpo_probe.train("plan.toml", **settings, out="fresh")
    assert (again.folder, again.effect) == (first.folder, 0.7) and again == fresh
    assert first.curve == fresh.curve
    for key in UNUSED_BY["train"] & unused.keys():
        with pytest.raises(grpo_probe.InputError, match="does nothing in `train`"):
            grpo_probe.train(**settings, **{key: unused[key]})


@pytest.mark.slow
def test_fewer_flags_take_no_result_and_no_file_away(cli, tmp_path):
    plan = toy(f"{TOYS}/trainable.py:Scaled", "Aim", std_scales=1.0, skip_oracles=True)
    grpo_probe.run(**plan, train_episodes=7000, out="r")
    brief = {"cell": "gaussian-std1.0", "groups": 4} | QUICK
    asked = {"steps": 2, "control": True, "eval_every": 1, "held_out_seeds": 12, "effect": 0.3}
    first = grpo_probe.train("r", **brief, **asked)
    folder = first.folder
    assert first.forecast[first.cell]["grpo"].episodes == 7000
    for name in "export/mine.onnx", "export/last/mine.txt", "control/notes.txt", "probe.toml":
        (folder / name).write_text("mine")
    before = contents(folder)
    assert grpo_probe.train("r", **brief) == first
    assert grpo_probe.train("r", **QUICK, out=folder) == first
    shutil.rmtree("r")
    assert grpo_probe.train(folder, **QUICK) == first
    assert grpo_probe.train(folder, **QUICK, eval_every=0, control=False, skip_anchor=True) == first
    assert before.keys() == contents(folder).keys() and TrainingResult.load(folder) == first
    assert sum(each == b"mine" for each in contents(folder).values()) == 4

    more = grpo_probe.train(folder, **QUICK, steps=3, train_episodes=9000)
    assert len(more.control.curve) == 3 and more.forecast[more.cell]["grpo"].episodes == 9000
    for other, cause in ({"target_kl": 0.5}, "target-kl is None there"), ({"out": "b"}, "anew"):
        with pytest.raises(grpo_probe.InputError, match=cause):
            grpo_probe.train(folder, **QUICK, **other)


def test_a_cell_of_one_among_several_policies_goes_on_and_gets_its_usual_evaluation(cli):
    policies = [f"{TOYS}/trainable.py:{name}" for name in ("Scaled", "Wrapper")]
    settings = gaussian(policy=policies, cell="Wrapper/gaussian-std1.0") | QUICK
    grpo_probe.train(**settings, steps=1, skip_anchor=True, out="t")
    cli("train", "t", "--steps", 2, "--no-skip-anchor", "--workers", 1, "--skip-oracles")
    whole = grpo_probe.train(**settings, steps=2, out="whole")
    assert TrainingResult.load(whole.folder.with_name("t")) == whole
    assert whole.usual_evaluation == "Wrapper/gaussian-mean"


def save(folder, *exports):
    """Save a result whose exports are checkpoints of several files."""
    result = {"format": store.RESULT_FORMAT, "exports": dict.fromkeys(exports, ())}
    with store.staging_folder(folder) as staging:
        for which in exports:
            (staging / "export" / which / "assets").mkdir(parents=True)
            for name in "config.json", "assets/stats.json":
                (staging / "export" / which / name).write_text("ours")
        store.save_results(folder, {"result.json": json.dumps(result)}, staging)


def test_an_outdated_export_loses_only_our_files_and_a_users_is_never_overwritten(tmp_path):
    save(tmp_path, "last", "best")
    (tmp_path / "export/best/model.onnx").write_text("mine")
    save(tmp_path, "last")
    assert [path.name for path in (tmp_path / "export/best").iterdir()] == ["model.onnx"]
    (tmp_path / "export/best/config.json").write_text("mine")
    save(tmp_path, "last")
    before = contents(tmp_path)
    with pytest.raises(grpo_probe.InputError, match=r"export/best/config\.json, which this"):
        save(tmp_path, "last", "best")
    assert contents(tmp_path) == before and before["export/best/config.json"] == b"mine"
