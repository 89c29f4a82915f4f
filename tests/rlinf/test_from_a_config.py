"""From an RLinf config and its checkpoint to advice, on real LIBERO."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import TESTS
from tests.openvla import tiny


@pytest.mark.parametrize(("model", "cell"), [("flow", "flow-onestep0.3"), ("tokens", "ar-t1.2")])
def test_one_command_gives_advice(cli, checkpoints, tmp_path, model, cell):
    folder = checkpoints["pi05_libero"] if model == "flow" else tiny.build(tmp_path / "oft")
    path = shutil.copytree(TESTS / "probe/rlinf_config", tmp_path / "rlinf_config") / "grpo.yaml"
    text = (
        path.read_text().replace("/models/sft", str(folder)).replace("model/flow", f"model/{model}")
    )
    path.write_text(text.replace("  train:\n", "  train:\n    max_episode_steps: 16\n"))
    small = "--seeds", "0-1", "--draws", 2, "--batch-width", 2, "--workers", 1
    result = cli("run", "--trainer-config", path, *small, "--json")
    reads = json.loads(result.out)
    assert result.status == 0 and reads["advice"]["decision"] in ("park", "unsure")
    assert {each["status"] for each in reads["oracles"]} <= {"passed", "skipped"}
    assert (
        list(reads["tasks"]) == ["0", "1"]
        and reads["forecast"][cell]["grpo"]["episodes"] == 20_480 // 4
    )
    assert "algorithm.group_size=2" in reads["trainer_overrides"][cell]


@pytest.mark.skipif(not os.environ.get("RLINF"), reason="needs RLINF=CLONE")
def test_the_overrides_pass_rlinfs_own_checks_on_all_of_its_configs():
    command = [sys.executable, "-m", "benchmarks.rlinf_configs", os.environ["RLINF"]]
    done = subprocess.run(command, cwd=TESTS.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
