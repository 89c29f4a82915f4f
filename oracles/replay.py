"""Recompute a stored group from its keys, and check it against its rows."""

from pathlib import Path

from grpo_probe.errors import InputError, ProbeError, first_few, suggest
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.frozen import FrozenPlan, differences, file_changes
from grpo_probe.probe.plan.imports import announce_imports
from grpo_probe.probe.plan.seeds import format_seeds
from grpo_probe.probe.rollout.episode import Episode, Job
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.probe.store.files import load_plan
from grpo_probe.probe.store.reading import group_rows
from grpo_probe.sim.start import Start


def replay_group(folder: Path, name: str, start: Start) -> tuple[FrozenPlan, list[Episode], str]:
    """The plan, the group's episodes with their traces, and a sentence on how they compare."""
    frozen = load_plan(folder)
    plan, cells = frozen.plan, {cell.name: cell for cell in frozen.cells}
    if name not in cells:
        raise InputError(f"cell: {folder} has no cell {name!r}; {suggest(name, cells)}")
    if start.task not in plan.tasks:
        fix = f"give --task, one of {first_few(plan.tasks, 12)}" if plan.suite else "leave it out"
        raise InputError(f"task: {folder} has {'a' if plan.suite else 'no'} suite; {fix}.")
    if start not in plan.starts:
        raise InputError(f"seed: {folder} has no {start}; it has {format_seeds(plan.seeds)}.")
    stored = {row["draw"]: row["digest"] for row in group_rows(folder, name, start)}
    if not stored:
        raise InputError(f"cell: {name} has not run at {start}; choose one that has.")
    announce_imports(plan)
    with open_stack(plan, WorkerSettings(workers=1)) as stack:
        jobs = [Job(cells[name], start, draw) for draw in stored]
        episodes = sorted(stack.runner.run(jobs, keep_traces=True), key=lambda each: each.job.draw)
        changed = differences(frozen.provenance, stack.frozen.provenance)
        changed += file_changes(frozen.files, stack.frozen.files)
    wrong = [each.job.draw for each in episodes if each.row()["digest"] != stored[each.job.draw]]
    if not wrong:
        return frozen, episodes, f"All {len(episodes)} episodes match their stored digests."
    finding = f"{name}, {start}: the digests of draw {first_few(wrong)} do not match their rows"
    if frozen.has_noise_floor:
        return frozen, episodes, f"{finding}. The run is paired-only, so these are new attempts."
    if cells[name].owns_noise:
        return frozen, episodes, "The policy draws its own noise, so these are new attempts."
    cause = "; ".join(changed) or "the policy, env or rows have changed, or are not deterministic"
    raise ProbeError(f"{finding}, so no video was made. Likely cause: {cause}.")
