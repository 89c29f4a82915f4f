"""Oracles on whole runs: where and beside what an episode runs makes no difference."""

from grpo_probe.oracles.failure import OracleFailedError
from grpo_probe.oracles.reference import replay_actions
from grpo_probe.oracles.subject import StackUnderTest
from grpo_probe.probe.analysis.measure.guards import check_guards
from grpo_probe.probe.checks import NotApplicableError
from grpo_probe.probe.rollout.runner import Runner
from grpo_probe.probe.rollout.stack import open_pool
from grpo_probe.probe.table import Table
from grpo_probe.sim.memory import PoolSize
from grpo_probe.sim.remote_simulator import RemoteSimulator


def worker_count(subject: StackUnderTest) -> str:
    size = subject.stack.pool.size
    expected = {job: subject.driven[job] for job in subject.small_groups}
    others = PoolSize(
        1 if size.workers > 1 else min(3, max(2, size.max_envs)), max(2, size.max_envs)
    )
    subject.stack.pool.close_idle_envs()  # the second pool needs their memory
    with open_pool(subject.plan, 1, subject.stack.settings, surveys=False) as pool:
        pool.grow(others)
        runner = Runner(subject.plan, subject.stack.policies, pool)
        keyed = [job for job in expected if not job.cell.owns_noise]
        again = {each.job: each for each in runner.run(keyed, keep_traces=True)}
        with RemoteSimulator(pool) as simulator:
            unkeyed = [job for job in expected if job.cell.owns_noise]
            again |= {job: replay_actions(simulator, expected[job]) for job in unkeyed}
    counts = f"{size.workers} and {pool.size.workers} workers"
    if pool.size.workers == size.workers:
        counts = "this simulator and a new one"
    suspect = "a row depends on its batch neighbours, or on when it runs"
    for job, episode in expected.items():
        subject.require_same(episode, again[job], counts, suspect)
    for job, alone in subject.single_evaluations.items():
        subject.require_same(expected[job], alone, "the driver and a one-episode loop", suspect)
    looped = len(subject.single_evaluations)
    also = f", and {looped} of them in a one-episode loop" if looped else ""
    return f"{len(again)} episodes are the same at {counts}{also}.{_replayed(subject)}"


def fresh_process(subject: StackUnderTest) -> str:
    if subject.plan.live_settings:
        raise NotApplicableError("A live Python object cannot be loaded anew in another process.")
    weights, episodes = subject.fresh_process.result()
    if weights != subject.stack.frozen.provenance["weights"]:
        raise OracleFailedError(
            "A fresh process loaded other weights. Likely cause: the factory leaves some layers "
            "at their random initial values; load them all, or seed them."
        )
    suspect = (
        "building the policy depends on the process: unseeded values, the order of a set, or a "
        "global setting; or, if that oracle failed too, a row depends on its neighbours"
    )
    for ours, theirs in zip(subject.episodes, episodes, strict=True):
        subject.require_same(ours, theirs, "this process and a fresh one", suspect)
    return (
        f"{len(episodes)} whole episodes replayed identically, one by one, in a fresh process."
        + _replayed(subject)
    )


def _replayed(subject: StackUnderTest) -> str:
    if any(cell.owns_noise for cell in subject.cells):
        return " A policy that draws its own noise had its recorded actions replayed."
    return ""


def guards(subject: StackUnderTest) -> str:
    """The guards of every run, on the episodes that the oracles ran."""
    rows = [episode.row() for episode in subject.driven.values()]
    checks = check_guards(Table.of(rows, subject.stack.frozen))
    if faults := [check.detail for check in checks if check.status == "failed"]:
        raise OracleFailedError(" ".join(faults))
    passed = [check.name for check in checks if check.status == "passed"]
    return f"On {len(subject.driven)} episodes, these guards hold: {', '.join(passed)}."
