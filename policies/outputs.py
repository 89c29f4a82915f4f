"""Call a head's methods, and say what was expected if one returns something else."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from grpo_probe.arrays import Array
from grpo_probe.decoders import flow
from grpo_probe.errors import InputError
from grpo_probe.policies.devices import device_of
from grpo_probe.policies.protocols import FlowHead, GaussianHead, TokenHead


def velocity_field(head: FlowHead, context: Any, steps: int) -> flow.Velocity:
    """The head's velocity for one context, in float32 whatever the head computes in."""
    own_times = head.own_times(steps) if hasattr(head, "own_times") else None

    def velocity(x: Tensor, t: float) -> Tensor:
        if own_times is not None:
            t = own_times[round((1 - t) * steps)]
        v = _as_tensor(head.velocity(context, x, t), "velocity").to(x.device, torch.float32)
        if v.shape != x.shape:
            raise InputError(
                f"policy: velocity gave the shape {tuple(v.shape)}; "
                f"it must match that of x, {tuple(x.shape)}."
            )
        return v

    return velocity


def next_logits(head: TokenHead, context: Any, so_far: Tensor) -> Tensor:
    """The head's (batch, vocabulary) logits after the (batch, n) tokens so far."""
    logits = _as_tensor(head.next_logits(context, so_far.to(device_of(head))), "next_logits")
    if logits.ndim != 2 or len(logits) != len(so_far):
        raise InputError(
            f"policy: next_logits gave the shape {tuple(logits.shape)}; "
            f"it must be ({len(so_far)}, vocabulary)."
        )
    return logits


def mean_and_std(head: GaussianHead, context: Any, batch: int) -> tuple[Tensor, Tensor]:
    """Both are (batch, ticks, action_dim) in float32."""
    pair = head.mean_and_std(context)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"policy: mean_and_std gave {_described(pair)}; it must give a pair.")
    mean, std = (_as_tensor(each, "mean_and_std").float() for each in pair)
    if mean.ndim != 3 or len(mean) != batch or std.shape != mean.shape:
        raise InputError(
            f"policy: mean_and_std gave the shapes {tuple(mean.shape)} and {tuple(std.shape)}; "
            f"both must be ({batch}, ticks, action_dim). For one tick, use mean[:, None], and for "
            "a shared std, std.expand_as(mean)."
        )
    if (std < 0).any():
        raise InputError(
            f"policy: mean_and_std gave a std of {float(std.detach().min()):.3g}; it must be 0 or "
            "more. If that is a log-std, return its exp()."
        )
    return mean, std.to(mean.device)


def as_actions(actions: Any, batch: int, ticks: int | None = None) -> Array:
    """The part of a policy's chunks that runs, as a (batch, ticks, action_dim) array of its own."""
    array = _as_numbers(actions, "its actions are")
    if array.ndim != 3 or len(array) != batch or array.shape[1] == 0:
        raise InputError(
            f"policy: its actions have the shape {array.shape}; "
            f"they must be ({batch}, ticks, action_dim). For one tick, use actions[:, None]."
        )
    if ticks is not None and ticks > array.shape[1]:
        raise InputError(
            f"ticks-per-replan: the policy's chunks have {array.shape[1]} ticks, fewer than "
            f"{ticks}; give {array.shape[1]} or less."
        )
    return array[:, :ticks].astype(np.result_type(array, np.float32))


def to_numpy(values: Any) -> Array:
    if isinstance(values, Tensor):
        values = (values.float() if values.dtype == torch.bfloat16 else values).detach().cpu()
    return np.asarray(values)


def _as_tensor(value: Any, method: str) -> Tensor:
    if isinstance(value, Tensor) and not value.is_complex():
        return value
    if not isinstance(value, np.ndarray | Tensor):  # a list of floats, say, becomes float32
        _as_numbers(value, f"{method} gave")
        return torch.as_tensor(value)
    return torch.as_tensor(_as_numbers(value, f"{method} gave"))


def _as_numbers(value: Any, subject: str) -> Array:
    try:
        array = to_numpy(value)
    except (ValueError, RuntimeError):  # its parts differ in shape
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"policy: {subject} {_described(value)}, where one array or tensor of real numbers, "
            "such as float32, was expected."
        )
    return array


def _described(value: Any) -> str:
    if isinstance(value, np.ndarray | Tensor):
        return f"an array of {value.dtype} with the shape {tuple(value.shape)}"
    if isinstance(value, tuple | list | dict):
        return f"a {type(value).__name__} of {len(value)} parts"
    return "None" if value is None else f"a {type(value).__name__}"
