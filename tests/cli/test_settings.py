"""A setting's flag, plan key and keyword all follow from its one declaration."""

import pytest

import grpo_probe
from grpo_probe.cli.commands import COMMANDS
from grpo_probe.cli.flags import parse_flags
from grpo_probe.probe.plan.execution import UNUSED_BY, Execution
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
    by_flag = parse_flags("run", "", COMMANDS["run"].flags(), arguments)
    assert list(by_flag) == [key] and f"{flag_spelling(key)} = " in plan_template()
    by_keyword = load_settings(None, needed | {key: value})
    assert load_settings(None, needed | by_flag)[0] == by_keyword[0]
    assert load_settings("plan.toml", needed) == by_keyword
    assert load_settings(None, needed | by_flag)[1] == by_keyword[1]


def test_a_flag_may_be_spelled_with_underscores_or_an_equals_sign():
    arguments = ["--episode_seconds", "3", "--knock-away", "-1e-3", "--seeds=0-4"]
    expected = {"episode_seconds": 3, "knock_away": -0.001, "seeds": "0-4"}
    assert parse_flags("run", "", COMMANDS["run"].flags(), arguments) == expected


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


@pytest.mark.parametrize("name", ["run", "verify", "read", "train"])
def test_the_help_begins_with_ten_flags_and_has_no_long_list(cli, capfd, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit, match="0"):
        cli(name, "--help")
    boxes = capfd.readouterr().out.partition("most used options")[2].split("╭")
    counts = [box.count("\n│ --") for box in boxes]
    assert counts[0] == 10 and len(counts) > 2 and max(counts) <= 14


@pytest.mark.parametrize("name", ["verify", "train"])
def test_a_flag_of_run_is_either_taken_or_refused_as_doing_nothing(cli, name):
    taken = {flag.key for group in COMMANDS[name].flags().values() for flag in group}
    assert FIELDS.keys() - taken == UNUSED_BY[name]
    for key in UNUSED_BY[name]:
        status, _, err = cli(name, f"--{flag_spelling(key)}", 1)
        assert status == 2 and f"does nothing in `{name}`" in err
        with pytest.raises(grpo_probe.InputError, match="does nothing"):
            getattr(grpo_probe, name)(**{key: 1})
