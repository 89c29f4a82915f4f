"""The training folders of every release open whole, and go on.

Commit 1d6369a wrote `training`, by TRAIN on `run`, and 7d17d5f wrote `fpo-training`, by FPO. Commit
9c2df49 wrote its `training` by WITH_CONTROL in 4 steps, and the weights beside it in 6.
"""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import grpo_probe
from grpo_probe.probe.store.migrations import migrated_history, migrated_result, migrated_training
from grpo_probe.training.grpo.learner import History
from grpo_probe.training.grpo.results import TrainingResult
from tests.helpers import flags
from tests.released.helpers import (
    FPO,
    HERE,
    MACHINE,
    RUN,
    SECOND,
    TRAIN,
    assert_keeps,
    corrected,
    load,
)

WITH_CONTROL = RUN | {"temperatures": None, "cell": "ar-t1.0", "groups": 4, "held_out_seeds": 10}
WITH_CONTROL |= {"eval_every": 1, "target_kl": 0.3, "control": True, "train_episodes": 5000}
FOLDERS = ["training", "7d17d5f/fpo-training", "9c2df49/training"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return grpo_probe.train(**WITH_CONTROL, steps=6, out=tmp_path_factory.mktemp("unbroken"))


@pytest.fixture
def restored(tmp_path, unbroken):
    """Copy a fixture as if it had been written here, since other hardware is rightly refused."""
    here = load(unbroken.folder / "training.json")["provenance"]

    def copy(name, destination):
        folder = shutil.copytree(HERE / name, tmp_path / destination)
        stored = load(folder / "training.json")
        stored["provenance"] |= {key: here[key] for key in MACHINE}
        (folder / "training.json").write_text(json.dumps(stored))
        return folder

    return copy


def figures_of(released):
    """A stored result without its format, and without the code that is now a note's."""
    released.get("advice", {}).pop("code", None)
    released.get("advice", {}).pop("reasons", None)
    return {key: value for key, value in released.items() if key != "format"}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_training_folder_opens_whole(tmp_path, name):
    folder = HERE / name
    released, result = load(folder / "result.json"), TrainingResult.load(folder)
    assert [each.text for each in result.findings] == released["findings"]
    if "advice" in released:
        (reason,) = result.advice.coded_reasons
        assert [reason.text] == released["advice"]["reasons"]
        assert reason.code == f"pilot-{released['advice']['code']}"
    assert_keeps(figures_of(released), result.model_dump(mode="json"))
    logged = list(map(json.loads, (folder / "log.jsonl").read_text().splitlines()))
    assert_keeps(logged, result.curve)

    quick = {"workers": 1, "learnability": "off", "cells": result.cell, "skip_oracles": True}
    trained = grpo_probe.run(folder / "probe.toml", **quick, out=tmp_path / "trained")
    base = load(folder / "training.json")["plan"]["policy"]
    before = grpo_probe.run(folder / "probe.toml", **quick, policy=base, out=tmp_path / "base")
    assert trained.cells[result.cell].mean_reward > before.cells[result.cell].mean_reward


@pytest.mark.slow
def test_the_first_releases_training_resumes_to_the_result_of_an_unbroken_one(cli, restored):
    folder = restored("training", "runs/train-bf25a40793-97e3c5")
    status, _, err = cli("train", HERE / "run", *flags(TRAIN), "--steps", 4)
    assert "after step 2" in err
    present = load(folder / "result.json")
    # The env has only 16 starts, so its held-out seeds repeat those that were trained on.
    assert (status, present["checks"].pop()["status"]) == (1, "failed")
    assert_keeps(figures_of(corrected(load(HERE / "result-after-4-steps.json"))), present)


def test_an_early_fpo_training_keeps_its_steps_and_goes_on_by_todays_rules(cli, restored):
    folder = restored("7d17d5f/fpo-training", "runs/train-d25c2fee83-caf048")
    assert "after step 2" in cli("train", *flags(FPO), "--steps", 4).err
    released, present = load(SECOND / "fpo-result-after-4-steps.json"), load(folder / "result.json")
    assert_keeps(released["curve"][:2], present["curve"][:2])
    # The third batch is of the stored weights. Its update has the plain loss, which came later.
    assert present["curve"][2]["critic/score/mean"] == released["curve"][2]["critic/score/mean"]
    assert present["curve"][2]["actor/pg_loss"] != pytest.approx(
        released["curve"][2]["actor/pg_loss"]
    )
    assert [line["actor/lr"] for line in present["curve"]] == [None, None, 0.1, 0.1]


@pytest.mark.slow
def test_a_training_with_a_control_resumes_to_the_weights_of_an_unbroken_one(restored, unbroken):
    folder = restored("9c2df49/training", "t")
    asked = {"workers": 1, "trust_remote_code": True}
    same = grpo_probe.train(folder, **asked).model_dump(mode="json")
    assert_keeps(figures_of(load(HERE / "9c2df49/training/result.json")), same)
    resumed = grpo_probe.train(folder, **asked, steps=6)
    # The weights of its earlier points are gone, so the curve cannot be given their goal.
    curve = {"evaluations": {"__all__": {"goal"}}}
    assert_keeps(
        unbroken.model_dump(mode="json", exclude=curve | {"control": curve}),
        resumed.model_dump(mode="json"),
    )
    released = load_file(HERE / "9c2df49/head-after-6-steps.safetensors")
    for each in folder, unbroken.folder:
        torch.testing.assert_close(
            load_file(each / "head.safetensors"), released, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize("response", ["stepped-back", "stopped", "went-on"])
def test_a_stored_alarm_becomes_a_note(response):
    figures = {"before": 0.5, "after": 0.01, "step": 3, "response": response, "back_to": None}
    alarms = {"alarms": [{"code": "collapse"} | figures]}
    history = History.model_validate(migrated_history({"log": []} | alarms, 2))
    stored = load(HERE / "9c2df49/training/result.json") | alarms
    stored["control"] |= alarms
    result = TrainingResult.model_validate(migrated_result(stored))
    for (alarm,) in history.alarms, result.alarms, result.control.alarms:
        assert (alarm.code, alarm.figures) == ("alarm-collapse", figures)
        assert ("stopped" in alarm.text) == history.is_stopped == (response == "stopped")


@pytest.mark.parametrize("decision", ["train", "unsure"])
def test_an_earlier_go_on_keeps_the_signal_that_it_rested_on(decision):
    stored = load(HERE / "9c2df49/training/training.json")
    migrated = migrated_training(stored, {"advice": {"decision": decision}})
    assert migrated["probe_showed_a_signal"] == (decision == "train")
