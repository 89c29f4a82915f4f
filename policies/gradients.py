"""A fixed sample of a head's gradient, taken without ever holding the whole gradient."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from grpo_probe.arrays import Array


class GradientSample:
    """The same seeded choice of at most `size` coordinates, for every episode and every run."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], size: int) -> None:
        tensors = [parameters[name] for name in sorted(parameters)]
        offsets = np.cumsum([0, *(each.numel() for each in tensors)])
        self.size = min(size, int(offsets[-1]))
        chosen = np.sort(np.random.default_rng(0).choice(offsets[-1], self.size, replace=False))
        ends = np.searchsorted(chosen, offsets)
        self._parts = [
            (
                tensor,
                slice(first, last),
                torch.tensor(chosen[first:last] - offset).to(tensor.device),
            )
            for tensor, offset, first, last in zip(tensors, offsets, ends, ends[1:], strict=False)
            if last > first
        ]

    def of_sum(self, scalars: Iterable[Tensor]) -> Array:
        """(size,): the gradient of the scalars' sum. Each is differentiated before the next."""
        total, inputs = torch.zeros(self.size), [tensor for tensor, _, _ in self._parts]

        has_gradient = False

        def take_and_free(part: slice, indices: Tensor, parameter: Tensor) -> None:
            if parameter.grad is not None:
                total[part] += parameter.grad.take(indices).float().cpu()
            parameter.grad = None

        with ExitStack() as hooks:
            for tensor, part, indices in self._parts:
                tensor.grad = None
                hook = partial(take_and_free, part, indices)
                hooks.enter_context(tensor.register_post_accumulate_grad_hook(hook))  # type: ignore[no-untyped-call]
            for scalar in scalars:
                # The scalars share the encoder's graph. Each one's own part is freed with it.
                if scalar.requires_grad:
                    scalar.backward(inputs=inputs, retain_graph=True)  # type: ignore[no-untyped-call]
                    has_gradient = True
                del scalar
        if not has_gradient:
            raise RuntimeError(
                "the head's output is not a differentiable function of its parameters"
            )
        return total.numpy()
