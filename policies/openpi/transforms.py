"""Between the env and openpi's model: the transforms of one of RLinf's named configs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import torch
from openpi import transforms
from openpi.models.model import Observation
from openpi.shared import download, normalize
from rlinf.models.embodiment.openpi.dataconfig import get_openpi_config
from torch import Tensor

from grpo_probe.arrays import Array, combine, stack
from grpo_probe.errors import InputError, describe, first_few

_STATS_FILE = "norm_stats.json"
_TOKENIZER = "big_vision/paligemma_tokenizer.model"
_INPUT_KEYS = "observation/image", "observation/wrist_image", "observation/state", "prompt"


class Transforms:
    def __init__(
        self, folder: Path, config_name: str, changes: dict[str, Any], data_changes: dict[str, Any]
    ) -> None:
        """`changes` are to the config's model, and `data_changes` are RLinf's `openpi_data`."""
        data_changes = dict(data_changes)
        stats_path = data_changes.pop("norm_stats_path", None)
        try:
            config = get_openpi_config(config_name, str(folder), data_kwargs=data_changes)
        except ValueError as error:
            raise InputError(f"model-settings: config_name: {error}") from None
        except TypeError as error:
            raise InputError(
                f"model-settings: openpi_data: {config_name} does not take these ({error})."
            ) from None
        self.model_config = dataclasses.replace(config.model, **changes)
        if stats_path is None:
            self.stats_file = _find_stats(
                folder, config.data.assets.asset_id or config.data.repo_id
            )
        else:
            self.stats_file = _named_stats(Path(stats_path).expanduser())
        _fetch_tokenizer()
        try:
            stats = normalize.load(self.stats_file.parent)
            self.state_dim = len(stats["state"].mean)
            data = config.data.create(config.assets_dirs, self.model_config)
            quantiles = {"use_quantiles": data.use_quantile_norm}
            scale, unscale = (
                each(stats, **quantiles) for each in (transforms.Normalize, transforms.Unnormalize)
            )
        except (ValueError, KeyError) as error:
            raise InputError(
                f"policy: {self.stats_file} does not hold the stats that {config_name} needs "
                f"({describe(error)[:200]}); compute them again with openpi."
            ) from None
        self._inputs = transforms.compose(
            [*data.data_transforms.inputs, scale, *data.model_transforms.inputs]
        )
        self._outputs = transforms.compose(
            [*data.model_transforms.outputs, unscale, *data.data_transforms.outputs]
        )

    def observation(self, parts: list[Any], device: torch.device) -> Any:
        """`parts` are the batches of the two cameras, of the state and of the instructions."""
        rows = zip(*parts, strict=True)
        batch = stack([self._inputs(dict(zip(_INPUT_KEYS, row, strict=True))) for row in rows])
        return Observation.from_dict(combine(lambda x: torch.tensor(x[0], device=device), [batch]))

    def actions(self, states: Tensor, chunks: Tensor) -> Array:
        """In the env's units, from the model's own (batch, horizon, 32). Some add the state."""
        rows = zip(states.cpu().numpy().copy(), chunks.detach().cpu().numpy().copy(), strict=True)
        return np.stack([self._outputs({"state": s, "actions": x})["actions"] for s, x in rows])


def _named_stats(path: Path) -> Path:
    """Whatever file is named, openpi reads the one of the usual name beside it."""
    stats = (path.parent if path.is_file() else path) / _STATS_FILE
    if not stats.is_file():
        raise InputError(
            f"model-settings: openpi_data: norm_stats_path: there is no {stats}; correct that path."
        )
    return stats


def _fetch_tokenizer() -> None:
    try:
        download.maybe_download(f"gs://{_TOKENIZER}", gs={"token": "anon"})
    except Exception as error:
        raise InputError(
            f"policy: openpi could not fetch its tokenizer ({describe(error)[:200]}). On a machine "
            "that is offline, download RLinf/openpi_tokenizer from the Hugging Face hub, and set "
            f"OPENPI_DATA_HOME to a folder that holds it as {_TOKENIZER}."
        ) from None


def _find_stats(folder: Path, asset: str) -> Path:
    for path in folder / asset / _STATS_FILE, folder / "assets" / asset / _STATS_FILE:
        if path.is_file():
            return path
    others = [path.relative_to(folder) for path in folder.rglob(_STATS_FILE)]
    fix = "Copy them there from the checkpoint that it was tuned from."
    if others:
        fix = f"It has {first_few(others)}; name their config: --model-settings config_name=NAME."
    raise InputError(f"policy: {folder} lacks the norm stats {asset}/{_STATS_FILE}. {fix}")
