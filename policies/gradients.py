"""A fixed sample of a head's gradient, taken without ever holding the whole gradient."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from grpo_probe.arrays import Array

Coordinates: TypeAlias = dict[str, list[int]]  # for each tensor, indices into its flattened values
_SHARE_FOR_THE_UNSEEN = 1 / 16


class GradientSample:
    def __init__(self, parameters: Mapping[str, nn.Parameter], coordinates: Coordinates) -> None:
        self.parameters = {name: parameters[name] for name in coordinates}
        self._indices = {
            name: torch.tensor(coordinates[name]).to(each.device)
            for name, each in self.parameters.items()
        }
        self.size = sum(map(len, coordinates.values()))

    def of_sum(self, scores: Iterable[Tensor]) -> Array:
        """(size,): the gradient of the sum of all the scores."""
        return self.joined(self.parts_of_sum(scores))

    def parts_of_sum(self, scores: Iterable[Tensor]) -> dict[str, Tensor]:
        """The same by parameter, on its device."""
        parts: dict[str, Tensor] = {}

        def take(name: str, gradient: Tensor) -> None:
            part = self.part_of(name, gradient.flatten())
            parts[name] = parts[name] + part if name in parts else part

        _differentiate(self.parameters, scores, take)
        return parts

    def part_of(self, name: str, flat_gradients: Tensor) -> Tensor:
        """The sample of one parameter's (..., values) gradients."""
        return flat_gradients.index_select(-1, self._indices[name]).float()

    def joined(self, parts: Mapping[str, Tensor]) -> Array:
        """(..., size), with zeros for the parts that it lacks. It reaches the host in one copy."""
        if not parts:
            raise RuntimeError(
                "the head's output is not a differentiable function of its parameters"
            )
        first = next(iter(parts.values()))
        whole = [
            parts[name].to(first.device)
            if name in parts
            else first.new_zeros((*first.shape[:-1], len(indices)))
            for name, indices in self._indices.items()
        ]
        return torch.cat(whole, dim=-1).cpu().numpy()


def every_coordinate(parameters: Mapping[str, nn.Parameter]) -> Coordinates:
    names = sorted(name for name, each in parameters.items() if each.numel())
    return {name: list(range(parameters[name].numel())) for name in names}


def choose_coordinates(
    parameters: Mapping[str, nn.Parameter], scores: Iterable[Tensor], size: int
) -> Coordinates:
    """At most `size` coordinates, nearly all among those that the scores have a gradient in.

    Half go to the tensors by their size and half evenly, so that a small head is not lost beside a
    large layer. A few, and any left over, go to the rest, which other states or tasks may reach.
    """
    rng, names = np.random.default_rng(0), sorted(parameters)
    reached = _reached_coordinates(parameters, scores, size)
    counts = np.array([len(reached.get(name, ())) for name in names])
    totals = np.array([parameters[name].numel() for name in names])
    unseen = min(int((totals - counts).sum()), int(size * _SHARE_FOR_THE_UNSEEN))
    weights = counts / (counts.sum() or 1) + (counts > 0) / (np.count_nonzero(counts) or 1)
    seen_quotas = _shared_out(size - unseen, weights, counts)
    unseen_quotas = _shared_out(size - seen_quotas.sum(), np.ones(len(names)), totals - counts)
    chosen = {}
    for name, total, seen, others in zip(names, totals, seen_quotas, unseen_quotas, strict=True):
        candidates = reached.get(name, range(0))
        indices = {int(candidates[n]) for n in rng.choice(len(candidates), seen, replace=False)}
        spare = rng.choice(total, min(total, seen + others), replace=False).tolist()
        indices.update([each for each in spare if each not in indices][:others])
        if indices:
            chosen[name] = sorted(indices)
    return chosen


def _reached_coordinates(
    parameters: Mapping[str, nn.Parameter], scores: Iterable[Tensor], most: int
) -> dict[str, range | Array]:
    """Where each gradient is not zero. If that is most of a tensor, it counts whole."""
    reached: dict[str, range | Array] = {}

    def note(name: str, gradient: Tensor) -> None:
        count = int(torch.count_nonzero(gradient))
        known = reached.get(name, np.zeros(0, int))
        if isinstance(known, range):
            return
        if 2 * count >= gradient.numel():
            reached[name] = range(gradient.numel())
            return
        indices = gradient.flatten().nonzero()[:, 0].cpu().numpy()
        some = np.random.default_rng(0).choice(indices, min(count, most), replace=False)
        reached[name] = np.union1d(known, some)

    _differentiate(parameters, scores, note)
    return reached


def _shared_out(amount: int, weights: Array, most: Array) -> Array:
    """Whole shares in proportion to the weights. What one cannot hold goes to the others."""
    shares = np.zeros(len(most), int)
    while shares.sum() < amount and weights[shares < most].any():
        left = amount - shares.sum()
        open_weights = np.where(shares < most, weights, 0)
        bounds = np.round(left * open_weights.cumsum() / open_weights.sum()).astype(int)
        shares = np.minimum(most, shares + np.diff(bounds, prepend=0))
    return shares


def _differentiate(
    parameters: Mapping[str, nn.Parameter],
    scores: Iterable[Tensor],
    take: Callable[[str, Tensor], None],
) -> None:
    """Hand over each tensor's gradient as soon as it is whole, and then free it."""

    def take_and_free(name: str, parameter: Tensor) -> None:
        if parameter.grad is not None:
            take(name, parameter.grad.to_dense())
        parameter.grad = None

    with ExitStack() as hooks:
        for name, each in parameters.items():
            each.grad = None
            hook = partial(take_and_free, name)
            hooks.enter_context(each.register_post_accumulate_grad_hook(hook))  # type: ignore[no-untyped-call]
        for score in scores:
            # The scores share the encoder's graph. Each one's own part is freed with it.
            if score.requires_grad:
                score.sum().backward(inputs=list(parameters.values()), retain_graph=True)  # type: ignore[no-untyped-call]
            del score
