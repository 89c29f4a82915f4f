"""Open the engine that the settings ask for."""

from collections.abc import Iterator
from contextlib import contextmanager

from grpo_probe.probe.plan import Plan
from grpo_probe.probe.progress import Progress
from grpo_probe.probe.rollout.cluster.session import ray_session
from grpo_probe.probe.rollout.engine import Engine, LocalEngine
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.probe.settings import Execution


@contextmanager
def open_engine(plan: Plan, execution: Execution, progress: Progress) -> Iterator[Engine]:
    if execution.ray is None:
        with open_stack(plan, execution.workers, execution.timeout_seconds, progress.note) as stack:
            yield LocalEngine(stack)
        return
    with ray_session(execution.ray):
        from grpo_probe.probe.rollout.cluster.ray_engine import ray_engine

        with ray_engine(plan, execution, progress.note) as engine:
            yield engine
