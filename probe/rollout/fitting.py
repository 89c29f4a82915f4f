"""Measure a stack's large heads on a trial call, and find how much memory they may take."""

from grpo_probe import arrays
from grpo_probe.decoders.noise import NoiseKey, as_keys
from grpo_probe.errors import ProbeError, describe
from grpo_probe.policies.chunk import Calls
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.memory import free_gpu_bytes
from grpo_probe.policies.parameters import is_large_in_all
from grpo_probe.policies.sampling import SampledHead, sample_chunks
from grpo_probe.probe.plan.cells import Cell
from grpo_probe.probe.plan.collection import Coverage
from grpo_probe.probe.rollout.head_memory import HeadMemory, measure_head
from grpo_probe.probe.rollout.stack import Stack
from grpo_probe.probe.rollout.trial import Trial
from grpo_probe.sim import memory


def head_memory(stack: Stack, cell: Cell, reads: dict[str, Coverage]) -> HeadMemory | None:
    """None for a small head, or if the trial fails. No episode may be in flight."""
    head = SampledHead(stack.policies[cell.policy], cell.decoder)
    if not reads or not is_large_in_all(head.policy):
        return None
    observation = Trial(stack.frozen.plan, stack.policies, stack.pool).first_observation(cell)
    if observation is None:
        return None
    seen, keys = arrays.stack([observation]), as_keys([NoiseKey(0, 0, 0, 0)])
    try:
        chunks = sample_chunks(head.policy, head.decoder, arrays.copied(seen), keys, False, [0])
        return measure_head(head, Calls(seen, keys, chunks), reads)
    except ProbeError:
        raise
    except Exception as error:
        stack.warn(f"Warning: the memory of {cell.name} could not be measured ({describe(error)}).")
        return None


def free_bytes(stack: Stack, cell: Cell) -> float:
    """Of the device of a cell's policy, once the simulators have all their renderers there."""
    on_the_gpu = free_gpu_bytes(device_of(stack.policies[cell.policy]))
    if on_the_gpu is None:
        return memory.free_bytes()
    return max(0.0, on_the_gpu - stack.pool.renderer_bytes())
