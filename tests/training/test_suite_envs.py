"""A suite's pilot keeps its envs from step to step, and fills its lanes evenly."""

import numpy as np

from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.engine import LocalEngine
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.training.grpo.starts import TrainingStarts
from grpo_probe.training.grpo.training_setup import TrainingSetup
from tests.helpers import TOYS, toy

ENV = """
from tests.toys.envs import Reach


class Logged(Reach):
    def __init__(self, level, log):
        with open(log, "a") as file:
            file.write("x")
"""


def test_later_steps_build_few_envs_and_no_lane_is_crowded(tmp_path):
    (tmp_path / "env.py").write_text(ENV)
    log, built = tmp_path / "log", []
    settings = toy(f"{TOYS}/large.py:Small", f"{tmp_path}/env.py:Logged", suite="level=0-9")
    settings |= {"env_kwargs": {"log": str(log)}, "draws": 8, "batch_width": 16, "workers": 1}
    with open_stack(*load_settings(None, settings)) as stack:
        starts, cell = TrainingStarts(stack.frozen.plan.tasks, {}), stack.frozen.cells[-1]
        setup = TrainingSetup(stack, LocalEngine(stack), cell, starts, None, print, 1)
        for step in range(6):
            jobs, before = setup.groups_at(starts.of_step(0, step, 16)), log.stat().st_size
            assert set(np.bincount([job.slot(16) for job in jobs])) == {8}
            setup.episodes(setup.initial, jobs)
            built.append(log.stat().st_size - before)
    assert sum(built[2:]) / 4 < 16  # of 128 episodes
