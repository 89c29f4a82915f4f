"""Every use of LeRobot's policy internals for which it has no public name.

The tests call each of these on a real policy, so a release of LeRobot that moves one fails them.
"""

from typing import Any

from torch import Tensor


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


def to_aloha_actions(smolvla: Any, chunk: Tensor) -> Tensor:
    actions: Tensor = smolvla._pi_aloha_encode_actions(chunk)
    return actions


def images_and_masks(pi0_fast: Any, batch: dict[str, Any]) -> tuple[list[Tensor], list[Tensor]]:
    images, masks = pi0_fast._preprocess_images(batch)
    return images, masks


def lacks_only_a_chunk_size(refusal: ValueError) -> bool:
    """`chunk_inference_spec` checks this last, so such a policy has passed its other checks."""
    return "positive chunk_size" in str(refusal)
