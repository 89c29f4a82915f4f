import json
from types import SimpleNamespace

import numpy as np
import pytest

import grpo_probe
from grpo_probe.notes import warning
from grpo_probe.training.grpo import alarms
from grpo_probe.training.grpo.batches import GroupRewards
from grpo_probe.training.grpo.findings import findings
from grpo_probe.training.grpo.settings import TrainSettings
from tests.helpers import TOYS, flags
from tests.training.helpers import FLOW, TOKENS, aim, gaussian

CLIFF = gaussian(env=f"{TOYS}/treacherous_envs.py:Cliff", groups=8, steps=10, held_out_seeds=40)


def responses(result):
    return [(alarm.code, alarm.figures["response"]) for alarm in result.alarms]


def collapsed(before, after):
    return warning("alarm-collapse", before=before, after=after)


def test_at_a_fixed_rate_broken_episodes_stop_it_and_no_gain_is_claimed(cli, tmp_path):
    command = "train", *flags(CLIFF), "--learning-rate", 0.03, "--out", "t"
    status, out, _ = cli(*command)
    result = json.loads((tmp_path / "t/result.json").read_text())
    assert (status, result["outcome"], result["stopped_by"]) == (1, "broke-episodes", "alarm")
    assert (
        len(result["curve"]) < 10 and "gained" not in out + (tmp_path / "t/report.html").read_text()
    )
    assert json.loads(cli(*command, "--json").out) == result  # it stays stopped


@pytest.mark.slow
def test_with_a_target_it_steps_back_to_sound_weights_and_takes_smaller_steps(tmp_path):
    settings = CLIFF | {"target_kl": 0.2, "eval_every": 1}
    result = grpo_probe.train(**settings, out=tmp_path / "whole")
    first = SimpleNamespace(**result.alarms[0].figures)
    assert (
        responses(result)[0] == ("alarm-broken-episodes", "stepped-back")
        and first.back_to < first.step
    )
    assert result.curve[first.step]["broken"] < first.after
    assert result.curve[first.step]["step_kl"] < 0.07 < result.curve[first.step - 1]["step_kl"]
    grpo_probe.train(**settings | {"steps": first.step}, out=tmp_path / "t")
    assert grpo_probe.train(**settings, out=tmp_path / "t") == result


def test_the_findings_name_an_alarm_of_the_control_too(tmp_path):
    result = grpo_probe.train(**aim(**TOKENS), control=True, out=tmp_path)
    alarm = warning("alarm-collapse", before=1, after=0, step=1, response="stopped", back_to=None)
    assert alarm.code not in [each.code for each in findings(result, TrainSettings())]
    result.control.alarms = [alarm]
    (said,) = [each for each in findings(result, TrainSettings()) if each.code == alarm.code]
    assert said.figures["in_control"] and alarm.text in said.text


def test_episodes_that_broke_from_the_start_raise_no_alarm(tmp_path):
    settings = gaussian(env=f"{TOYS}/treacherous_envs.py:Ledge", steps=12, groups=6, target_kl=0.1)
    result = grpo_probe.train(**settings, out=tmp_path)
    assert len({line["broken"] for line in result.curve}) > 2
    assert (result.alarms, result.outcome) == ([], "gained")


@pytest.mark.parametrize(
    "settings", [TOKENS, FLOW | {"head": "LearnsItsSpread", "method": "fpo", "cell": "flow-heun30"}]
)
def test_an_update_that_collapses_the_spread_stops_the_training(tmp_path, settings):
    result = grpo_probe.train(**aim(**settings | {"learning_rate": 50.0}), out=tmp_path)
    assert responses(result) == [("alarm-collapse", "stopped")] and result.episodes == 32
    assert result.best.step == 0


def test_a_collapse_under_far_too_large_a_target_is_stepped_back_from(tmp_path):
    settings = aim(cell="ar-t1.0", target_kl=100.0, skip_oracles=True, steps=6)
    settings["env"] = f"{TOYS}/luck_envs.py:Luck"
    result = grpo_probe.train(**settings, out=tmp_path)
    assert responses(result)[0] == ("alarm-collapse", "stepped-back")


def test_only_a_tenfold_fall_in_nearly_all_groups_short_of_success_is_a_collapse():
    def collapse(spreads, stds, mean=0.0, success=0.2):
        log = [{"spread": each, "critic/score/mean": 0.0, "score_error": None} for each in spreads]
        return alarms.collapse_in(
            GroupRewards(np.full(len(stds), mean), np.array(stds), success), log
        )

    assert collapse([4, 4.17], [0.009] * 8) == collapsed(4.17, 0.009)
    assert collapse([4, 2, 1, 0.6, 0.4], [0.2] * 8) == collapsed(4, 0.2)
    assert collapse([4, 2, 1, 0.6, 0.4], [0.2] * 8, mean=1.0) is None  # it has converged
    assert collapse([0.4], [0] * 5 + [0.4] * 3) is None  # a binary reward's median can jump
    assert collapse([4], [0.009] * 8, success=1.0) is None and collapse([0], [0] * 8) is None


def test_a_solved_task_is_no_collapse_even_without_a_success_signal():
    log = [{"spread": 0.4, "critic/score/mean": mean, "score_error": 0.02} for mean in (0, 0.9)]
    solved, fallen = (GroupRewards(np.full(8, mean), np.zeros(8), None) for mean in (1, 0.5))
    assert alarms.collapse_in(solved, log) is None
    assert alarms.collapse_in(fallen, log) == collapsed(0.4, 0)


@pytest.mark.parametrize("by_start", [False, True])
def test_chance_seldom_passes_for_a_rise_in_broken_episodes(by_start):
    rng, shape = np.random.default_rng(0), (500, 16, 1 if by_start else 8)
    before, after, risen = (np.ones(8) * (rng.random(shape) < p) for p in (0.2, 0.2, 0.8))
    assert np.mean(list(map(alarms.has_risen, before, after))) < 0.01
    assert np.mean(list(map(alarms.has_risen, before, risen))) > 0.8
