"""However a command stops, it says why in a line, and exits with a status that says so too."""

import json
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

import grpo_probe
from grpo_probe.probe.plan.plan_file import load_settings, plan_as_toml
from tests.helpers import flags, needs, stored_rows, toy

COMMAND = [sys.executable, "-m", "grpo_probe"]
STOPS = """
import sys, time
from tests.toys.policies import Plain

class Stops(Plain):
    calls = 0

    def act(self, observations, rngs):
        self.calls += 1
        if self.calls > 25:
            {}
        return super().act(observations, rngs)
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sys.exit(0)", "called sys.exit(0), in act"),
        ("time.sleep(999)", "(timeout-seconds), in act"),
    ],
)
def test_a_policy_that_exits_or_hangs_is_named_and_the_rows_stay(cli, tmp_path, line, message):
    (tmp_path / "stops.py").write_text(STOPS.format(line))
    settings = toy("stops.py:Stops", out="run", timeout_seconds=3, learnability="off", seeds="0-19")
    status, _, err = cli("run", *flags(settings), "--skip-oracles")
    assert status == 1 and message in err and "stops.py, line 11" in err
    assert 0 < len(stored_rows(tmp_path / "run")) < 80


@needs(Path("/dev/full").exists, "/dev/full")
@pytest.mark.parametrize("more", [[], ["--json"]])
@pytest.mark.slow
def test_output_that_cannot_be_written(bundled_run, more):
    with Path("/dev/full").open("w") as full:
        ended = subprocess.run(
            [*COMMAND, "read", bundled_run, *more], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert ended.stderr.splitlines()[-1].startswith("error: the output cannot be written")


@pytest.mark.parametrize("arguments", [["run", "--out"], ["run"], ["read"], ["train"], ["audit"]])
def test_a_name_that_is_too_long(cli, arguments):
    status, _, err = cli(*arguments, "x" * 300)
    assert status == 2 and err.count("\n") == 1


@pytest.mark.parametrize("presses", [1, 2])
@pytest.mark.slow
def test_ctrl_c_while_the_policy_loads(tmp_path, presses):
    (tmp_path / "slow.py").write_text(
        "import time, pathlib\npathlib.Path('loading').touch()\n"
        "try: time.sleep(999)\nexcept KeyboardInterrupt as error:\n"
        f"    pathlib.Path('unwinding').touch(); time.sleep({999 * (presses - 1)})\n"
        "    raise ImportError from error"
    )
    arguments = [*COMMAND, "run", *flags(toy("slow.py:make"))]
    child = subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    for mark in ("loading", "unwinding")[:presses]:
        while not (tmp_path / mark).exists() and child.poll() is None:
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
    assert child.communicate()[1].strip() == "Stopped. Run the same command again to go on."
    assert child.returncode == 3


@pytest.mark.parametrize("function", [grpo_probe.read, grpo_probe.audit])
def test_something_that_is_no_path(function):
    with pytest.raises(grpo_probe.InputError, match="path of a file or folder, not None"):
        function(None)


def test_env_kwargs_are_typed_and_survive_a_plan_file(tmp_path):
    texts = ["a=.2", "b=-1e-3", "c=(1, 2)", "d=007", "e=1,2", 'f=[{"g": true}]', "h=🤖\x7f"]
    values = {"a": 0.2, "b": -0.001, "c": [1, 2], "d": "007", "e": "1,2", "f": [{"g": True}]}
    for more, value in ([], {}), (["i=None"], {"i": None}):
        plan = load_settings(None, {"env_kwargs": texts + more})[0]
        assert plan.env_kwargs == values | {"h": "🤖\x7f"} | value
        (tmp_path / "p.toml").write_text(plan_as_toml(plan), "utf-8")
        assert (
            tomllib.loads(plan_as_toml(plan)) and load_settings(tmp_path / "p.toml", {})[0] == plan
        )


DEEP = "[" * 100_000 + "]" * 100_000
ROW = '{"seed": 1, "reward": 1, "step": 1, "x": %s}\n'


@pytest.mark.parametrize(
    ("command", "name", "text", "message"),
    [
        ("read", "t.json", DEEP, "64 levels"),
        ("read", "t.json", "[" * 70 + "]" * 70, "64 levels"),
        ("read", "t.jsonl", ROW % 1 + ROW % DEEP + ROW % 1, "64 levels"),
        ("audit", "t.jsonl", ROW % 1 + ROW % DEEP + ROW % 1, "64 levels"),
        ("run", "p.toml", f"env-kwargs = {{ a = {DEEP} }}", "64 levels"),
        ("run", "p.toml", "#" * (17 << 20), "16 MiB"),
        ("read", "t.csv", "seed,reward," + ",".join(map(str, range(20_000))), "20,000 columns"),
        ("read", "t.jsonl", "".join(f'{{"{n}": 1}}\n' for n in range(20_001)), "20,000 columns"),
    ],
    ids=range(8),
)
def test_a_file_past_a_limit_is_refused(cli, tmp_path, command, name, text, message):
    (tmp_path / name).write_text(text)
    status, _, err = cli(command, name)
    assert status == 2 and message in err and name in err


def test_brackets_within_text_are_not_nesting(cli, tmp_path):
    (tmp_path / "t.jsonl").write_text(2 * (ROW % json.dumps('\\"' + "[" * 999)))
    assert cli("read", "t.jsonl").status == 0
