"""The validation study's rules, and that the published figures follow from its table."""

import numpy as np
import polars as pl
import pytest
import torch

from benchmarks.study import scoring
from benchmarks.study.__main__ import BY_NAME, PLANNED, main, next_reserve
from benchmarks.study.held_out.cases import RESERVES
from benchmarks.study.held_out.heads import recover
from benchmarks.study.held_out.networks import Trunk
from benchmarks.study.running import has_gained
from grpo_probe.probe.analysis.results import Advice, Choice
from grpo_probe.probe.analysis.track_record import (
    RECORD_FILE,
    TrackRecord,
    how_often_it_came_true,
)
from tests.helpers import ROOT

TABLE = pl.read_csv(scoring.TABLE, infer_schema_length=None)


def test_balanced_accuracy_gives_each_side_the_same_weight():
    gains = np.array([True, True, True, False])
    assert scoring.balanced_accuracy(np.ones(4, bool), gains) == 0.5
    assert scoring.balanced_accuracy(np.array([True, False, False, False]), gains) == 2 / 3


def test_a_pick_is_right_if_it_reaches_the_best_rivals_interval():
    rivals = [
        *[("near", 2.0, True), ("near", 2.4, False)],
        *[("far", 1.0, True), ("far", 2.4, False)],
        *[("none gains", 0.1, False), ("none gains", 0.0, False)],
        *[("missed", 0.1, False), ("missed", 2.0, False)],
        ("alone", 1.0, True),
    ]
    cases = pl.DataFrame(rivals, ["subject", "gain", "pick"], orient="row").with_columns(
        gain_ci_low=pl.col("gain") - 0.5, gains=pl.col("gain") > 0.5
    )
    assert scoring.picks_right(cases, "pick") == [1, 0, 1, 0]
    assert scoring.picks_right(cases, None) == [1, 0.5, 1, 0.5]


def test_reserves_are_added_in_order_until_the_short_side_has_a_third():
    lines = {str(n): {"split": "held-out", "gains": n > 0} for n in range(5)}
    first, second, *_ = RESERVES[False]
    assert next_reserve(lines) == first
    assert next_reserve(lines | {first.name: {"split": "held-out", "gains": True}}) == second
    assert next_reserve(lines | {first.name: {"split": "held-out", "gains": False}}) is None


@pytest.mark.parametrize(("recovery", "value"), [("checkfree", 4.0), ("copied", 1.0)])
def test_a_lost_block_comes_back_from_its_neighbours(recovery, value):
    trunk = Trunk(1, 1)
    trunk.gradient_norms[:] = torch.tensor([9.0, 1, 9, 3])
    for block, constant in zip(trunk.blocks, (7, 1, 7, 5), strict=True):
        for parameter in block.parameters():
            torch.nn.init.constant_(parameter, constant)
    recover(trunk, 2, recovery)
    assert all((each == value).all() for each in trunk.blocks[2].parameters())


def test_the_table_has_every_case_that_the_protocol_asks_for():
    lines = {line["case"]: line for line in TABLE.to_dicts()}
    assert {case.name for case in PLANNED} <= lines.keys() <= BY_NAME.keys()
    assert next_reserve(lines) is None
    for line in lines.values():
        assert line["gains"] == has_gained(line["gain"], line["gain_ci_low"])


def test_the_product_and_the_readme_state_the_tables_hit_rate():
    assert TrackRecord.model_validate_json(RECORD_FILE.read_bytes()) == scoring.track_record(TABLE)
    cases = TABLE.filter(split="held-out")
    readme = " ".join((ROOT / "README.md").read_text().split())
    for basis, column in ("learnability", "advice"), ("spread", "decision"):
        trained = cases.filter(pl.col(column) == "train")
        right = ((cases[column] == "train") == cases["gains"]).sum()
        text = how_often_it_came_true(Advice(decision="train", basis=basis, reasons=[]), set())
        assert f"right in {right} of {cases.height}" in text
        assert f"Always training would have been right in {cases['gains'].sum()}." in text
        told = f"Of {trained.height} test cases (each a cell and a method) told to train"
        assert text.startswith(f"{told}, {trained['gains'].sum()} gained")
        assert f"right in {right} of {cases.height}" in readme


def test_advice_of_a_kind_that_the_study_did_not_test_says_so():
    order = [Choice(cell="c", method="actions")]
    advice = Advice(decision="train", basis="learnability", order=order, reasons=[])
    untested = "Advice that rests on the actions read alone"
    assert how_often_it_came_true(advice, {"grpo", "actions"}).startswith(untested)
    park = Advice(decision="park", basis="learnability", reasons=[])
    assert how_often_it_came_true(park, {"actions"}).startswith(untested)
    assert "told to park" in how_often_it_came_true(park, {"grpo", "actions"})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: "", "cannot be read"),
        (lambda text: text.replace(",score,", ",other,"), "score"),
        (lambda text: text + text.splitlines()[1], "more than one line for pusher.ar.half"),
        (lambda text: text[:-60], "no whole line for pendulum.gaussian.full"),
        (lambda text: text.replace("pusher.ar.half", "pushy"), "no case pushy"),
    ],
)
def test_a_damaged_table_is_refused_before_anything_is_trained(damage, message, tmp_path):
    (path := tmp_path / "table.csv").write_text(damage(scoring.TABLE.read_text()))
    with pytest.raises(SystemExit, match=f"table.csv.*{message}"):
        main(path, tmp_path / "out")
