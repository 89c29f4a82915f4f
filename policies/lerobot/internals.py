"""Every use of LeRobot's policy internals for which it has no public name.

The tests call each of these on a real policy, so a release of LeRobot that moves one fails them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Generator, Tensor


class _FirstStepReachedError(Exception):
    """Carries the arguments of the first denoising step out of LeRobot's sampler."""


def first_denoising_arguments(policy: Any, batch: dict[str, Any], noise: Tensor) -> dict[str, Any]:
    """Encode a batch. Flow policies have no method for that, so their sampler is cut short."""

    def stop(**arguments: Any) -> None:
        raise _FirstStepReachedError(arguments)

    policy.model.denoise_step = stop
    try:
        policy.predict_action_chunk(batch, noise=noise)
    except _FirstStepReachedError as reached:
        return dict(reached.args[0])
    finally:
        del policy.model.denoise_step
    raise RuntimeError("LeRobot's sampler did not call denoise_step")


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
