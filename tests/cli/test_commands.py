import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import flags, toy


@pytest.mark.real_figures
def test_run_shows_progress_the_advice_a_table_and_a_figure(cli, tmp_path):
    status, out, err = cli("run", *flags(toy("Tokens", effect=0.5)))
    (folder,) = (tmp_path / "runs").iterdir()
    assert status == 0
    assert "45/45 episodes, ETA" in err and "\x1b" not in err + out
    assert "Time: physics" in err and "Hint: " in err
    assert out.startswith("Advice: ") and "\nar-t1.0 " in out
    assert (folder / "probe.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_read_recomputes_everything_from_the_rows(cli, bundled_run, tmp_path):
    copy = shutil.copytree(bundled_run, tmp_path / "copy")
    (copy / "reads.json").unlink()
    status, out, _ = cli("read", copy, "--json")
    assert status == 0
    assert json.loads(out) == json.loads((bundled_run / "reads.json").read_text())
    assert json.loads(cli("read", copy, "--json", "--effect", 99).out)["verdict"]["order"] == []


def test_an_invalid_run_exits_1(cli):
    status, out, _ = cli("run", *flags(toy("NotFinite")), "--json")
    assert status == 1 and json.loads(out)["verdict"]["decision"] == "invalid"


def test_init_never_overwrites(cli, tmp_path):
    assert cli("init").status == 0
    assert "draws = 8" in (tmp_path / "plan.toml").read_text()
    (tmp_path / "plan.toml").write_text("mine")
    assert cli("init").status == 2 and (tmp_path / "plan.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--cells", "ar-t16"], "did you mean 'ar-t1.6'"),
        (["run", "--cells", "ar-greedy"], "an anchor alone"),
        (["run", "--sedes", "3"], "--seeds"),
        (["run", "--draws", "x"], "--draws: must be a valid integer, not 'x'"),
        (["run", "--temperatures", "1", "hot"], "--temperatures: must be a valid number"),
        (["run", "--out"], "--out needs a value"),
        (["run", "--draws", "1"], "at least 2 draws"),
        (["run", "--seeds", "9-3"], "is empty"),
        (["run", "--temperatures", "-1"], "greater than 0"),
        (["run", "--workers", "0"], "workers: must be"),
        (["run", "--policy", "flw"], "did you mean 'flow'"),
        (["run", "--policy", "gone.py:make"], "there is no file"),
        (["run", "--env", "Pushr-v5"], "did you mean 'Pusher-v5'"),
        (["run", "--out", "/dev/null/run"], "not a folder that you can write to"),
        (["run", "missing.toml"], "missing.toml: No such file"),
        (["read", "nowhere"], "nowhere"),
        (["read"], "name a run folder"),
        (["read", "t.csv", "--effect", "0"], "effect: must be greater than 0"),
        (["replay", "run"], "--cell and --seed"),
        (["run", "--solver", "ode"], "solver: must be 'sde'"),
        (["rnu"], "did you mean 'run'"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(cli, tmp_path, arguments, message):
    status, out, err = cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err and not list(tmp_path.iterdir())


def test_another_plans_folder_is_left_as_it_is(cli, bundled_run):
    def contents():
        return {path: path.read_bytes() for path in bundled_run.rglob("*") if path.is_file()}

    before = contents()
    status, _, err = cli("run", "--out", bundled_run)
    assert status == 2 and "draws is 3 there and 8 here" in err
    assert contents() == before


def test_a_name_that_the_locale_cannot_spell_is_escaped(tmp_path):
    rows = [f"{task},{seed},{draw}" for task in "éa" for seed in range(6) for draw in (0, 1)]
    (tmp_path / "t.csv").write_text("\n".join(["task,seed,reward", *rows]), "utf-8")
    command = [sys.executable, "-m", "grpo_probe", "read", tmp_path / "t.csv"]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True
    )
    assert done.returncode == 0 and rb"\xe9" in done.stdout
