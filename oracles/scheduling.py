"""Oracles on whole runs: where and beside what an episode runs makes no difference."""

import pickle
import subprocess
import sys

from grpo_probe.oracles.outcomes import FailedError
from grpo_probe.oracles.subject import Subject
from grpo_probe.policies.live import is_live
from grpo_probe.probe.analysis.guards import check_guards
from grpo_probe.probe.checks import NotApplicableError
from grpo_probe.probe.rollout.runner import Runner
from grpo_probe.probe.rollout.stack import open_pool
from grpo_probe.probe.table import Table


def worker_count(subject: Subject) -> str:
    settings = subject.stack.settings
    workers, others = settings.workers, 1 if settings.workers > 1 else 3
    suspect = "a row depends on its batch neighbours, or on when it runs"
    with open_pool(subject.plan, settings.model_copy(update={"workers": others})) as pool:
        runner = Runner(subject.plan, subject.stack.policies, pool)
        again = {each.job: each for each in runner.run(subject.driven, keep_traces=True)}
    for job, episode in subject.driven.items():
        subject.require_same(episode, again[job], f"{workers} and {others} workers", suspect)
    for episode in subject.episodes:
        alone = subject.run_alone(episode.job)
        subject.require_same(episode, alone, "the driver and a one-episode loop", suspect)
    return (
        f"{len(again)} episodes are the same at {workers} and {others} workers, and "
        f"{len(subject.episodes)} of them in a one-episode loop."
    )


def fresh_process(subject: Subject) -> str:
    if any(map(is_live, subject.plan.policy)):
        raise NotApplicableError("A live policy object cannot be loaded in another process.")
    jobs = [episode.job for episode in subject.episodes]
    request = sys.path, subject.plan, subject.stack.settings, jobs
    child = subprocess.run(
        [sys.executable, "-P", "-m", "grpo_probe.oracles.fresh_process"],
        input=pickle.dumps(request),
        capture_output=True,
    )
    if child.returncode != 0:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise FailedError(f"A fresh process could not run the plan: {last_words}")
    weights, episodes = pickle.loads(child.stdout)
    if weights != subject.stack.frozen.provenance["weights"]:
        raise FailedError(
            "A fresh process loaded other weights. Likely cause: the factory leaves some layers "
            "at their random initial values; load them all, or seed them."
        )
    suspect = (
        "building the policy depends on the process: unseeded values, the order of a set, or a "
        "global setting; or, if that oracle failed too, a row depends on its neighbours"
    )
    for ours, theirs in zip(subject.episodes, episodes, strict=True):
        subject.require_same(ours, theirs, "this process and a fresh one", suspect)
    return f"{len(episodes)} whole episodes replayed identically in a fresh process."


def guards(subject: Subject) -> str:
    """The guards of every run, on the episodes that the oracles ran."""
    rows = [episode.row() for episode in subject.driven.values()]
    checks = check_guards(Table.of(rows, subject.stack.frozen))
    if faults := [check.detail for check in checks if check.status == "failed"]:
        raise FailedError(" ".join(faults))
    passed = [check.name for check in checks if check.status == "passed"]
    return f"On {len(subject.driven)} episodes, these guards hold: {', '.join(passed)}."
