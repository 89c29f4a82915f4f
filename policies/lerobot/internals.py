"""Every use of LeRobot's policy internals for which it has no public name.

The tests call each of these on a real policy, so a release of LeRobot that moves one fails them.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor
from transformers import Cache


class _FirstStepReachedError(Exception):
    """Carries the arguments of the first denoising step out of LeRobot's sampler."""


def first_denoising_arguments(
    policy: Any, batch: dict[str, Any], noise: Tensor, with_gradient: bool = False
) -> dict[str, Any]:
    """Encode a batch. Flow policies have no method for that, so their sampler is cut short."""
    embed_prefix = policy.model.embed_prefix

    def begin(*arguments: Any, **keywords: Any) -> Any:
        # The sampler has turned gradients off, and puts the mode back when it is left.
        torch.set_grad_enabled(with_gradient)
        return embed_prefix(*arguments, **keywords)

    def stop(**arguments: Any) -> None:
        raise _FirstStepReachedError(arguments)

    policy.model.embed_prefix, policy.model.denoise_step = begin, stop
    try:
        policy.predict_action_chunk(batch, noise=noise)
    except _FirstStepReachedError as reached:
        return dict(reached.args[0])
    finally:
        del policy.model.embed_prefix, policy.model.denoise_step
    raise RuntimeError("LeRobot's sampler did not call denoise_step")


def combine_arguments(
    function: Callable[[Sequence[Tensor]], Tensor], several: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """New denoising arguments, with `function` applied to each set of matching batched tensors."""

    def combined(values: Sequence[Any]) -> Any:
        if isinstance(values[0], Tensor):
            return function(values)
        if not isinstance(values[0], Cache):
            return values[0]
        cache = copy.copy(values[0])
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        for layer, *alike in zip(cache.layers, *(each.layers for each in values), strict=True):
            layer.keys = function([each.keys for each in alike])
            layer.values = function([each.values for each in alike])
        return cache

    return {name: combined([each[name] for each in several]) for name in several[0]}


@contextmanager
def denoising_with(diffusion_policy: Any, generators: list[Generator]) -> Iterator[None]:
    """Its scheduler can take a generator for each row, but the policy does not pass one on."""
    model = diffusion_policy.diffusion
    model.conditional_sample = partial(model.conditional_sample, generator=generators)
    try:
        yield
    finally:
        del model.conditional_sample


def to_aloha_actions(smolvla: Any, chunk: Tensor) -> Tensor:
    actions: Tensor = smolvla._pi_aloha_encode_actions(chunk)
    return actions


def images_and_masks(pi0_fast: Any, batch: dict[str, Any]) -> tuple[list[Tensor], list[Tensor]]:
    images, masks = pi0_fast._preprocess_images(batch)
    return images, masks


def lacks_only_a_chunk_size(refusal: ValueError) -> bool:
    """`chunk_inference_spec` checks this last, so such a policy has passed its other checks."""
    return "positive chunk_size" in str(refusal)
