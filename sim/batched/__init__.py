"""Simulators that step many envs in one process, as a Gymnasium `VectorEnv`."""

from grpo_probe.errors import InputError

# The adapters that `--env NAME:TASK` names. Each is a factory that takes a task and `num_envs`.
ADAPTERS = {
    "mjlab": "grpo_probe.sim.batched.mjlab:Mjlab",
    "maniskill": "grpo_probe.sim.batched.maniskill:ManiSkill",
}
# The makers of both say not to expect the same bits twice there.
GPU_LUCK = "the order of the GPU's sums"


class IsBatchedError(InputError):
    """A simulator worker was asked to build a batched simulator, which runs beside the policy."""


def adapter_of(env: str) -> str | None:
    """The key in ADAPTERS that an env names, as in mjlab:TASK, if it names one."""
    name, _, task = env.partition(":")
    return name if name in ADAPTERS and task else None
