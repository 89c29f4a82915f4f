import json

import pytest

import grpo_probe
from grpo_probe.api import run_with_progress
from grpo_probe.probe.progress import Progress
from tests.helpers import TOYS, codes, flags, roll_out, stored_rows, toy


def misleading(name):
    return f"{TOYS}/misleading.py:{name}"


@pytest.fixture(scope="module")
def control():
    return roll_out(**toy())


def test_a_policy_that_serves_an_old_plan_is_invalid(tmp_path):
    advice = grpo_probe.run(**toy(misleading("ServesAnOldPlan"), out=tmp_path)).advice
    assert advice.decision == "invalid"
    assert "keeps state between calls" in advice.coded_reasons[1].figures["detail"]


def test_a_policy_that_ignores_its_rngs_is_pointed_at_them(tmp_path):
    reads = grpo_probe.run(**toy(misleading("SeedsItself"), out=tmp_path))
    for note in reads.advice.coded_reasons[1], reads.verdict.reasons[0]:
        assert note.figures["identical_actions"] and "rngs" in note.text


def test_one_action_value_in_other_units_is_invalid(tmp_path):
    settings = toy(misleading("GripsInPercent"), misleading("WithGripper"), out=tmp_path)
    advice = grpo_probe.run(**settings).advice
    assert advice.decision == "invalid"
    detail = advice.coded_reasons[1].figures["detail"]
    assert "value 3 of 3 (index 2) ran from 5 to 95, where the env takes -1 to 1" in detail


@pytest.mark.parametrize(("every", "says_so", "count"), [(1, True, 5), (2, True, 3), (2, False, 3)])
@pytest.mark.slow
def test_starts_that_are_solved_at_reset_are_named(tmp_path, every, says_so, count):
    settings = toy(env=misleading("SolvedOnEvenSeeds"), out=tmp_path)
    reads = grpo_probe.run(**settings, env_kwargs={"every": every, "says_so": says_so})
    assert codes(reads.advice)[0] == "some-solved-at-reset"
    assert reads.cells["sampled"].solved_at_reset == count
    assert reads.verdict.reasons[0].code != "nearly-always-succeeds"


@pytest.mark.parametrize("env", ["resets_itself", "GivesTensors"])
@pytest.mark.slow
def test_the_last_info_is_read_wherever_it_is_and_whatever_its_types(control, env):
    rows = roll_out(**toy(env=misleading(env), reward="distance"))
    assert {row["success"] for row in control.values()} == {True, False}
    for key, row in control.items():
        assert (rows[key]["success"], rows[key]["reward"]) == (row["success"], row["distance"])


@pytest.mark.parametrize(("value", "shown"), [("False", "'False'"), ("nan", "nan"), (0.3, "0.3")])
def test_a_success_signal_that_is_no_flag_is_refused(cli, value, shown):
    settings = toy(env=misleading("SignalsWith"), env_kwargs=f"value={json.dumps(value)}")
    status, _, err = cli("run", *flags(settings))
    assert status == 2 and f"is_success gave {shown}, which is neither true nor false" in err


@pytest.mark.slow
def test_an_env_that_never_ends_is_pointed_at_max_ticks(tmp_path):
    class StopsAtTheWarning(Progress):
        def log(self, text):
            if "--max-ticks" in text:
                raise KeyboardInterrupt(text)

    settings = toy(env=misleading("NeverEnds"), out=tmp_path)
    with pytest.raises(KeyboardInterrupt, match="not ended after 2,000 ticks"):
        run_with_progress(None, settings, StopsAtTheWarning())
    grpo_probe.run(**settings, max_ticks=10)
    assert {row["ticks"] for row in stored_rows(tmp_path).values()} == {10}
