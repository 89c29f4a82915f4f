"""The lines that a run logs about its set-up, before the first episode."""

from collections.abc import Iterator

from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.env_facts import env_facts


def setup_log_lines(stack: Stack) -> list[str]:
    """The plan's header, and then whatever looks like a mistake."""
    return [stack.frozen.header(), *_about_the_policies(stack), *_about_the_env(stack)]


def _about_the_policies(stack: Stack) -> Iterator[str]:
    plan = stack.frozen.plan
    for name, why in stack.frozen.left_out.items():
        yield f"{name} is left out: {why}."
    for name, policy in stack.policies.items():
        if plan.trainer and all(cell.policy != name for cell in stack.frozen.cells):
            continue
        for remark in getattr(policy, "setup_remarks", []):
            yield f"{name} {remark}"
        steps = getattr(policy, "own_steps", plan.flow_steps)
        if steps != plan.flow_steps:
            yield f"{name} is set up for {steps} steps, and flow-steps is {plan.flow_steps}."


def _about_the_env(stack: Stack) -> Iterator[str]:
    plan, env = stack.frozen.plan, stack.pool.env_info()
    if plan.episode_seconds is not None and env.ticks_per_second is None:
        yield f"{plan.env} does not state its rate, so episode-seconds has no effect."
    if plan.task is not None and env.suite and env.instruction is None and env.task_description:
        yield "Warning: the suite's tasks have their own instructions; --task hides them."
    ticks = max(stack.frozen.ticks_per_replan.values(), default=0)
    most = env_facts(plan.env, plan.env_kwargs).most_ticks_per_replan
    if most is not None and ticks > most and not plan.ticks_per_replan:
        yield (
            f"Warning: the policy runs {ticks} ticks of each chunk. On {plan.env}, evaluations and "
            f"trainers run at most {most}, and success depends much on it; give "
            "--ticks-per-replan the value that you will train with."
        )
