"""From a camera's pictures to each vision tower's input. The two trainers differ in this."""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import functional

from grpo_probe.arrays import Array
from grpo_probe.policies.openvla.checkpoint import ImageConfig

_SIMPLEVLA_SIDE, _CROPPED_AREA, _JPEG_QUALITY = 224, 0.9, 95


def tower_inputs(pictures: Array, config: ImageConfig, sides: list[int]) -> list[Tensor]:
    """A (batch, 3, side, side) input for each tower, from (batch, height, width, 3) bytes."""
    planes = torch.tensor(pictures).permute(0, 3, 1, 2)
    towers = zip(sides, config.tvf_resize_params, config.tvf_normalize_params, strict=True)
    return [
        functional.normalize(
            functional.resize(planes, [side, side], resize.interpolation, antialias=True) / 255.0,
            scale.mean,
            scale.std,
        )
        for side, resize, scale in towers
    ]


def as_simplevla_shows_them(pictures: Array, crops: bool) -> Array:
    """It imitates the training data, with a JPEG round trip, a resize and a crop of the centre."""
    resized = np.stack(list(map(_through_jpeg, pictures)))
    if not crops:
        return resized
    planes = torch.tensor(resized).permute(0, 3, 1, 2).float()
    axis = torch.linspace(-1, 1, _SIMPLEVLA_SIDE) * _CROPPED_AREA**0.5
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=-1)
    cropped = torch.nn.functional.grid_sample(
        planes, grid.expand(len(planes), -1, -1, -1), align_corners=True
    )
    # This is how TensorFlow turns floats back into bytes.
    return (cropped * (255.5 / 255)).byte().permute(0, 2, 3, 1).numpy()


def _through_jpeg(picture: Array) -> Array:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=_JPEG_QUALITY)
    return np.asarray(Image.open(file).resize((_SIMPLEVLA_SIDE,) * 2, Image.Resampling.LANCZOS))
