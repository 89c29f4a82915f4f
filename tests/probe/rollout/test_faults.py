"""Whatever is killed, the run ends with the rows of an unbroken one."""

import json
import os
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

import grpo_probe
from tests.helpers import ROOT, TOYS, flags, roll_out, stored_rows, toy

UNLUCKY = f"{TOYS}/unlucky_envs.py:Unlucky"


@pytest.fixture(scope="module")
def unbroken():
    return roll_out(**toy())


def unlucky(tmp_path, fate, times):
    folder = tmp_path / "luck"
    folder.mkdir()
    for number in range(times):
        (folder / str(number)).touch()
    keywords = [f"fate={fate}", f"folder={folder}"]
    return ["run", "--skip-oracles", *flags(toy(env=UNLUCKY, env_kwargs=keywords, out="run"))]


def start(arguments, **options):
    command = [sys.executable, "-m", "grpo_probe", *map(str, arguments)]
    return psutil.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        **options,
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("fate", "words"), [("kill", "was killed"), ("hang", "hung for 2 s"), ("freeze", "hung")]
)
def test_a_worker_that_dies_or_hangs_is_replaced(cli, tmp_path, unbroken, fate, words):
    status, _, err = cli(*unlucky(tmp_path, fate, 1), "--timeout-seconds", 2)
    assert status == 0 and "In sampled, seed 2, draw" in err and words in err
    assert stored_rows(tmp_path / "run") == unbroken


def test_a_lost_episode_has_no_reward_until_a_resume_finishes_it(cli, tmp_path, unbroken):
    command = unlucky(tmp_path, "raise", 12)
    status, out, err = cli(*command, "--json")
    reads = json.loads(out)
    assert (status, reads["verdict"]["decision"], reads["cells"]) == (3, "undecided", {})
    assert [loss["seed"] for loss in reads["lost"]] == [2] * 4 and reads["not_run"] == ["sampled"]
    assert err.count("Traceback") == 1 and "In sampled, seed 2, draw" in err and "gearbox" in err
    stored = json.loads((tmp_path / "run/lost.json").read_text())
    assert stored == {"format": 1, "episodes": reads["lost"]}
    assert {seed for _, seed, _ in stored_rows(tmp_path / "run")} == {0, 1, 3, 4}
    assert cli(*command).status == 0 and stored_rows(tmp_path / "run") == unbroken
    assert not grpo_probe.read(tmp_path / "run").lost


def test_a_policy_that_raises_on_one_row_loses_only_that_episode(tmp_path, unbroken):
    reads = grpo_probe.run(**toy("RaisesOnOneKey", out=tmp_path, skip_oracles=True))
    assert [(loss.seed, loss.draw) for loss in reads.lost] == [(3, 1)]
    assert stored_rows(tmp_path) == {k: row for k, row in unbroken.items() if k[1:] != (3, 1)}


def test_a_resume_gets_past_the_seeds_that_were_lost_before(cli):
    settings = toy("Tokens", "RaisesOnSome", seeds="0-39", draws=2, out="run")
    command = "run", "--skip-oracles", *flags(settings)
    assert cli(*command, "--budget-hours", 1e-7).status == 3
    status, out, _ = cli(*command, "--json")
    assert status == 0 and len(json.loads(out)["lost"]) == 10 * 5


def test_a_run_that_loses_everything_stops_early(cli):
    status, _, err = cli("run", "--skip-oracles", *flags(toy(env="Raises", seeds="0-999")))
    assert status == 1 and err.count("Traceback") == 1 and "lost in a row" in err


@pytest.mark.parametrize("skip", [[], ["--skip-oracles"]])
def test_out_of_memory_names_the_batch_width(cli, skip):
    status, _, err = cli("run", *skip, *flags(toy("WantsAllMemory")))
    assert status == 1 and "batch_width of 4" in err and "Traceback" not in err


def test_an_error_while_closing_is_one_line(cli, tmp_path, unbroken):
    env = f"{TOYS}/unlucky_envs.py:FailsToClose"
    status, _, err = cli("run", *flags(toy(env=env, workers=2, out="run")))
    (warning,) = [line for line in err.splitlines() if "shut" in line]
    assert status == 0 and "the window would not shut" in warning
    assert stored_rows(tmp_path / "run") == unbroken


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 3), (signal.SIGTERM, 3), (signal.SIGKILL, -9)]
)
@pytest.mark.slow
def test_a_killed_parent_takes_its_workers_and_resumes(cli, tmp_path, unbroken, sent, status):
    command = unlucky(tmp_path, "hang", 1)
    parent = start(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: parent.poll() or not any((tmp_path / "luck").iterdir()))
    workers = parent.children()
    parent.send_signal(sent)
    assert "Traceback" not in parent.communicate()[1] and parent.returncode == status
    assert workers and 0 < len(stored_rows(tmp_path / "run")) < 20
    wait_until(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))
    assert cli(*command, "--workers", 2).status == 0
    assert stored_rows(tmp_path / "run") == unbroken


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_loses_nothing(cli, tmp_path, unbroken):
    command = ["run", *flags(toy(out="run"))]
    parent = start(
        command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [5000] * 2)
    )
    assert "The rows so far are safe" in parent.communicate()[1] and parent.returncode == 3
    assert cli(*command).status == 0 and stored_rows(tmp_path / "run") == unbroken
