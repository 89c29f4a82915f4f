from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from grpo_probe.notes import reason
from grpo_probe.probe.analysis.advice.decide import decide
from grpo_probe.probe.analysis.advice.evidence import Evidence
from grpo_probe.probe.analysis.advice.next_step import next_step
from grpo_probe.probe.analysis.forecast.results import Forecast
from grpo_probe.probe.analysis.forecast.summary import ProbeSummary, Spreads, TaskSummary
from grpo_probe.probe.analysis.measure.goal import Measure
from grpo_probe.probe.analysis.measure.measurements import Measurements
from grpo_probe.probe.analysis.results import CellReads, Learnability, Thresholds, Verdict
from grpo_probe.probe.analysis.signal.learnability import score
from grpo_probe.probe.analysis.signal.rewards import RewardOption
from grpo_probe.probe.plan.collection import Collection, Coverage
from grpo_probe.probe.plan.commands import for_the_shell
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.table import CellInfo, Table

SURE, LEANS, NOTHING = 1e-4, 0.02, 0.5
NO_READS = Collection()
STARTS = Spreads(bands=[(1, 10)], lead=1.4, margin=0.5, tied_share=0)
TASK = TaskSummary(mean=0, room=10, has_ceiling=True, starts=STARTS, groups=15, varied_groups=15)
SUMMARY = ProbeSummary(tasks={"": TASK}, draws=8, calls=5)


def read(z, p, groups=120, std=1.0):
    finding = "learnable" if p == SURE else "not-detected" if groups == 120 else "unsure"
    return Learnability(
        groups=groups,
        varied_groups=groups,
        seeds=groups,
        episodes=8 * groups,
        z=z,
        p=p,
        finding=finding,
        score=score(z, np.full(groups, std)),
    )


def forecast(p_gain=0.9, start=0.0, gain=3.0, ci80=(0.5, 6), room=10):
    return Forecast(
        episodes=25_000,
        gain=gain,
        ci80=ci80,
        p_gain=p_gain,
        curve=[],
        basis="signal",
        start=start,
        room=room,
        has_ceiling=True,
        enough_episodes=None,
        trainer="grpo-probe",
    )


SMALL = forecast(p_gain=0.05, gain=0.2, ci80=(-0.2, 0.9))


def measurements(cells, thresholds, collection=NO_READS, **rest):
    frozen = FrozenPlan(plan=Plan(), cells=[], provenance={})
    table = Table(
        pl.DataFrame(),
        list(map(CellInfo, cells)),
        frozen.plan.reward,
        frozen,
        collection=collection,
    )
    reward = Measure(table.reward, "", thresholds.effect, None, {})
    return Measurements(table, thresholds, table.diagnostics, cells, cells, reward, reward, **rest)


def evidence_on(learnability, gains=(), not_run=(), **rest):
    """`gains` has the forecast of some cells. The others are likely to gain an effect of 1."""
    forecasts = {
        name: dict.fromkeys(reads, dict(gains).get(name, forecast()))
        for name, reads in learnability.items()
    }
    # The first cell has the highest mean reward, and is the registered verdict's choice.
    cells = {
        name: CellReads(groups=15, mean_reward=-place, max_std=1)
        for place, name in enumerate(learnability)
    }
    verdict = Verdict(decision="train", order=list(cells)[:1], reasons=[])
    collection = Collection(methods={name: list(each) for name, each in learnability.items()})
    thresholds = Thresholds(effect=1, bar=None, live_threshold=None, cost_floor=None)
    measured = measurements(cells, thresholds, collection, not_run=list(not_run))
    option = RewardOption(measured.reward, learnability, {name: {"": "with"} for name in cells})
    summaries = {name: dict.fromkeys(reads, SUMMARY) for name, reads in learnability.items()}
    return Evidence(measured, verdict, option, forecasts, summaries, **rest)


def advice_on(learnability, **rest):
    evidence = evidence_on(learnability, **rest)
    conclusion = decide(evidence)
    step = next_step(evidence, conclusion, ())
    assert all(note.text for note in conclusion.reasons)
    return SimpleNamespace(
        **conclusion._asdict(),
        command=step and for_the_shell(step.verb, "RUN", step.settings),
        codes=[note.code for note in conclusion.reasons],
    )


@pytest.mark.parametrize(
    ("reads", "method"),
    [
        ({"grpo": read(1, NOTHING), "fpo": read(20, SURE), "actions": read(30, SURE)}, "fpo"),
        ({"grpo": read(9, SURE), "fpo": read(5, SURE)}, "grpo"),
        ({"grpo": read(2.5, LEANS), "actions": read(12, SURE)}, "grpo"),
        ({"grpo": read(0, NOTHING), "actions": read(12, SURE)}, "actions"),
    ],
)
def test_the_method_is_the_best_supported_one(reads, method):
    advice = advice_on({"c": reads})
    assert (advice.decision, advice.order[0].method) == ("train", method)
    command = f"grpo-probe train RUN --cell c --method {method} --steps"
    assert advice.command is None if method == "actions" else advice.command.startswith(command)


def test_a_signal_that_only_the_actions_show_is_not_called_a_miss():
    reads = {"c": {"grpo": read(0, NOTHING), "actions": read(12, SURE)}}
    advice = advice_on(reads, gains={"c": forecast(p_gain=0.6)})
    assert advice.codes == ["gain-uncertain", "signal", "pilot-helps"]
    assert advice.reasons[1].figures["method"] == "actions"


def test_a_miss_on_a_sample_of_the_calls_says_so():
    evidence = evidence_on({"c": {"grpo": read(0, NOTHING)}})
    evidence.table.collection.coverage = {"c": {"grpo": Coverage(replan_stride=2)}}
    assert reason("read-on-a-sample", "c") in decide(evidence).reasons


def test_cells_with_a_signal_are_ranked_by_where_they_end_and_not_by_their_gain():
    reads = {"a": read(12, SURE), "b": read(6, SURE), "c": read(2.5, LEANS)}
    gains = {"a": forecast(gain=5), "b": forecast(start=4, gain=2), "c": forecast(start=9)}
    advice = advice_on({name: {"fpo": each} for name, each in reads.items()}, gains=gains)
    assert [choice.cell for choice in advice.order] == ["b", "a"]


def test_the_score_grows_with_the_spread_and_is_zero_without_a_signal():
    assert [read(32, SURE).score, read(9.5, SURE, std=3).score] == pytest.approx([0.5, 0.75])
    assert read(1.9, NOTHING, std=100).score == 0


def test_a_test_that_missed_is_no_reason_to_park():
    advice = advice_on({"a": {"grpo": read(2.5, LEANS)}})
    assert (advice.decision, advice.codes[0]) == ("unsure", "no-signal")
    assert advice.command.startswith("grpo-probe train RUN --cell a --method grpo --steps ")


@pytest.mark.parametrize("found", [read(0, NOTHING), read(0, NOTHING, groups=15), read(9, SURE)])
@pytest.mark.parametrize(("room", "code"), [(10, "gain-under-effect"), (0.9, "no-room")])
def test_an_interval_under_the_effect_parks_whatever_the_read(found, room, code):
    advice = advice_on({"a": {"grpo": found}}, gains={"a": SMALL.model_copy(update={"room": room})})
    assert (advice.decision, advice.codes[:2], advice.command) == ("park", ["park", code], None)


def test_it_parks_only_when_every_cell_has_its_own_reason():
    reads = {"a": {"grpo": read(0, NOTHING)}, "b": {"grpo": read(0, NOTHING, groups=15)}}
    assert advice_on(reads, gains={"a": SMALL, "b": SMALL}).decision == "park"
    early = advice_on(reads, gains={"a": SMALL})
    assert (early.decision, early.command) == ("unsure", "grpo-probe run RUN --until-sure")


def test_a_signal_is_trained_only_if_its_gain_is_likely():
    advice = advice_on({"a": {"grpo": read(9, SURE)}}, gains={"a": forecast(p_gain=0.6)})
    assert (advice.decision, advice.codes[0]) == ("unsure", "gain-uncertain")


@pytest.mark.parametrize("of_the_other", [read(0, NOTHING), read(9, SURE)])
def test_a_cell_that_has_not_run_leaves_the_advice_unsure(of_the_other):
    advice = advice_on({"a": {"grpo": of_the_other}}, not_run=["b"])
    assert (advice.decision, advice.command) == ("unsure", "grpo-probe run RUN")
    assert advice.reasons[1] == reason("not-run", "b")
    assert ("signal-so-far" in advice.codes) == (of_the_other.finding == "learnable")


@pytest.mark.parametrize(
    ("reads", "is_settled"),
    [
        ({"grpo": read(6, SURE, 15), "actions": read(0, NOTHING, 15)}, True),
        ({"grpo": read(0, NOTHING, 15), "fpo": read(6, SURE, 15)}, True),
        ({"grpo": read(2, LEANS, 15), "actions": read(6, SURE, 15)}, True),
        ({"grpo": read(0, NOTHING, 15), "actions": read(6, SURE, 15)}, False),
        ({"grpo": read(2, LEANS, 15)}, False),
        ({"actions": read(6, SURE, 15)}, True),
    ],
)
def test_a_cell_is_settled_once_it_has_a_method_to_train_by(reads, is_settled):
    assert evidence_on({"c": reads}).worth_more_seeds == ["c"] * (not is_settled)
