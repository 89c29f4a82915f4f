"""A setting's flag, plan key and keyword all follow from its one declaration."""

import pytest

from grpo_probe.cli.flags import parse_flags
from grpo_probe.probe.plan.execution import Execution
from grpo_probe.probe.plan.plan_file import load_settings, plan_as_toml, plan_template
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.settings import as_toml, declaration, flag_spelling

FIELDS = Plan.model_fields | Execution.model_fields


def words_of(value):
    if isinstance(value, dict):
        return [f"{key}={each}" for key, each in value.items()]
    return [] if value is True else list(map(str, value if isinstance(value, list) else [value]))


# A trainer's config sets many others, and test_trainer_config.py has its tests.
@pytest.mark.parametrize("key", [key for key in FIELDS if key != "trainer_config"])
def test_a_flag_a_plan_key_and_a_keyword_give_the_same_setting(key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = Plan if key in Plan.model_fields else Execution
    value = declaration(FIELDS[key])["example"] or section.shown_default(key)
    needed = {"reward": "rlpr"} if key == "reference" else {}
    (tmp_path / "plan.toml").write_text(f"{flag_spelling(key)} = {as_toml(value)}")
    arguments = [f"--{flag_spelling(key)}", *words_of(value)]
    by_flag = parse_flags("run", "", [Plan, Execution], arguments)
    assert list(by_flag) == [key] and f"{flag_spelling(key)} = " in plan_template()
    by_keyword = load_settings(None, needed | {key: value})
    assert load_settings(None, needed | by_flag)[0] == by_keyword[0]
    assert load_settings("plan.toml", needed) == by_keyword
    assert load_settings(None, needed | by_flag)[1] == by_keyword[1]


def test_a_flag_may_be_spelled_with_underscores_or_an_equals_sign():
    arguments = ["--episode_seconds", "3", "--knock-away", "-1e-3", "--seeds=0-4"]
    expected = {"episode_seconds": 3, "knock_away": -0.001, "seeds": "0-4"}
    assert parse_flags("run", "", [Plan], arguments) == expected


@pytest.mark.parametrize(
    "plan",
    [
        Plan(env="Pusher-v5", env_kwargs={"a b": {"c": [1, "é🙂"]}}, seeds="3,5-7"),
        Plan(reward="return", batch_width=16),
    ],
)
def test_a_written_plan_reads_back(tmp_path, plan):
    (tmp_path / "plan.toml").write_text(plan_as_toml(plan), encoding="utf-8")
    assert load_settings(tmp_path / "plan.toml", {})[0] == plan
