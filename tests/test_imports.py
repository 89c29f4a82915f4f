"""import-linter cannot see re-exports or what a library loads, so ask a real process."""

import subprocess
import sys

import pytest

from tests.helpers import stored_rows, toy

HEAVY = {"torch", "mujoco", "gymnasium", "lerobot", "ray"}


def loaded_by(code):
    script = f"import atexit, sys\natexit.register(lambda: print('\\n', *sys.modules))\n{code}"
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(result.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["train", "--help"]])
def test_help_loads_nothing_heavy(arguments):
    modules = loaded_by(f"from grpo_probe.cli.main import main; main({arguments})")
    assert "tyro" in modules and not modules & {*HEAVY, "numpy", "polars", "matplotlib"}


def test_read_loads_no_policy_or_simulator(bundled_run):
    modules = loaded_by(f"from grpo_probe.cli.main import main; main(['read', '{bundled_run}'])")
    assert "grpo_probe.probe.analysis.signal.agreement" in modules and not modules & HEAVY


def test_a_simulator_worker_loads_no_torch():
    modules = loaded_by(
        "from grpo_probe.sim.worker import EnvConfig, Simulator\n"
        "Simulator(EnvConfig('grpo_probe/PickPlace-v0', {}, 1, 'return')).reset(0)"
    )
    assert "mujoco" in modules and not modules & {"torch", "pydantic"}


@pytest.mark.slow
def test_a_run_of_an_env_without_mujoco_loads_it_in_no_process(tmp_path):
    (tmp_path / "score.py").write_text("import sys\nreward = lambda _: 'mujoco' in sys.modules")
    settings = toy(reward=f"{tmp_path}/score.py:reward", seeds="0-1", out=str(tmp_path / "run"))
    modules = loaded_by(f"import grpo_probe; grpo_probe.run(**{settings})")
    assert "torch" in modules and "mujoco" not in modules
    assert {row["reward"] for row in stored_rows(tmp_path / "run").values()} == {0}
