"""What a run says about its set-up before the first episode."""

from grpo_probe.duck_typing import follows
from grpo_probe.policies.protocols import HasOwnSteps, HasRemarks
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.sim.libero import is_libero

_LIBERO_USUAL_TICKS = 10


def remarks_on(stack: Stack) -> list[str]:
    """The header, then whatever looks like a mistake."""
    plan, env = stack.frozen.plan, stack.pool.env_info()
    remarks = [stack.frozen.header()]
    remarks += [f"{name} is left out: {why}." for name, why in stack.frozen.left_out.items()]
    for name, policy in stack.policies.items():
        if plan.trainer and all(cell.policy != name for cell in stack.frozen.cells):
            continue
        if follows(policy, HasRemarks):
            remarks += [f"{name} {remark}" for remark in policy.setup_remarks]
        if follows(policy, HasOwnSteps) and (steps := policy.own_steps) != plan.flow_steps:
            remarks.append(
                f"{name} is set up for {steps} steps, and flow-steps is {plan.flow_steps}."
            )
    if plan.episode_seconds is not None and env.ticks_per_second is None:
        remarks.append(f"{plan.env} does not state its rate, so episode-seconds has no effect.")
    if plan.task is not None and env.suite and env.instruction is None and env.task_description:
        remarks.append("Warning: the suite's tasks have their own instructions; --task hides them.")
    ticks = max(stack.frozen.ticks_per_replan.values(), default=0)
    if is_libero(plan.env) and not plan.ticks_per_replan and ticks > _LIBERO_USUAL_TICKS:
        remarks.append(
            f"Warning: the policy runs {ticks} ticks of each chunk. On LIBERO, LeRobot evaluates "
            f"with {_LIBERO_USUAL_TICKS} and RLinf trains with 5 to 10, and success depends much "
            "on it; give --ticks-per-replan the value that you will train with."
        )
    return remarks
