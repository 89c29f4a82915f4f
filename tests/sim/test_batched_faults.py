"""A batched simulator that raises, hangs or never ends an episode."""

import json

import pytest

import grpo_probe
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim import recording
from tests.helpers import TOYS, flags, roll_out, stored_rows, toy


def on(env, **settings):
    return toy("Plain", f"{TOYS}/batched.py:{env}", batch_width=16) | settings


def test_a_wave_that_crashes_once_loses_nothing():
    assert roll_out(**on("BreaksOnce")) == roll_out(**on("SeededPoints"))


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("Unsettled", {"seeds": "0-7"}, "did not settle"),
        ("FailsAtASeed", {"seeds": "0-7"}, "overflowed"),
        ("FailsAtASeed", {"seeds": "3-4", "env_kwargs": "fate=hang", "timeout_seconds": 1}, "hung"),
    ],
)
def test_a_slot_that_raises_or_hangs_loses_only_its_own_start(cli, tmp_path, env, settings, cause):
    status, out, _ = cli("run", *flags(on(env, out="r", **settings)), "--skip-oracles", "--json")
    lost = json.loads(out)["lost"]
    assert status in (0, 3) and [each["seed"] for each in lost] == [4] * 4
    assert all(cause in each["error"] for each in lost)
    unbroken = roll_out(**on("SeededPoints", seeds=settings["seeds"]))
    assert stored_rows(tmp_path / "r") == {k: row for k, row in unbroken.items() if k[1] != 4}


@pytest.mark.parametrize(("env", "seeds"), [("CountsOn", "0-39"), ("FailsAtSeedOne", "2-9")])
def test_each_seed_has_its_own_start_whatever_the_trial_of_its_seeding_met(env, seeds):
    def starts(name):
        rows = roll_out(**on(name, seeds=seeds, draws=2))
        return {key: row["start_digest"] for key, row in rows.items()}

    assert starts(env) == starts("SeededPoints")


@pytest.mark.parametrize(("env", "seeds"), [("Endless", "1"), ("OneLingers", "0-1")])
def test_episodes_that_do_not_end_get_one_warning(env, seeds):
    plan, execution = load_settings(None, on(env, seeds=seeds, draws=2, batch_width=4))
    warnings = []
    with open_stack(plan, execution, warnings.append) as stack:
        list(stack.runner.run(jobs_of(stack.frozen.cells, plan.starts)))
    assert len(warnings) == 1 and "--max-ticks" in warnings[0] and "seed 1 " in warnings[0]


def test_episodes_that_never_end_stop_the_run(monkeypatch):
    monkeypatch.setattr(recording, "MAX_TICKS", 50)
    with pytest.raises(grpo_probe.InputError, match="max-ticks"):
        roll_out(**on("Endless", seeds="0", draws=2, batch_width=2))
