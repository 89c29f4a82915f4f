from dataclasses import replace

from grpo_probe.policies.loading import load_policy
from grpo_probe.probe.analysis.reads import analyse
from grpo_probe.probe.cells import plan_cells
from grpo_probe.probe.frozen_plan import FrozenPlan
from grpo_probe.probe.plan_file import load_settings
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.runner import Runner
from grpo_probe.probe.table import Table
from grpo_probe.sim.pool import WorkerPool
from grpo_probe.sim.start import Start
from tests.helpers import toy


def test_one_seed_of_two_tasks_is_two_starts_with_their_own_env_noise_and_group():
    plan, _ = load_settings(None, toy(env="Spills"))
    config = replace(plan.env_config, tasks={"whole": {}, "cracked": {"cracked_at": 0}})
    cells = plan_cells(plan, {plan.policy[0]: "plain"})
    with WorkerPool(config, workers=1, timeout_seconds=60) as pool:
        runner = Runner(plan, {plan.policy[0]: load_policy(plan.policy[0]).policy}, pool)
        jobs = jobs_of(cells, [Start(0, task) for task in config.tasks])
        rows = [episode.row() for episode in runner.run(jobs)]
    assert {(row["task"], row["cracked"]) for row in rows} == {("whole", False), ("cracked", True)}
    assert len({row["action_digest"] for row in rows}) == 8
    assert len({row["start_digest"] for row in rows}) == 1
    table = Table.of(rows, FrozenPlan(plan=plan, cells=cells, provenance={}))
    assert analyse(table).reads.cells["sampled"].groups == 2
