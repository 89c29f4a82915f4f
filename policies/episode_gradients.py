"""Many episodes' gradients from one backward pass.

Each episode gets a copy of every linear layer's weights, whose gradient is then its own. Unlike
`torch.func.vmap`, that leaves a head free to use NumPy, and to branch on its values.
"""

from collections.abc import Callable, Iterable
from typing import Any, cast

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from grpo_probe.arrays import Array
from grpo_probe.policies.gradients import GradientSample

# Any other parameter, such as a log-std, takes a backward pass for each episode, in one batch.
_MOST_OTHER_VALUES = 128
_TOLERANCE = 1e-3  # of a gradient's length


class UnsuitedHeadError(RuntimeError):
    """Too many of its weights lie outside linear layers that take the calls in their order."""


class EpisodeGradients(TorchFunctionMode):
    """The head must run inside it, on (episodes * calls) rows."""

    def __init__(self, sample: GradientSample, counts: Array) -> None:
        """`counts`, (episodes, calls), is whether a row belongs in its episode's sum."""
        super().__init__()
        self._sample, self._counts = sample, torch.from_numpy(counts)
        self._witnesses: dict[int, Tensor] = {}  # the smallest copy in each layer that has run
        self._copies = {
            id(each): each.detach().expand(len(counts), *each.shape).requires_grad_()
            for each in sample.parameters.values()
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs and self._is_by_row(*args[:2]):
            return self._linear(*args)
        return func(*args, **kwargs or {})

    def _is_by_row(self, x: Tensor, weight: Tensor) -> bool:
        return id(weight) in self._copies and x.ndim > 1 and len(x) == self._counts.numel()

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        self._witnesses[id(weight)] = self._copies.get(id(bias), self._copies[id(weight)])
        y = x.reshape(len(self._counts), -1, x.shape[-1]) @ self._copies[id(weight)].mT
        if bias is not None:
            y = y + self._copies.get(id(bias), bias).unsqueeze(-2)
        return y.reshape(*x.shape[:-1], -1)

    def of_sums(self, scores: Iterable[Tensor]) -> Array:
        """(episodes, size): the gradient of each episode's sum of (episodes * calls,) scores."""
        by_call = torch.stack(list(scores)).sum(dim=0).view(self._counts.shape)
        totals = by_call.where(self._counts.to(by_call.device), 0.0).sum(dim=1)
        named = self._sample.parameters
        sources = [*(self._copies[id(each)] for each in named.values()), *named.values()]
        found = torch.autograd.grad(totals.sum(), sources, retain_graph=True, allow_unused=True)
        of_copies, of_originals = found[: len(named)], found[len(named) :]
        self._check_order(totals, dict(zip(map(id, sources), found, strict=True)))
        gradients = {
            name: each for name, each in zip(named, of_copies, strict=True) if each is not None
        }
        others = [name for name, each in zip(named, of_originals, strict=True) if each is not None]
        if sum(named[name].numel() for name in others) > _MOST_OTHER_VALUES:
            raise UnsuitedHeadError(others[0])
        if others:
            each_alone = torch.eye(len(totals)).to(totals)
            parameters = [named[name] for name in others]
            found = torch.autograd.grad(
                totals, parameters, each_alone, retain_graph=True, is_grads_batched=True
            )
            for name, gradient in zip(others, found, strict=True):
                gradients[name] = gradients.get(name, 0) + gradient
        return self._sample.joined(
            {
                name: self._sample.part_of(name, each.reshape(len(totals), -1))
                for name, each in gradients.items()
            }
        )

    def _check_order(self, totals: Tensor, gradients: dict[int, Tensor | None]) -> None:
        """A head that reorders its rows would run one episode's calls on another's copy.

        If it does not, scaling an episode's total scales the gradient of its own copy alone.
        Powers of two do so exactly.
        """
        used = [each for each in self._witnesses.values() if gradients[id(each)] is not None]
        if not used:
            return
        numbers = torch.arange(len(totals))
        scales = ((-1.0) ** numbers * 2.0 ** (numbers // 2 % 31 - 15)).to(totals)
        scaled = torch.autograd.grad(totals, used, scales, retain_graph=True)
        for copy, found in zip(used, scaled, strict=True):
            plain = cast(Tensor, gradients[id(copy)]).flatten(1).double()
            gap = found.flatten(1) / scales[:, None].double() - plain
            if (gap.norm(dim=1) > _TOLERANCE * plain.norm(dim=1)).any():
                raise UnsuitedHeadError("its rows change places")
