"""A task is worth training on its own evidence, and tasks may pull in opposite directions."""

import numpy as np
import pytest

import grpo_probe
from grpo_probe.arrays import to_bfloat16
from grpo_probe.probe.analysis.advice.tasks import _to_train_apart
from grpo_probe.probe.analysis.results import Learnability
from grpo_probe.probe.analysis.signal.agreement import Group
from grpo_probe.probe.analysis.signal.task_agreement import between_tasks
from tests.helpers import TOYS, codes, toy


def probe(folder, slopes, tasks, **more):
    settings = toy(f"{TOYS}/vla_shaped.py:PaddedGaussian", f"{TOYS}/suite_envs.py:Pushes")
    settings |= {"suite": f"level=0-{tasks - 1}", "env_kwargs": {"slopes": slopes}, "seeds": "0-14"}
    settings |= {"draws": 8, "batch_width": 64, "std_scales": 1.0, "skip_oracles": True}
    return grpo_probe.run(**settings | more, out=folder)


def test_tasks_of_luck_are_not_worth_training_beside_one_that_is(tmp_path):
    reads = probe(tmp_path, [3], tasks=6, until_sure=True)
    assert all(task.cells["gaussian-std1.0"].clears for task in reads.tasks.values())
    assert reads.tasks_to_train == ["0"]
    kept = [name for name, task in reads.tasks.items() if task.decision != "park"]
    assert reads.advice.next_step.settings["suite"] == f"level={','.join(kept)}" and len(kept) < 3
    assert reads.advice.next_step.settings["steps"] < 12  # it also has five tasks to watch
    assert "tasks-opposed" not in codes(reads.advice)
    small_gains_count = grpo_probe.read(tmp_path, effect=1e-4)
    assert [task.decision for task in small_gains_count.tasks.values()][1:] == ["unsure"] * 5
    assert "tasks-need-evidence" in codes(small_gains_count.advice)


def test_a_suite_of_luck_has_no_task_to_train(tmp_path):
    reads = probe(tmp_path, [], tasks=6)
    assert (reads.advice.decision, reads.tasks_to_train) == ("unsure", [])


def test_tasks_that_cancel_are_named_and_not_trained_together(tmp_path):
    reads = probe(tmp_path, [3, -3], tasks=2)
    read = reads.learnability["gaussian-std1.0"]["grpo"]
    assert (read.opposed_tasks, read.is_shared) == ([("0", "1")], False)
    assert {"tasks-opposed", "tasks-cancel"} <= set(codes(reads.advice))
    assert len(reads.tasks_to_train) == 1


def test_of_opposed_tasks_the_larger_side_is_kept():
    size = {"groups": 9, "seeds": 3, "episodes": 72, "varied_groups": 9, "z": 9, "p": 1e-4}
    opposed = {"opposed_tasks": [("a", "b"), ("b", "c")], "task_z": {"a": 5, "b": 9, "c": 6}}
    assert _to_train_apart({*"abc"}, Learnability(finding="learnable", **size, **opposed)) == ["b"]


def test_tasks_that_pull_the_same_way_are_all_trained(tmp_path):
    reads = probe(tmp_path, [3, 3], tasks=2)
    assert reads.tasks_to_train == ["0", "1"] and "--suite" not in reads.advice.command
    assert not reads.learnability["gaussian-std1.0"]["grpo"].opposed_tasks


def task(rng, direction, groups=15):
    vectors = rng.normal(size=(groups, 8, 12))
    rewards = vectors @ direction + rng.normal(size=(groups, 8))
    advantages = rewards - rewards.mean(axis=1, keepdims=True)
    return [Group(a, list(to_bfloat16(v))) for a, v in zip(advantages, vectors, strict=True)]


@pytest.mark.slow
def test_luck_gains_nothing_from_its_neighbours_and_a_weak_signal_does():
    rng, (first, second) = np.random.default_rng(0), np.eye(12)[:2]
    lucky, weak, across = [], [], []
    for _ in range(60):
        directions = {"a": 3 * first, "b": 3 * first, "weak": 0.6 * first, "across": 3 * second}
        directions |= {f"luck{n}": 0 * first for n in range(4)}
        found = between_tasks({name: task(rng, each) for name, each in directions.items()}, 0.1)
        lucky.append(any(found.with_the_rest[f"luck{n}"].p <= 0.1 for n in range(4)))
        weak.append(found.with_the_rest["weak"].p <= 0.1)
        across.append(found.pair_z["a", "across"])
    assert np.mean(lucky) <= 0.15 and np.mean(weak) > 0.8  # 10%, and the luck of 60 suites
    assert abs(np.mean(across)) < 0.4 and np.std(across) < 1.2
