"""What an OpenVLA-OFT folder says about its model, its images and its actions."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from grpo_probe.errors import InputError, first_few, suggest
from grpo_probe.text import decode_text

CONFIG_FILE, IMAGES_FILE = "config.json", "preprocessor_config.json"
STATS_FILE, TOKENIZER_FILE = "dataset_statistics.json", "tokenizer.json"
_Parsed = TypeVar("_Parsed", bound=BaseModel)


class ActionStats(BaseModel):
    q01: list[float]
    q99: list[float]
    mask: list[bool] | None = None  # which values are scaled


class _Dataset(BaseModel):
    action: ActionStats


class _Datasets(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, _Dataset]


class Config(BaseModel):
    timm_model_ids: list[str]
    timm_override_act_layers: list[str | None]
    image_sizes: list[int]
    text_config: dict[str, Any]
    pad_to_multiple_of: int = 64
    n_action_bins: int = 256
    norm_stats: dict[str, _Dataset] | None = None


class _Scale(BaseModel):
    mean: list[float]
    std: list[float]


class _Resize(BaseModel):
    interpolation: int  # as Pillow numbers them


class ImageConfig(BaseModel):
    """Each list has an entry for each vision tower. The makers' code too goes by these fields."""

    image_resize_strategy: str
    tvf_resize_params: list[_Resize]
    tvf_normalize_params: list[_Scale]


def parse(model: type[_Parsed], path: Path) -> _Parsed:
    try:
        return model.model_validate_json(decode_text(path.read_bytes()))
    except OSError as error:
        problem = str(error.strerror)
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    raise InputError(f"policy: {path}: {problem}; copy it again from the OpenVLA-OFT checkpoint.")


def refuse_continuous_actions(folder: Path) -> None:
    parts = [p.name for p in folder.glob("*.pt") if p.name.startswith(("action_head", "proprio"))]
    if parts:
        raise InputError(
            f"policy: {folder} has {first_few(parts)}, so it is not the OpenVLA-OFT that RLinf and "
            "SimpleVLA-RL train on LIBERO, whose actions are tokens and which reads no state. Use "
            "one of their SFT checkpoints."
        )


def action_stats(folder: Path, config: Config, key: str | None) -> tuple[str, ActionStats]:
    """Without a key, those of the only dataset that it was tuned on."""
    path = folder / STATS_FILE
    tuned_on = dict(parse(_Datasets, path)) if path.exists() else {}
    known = (config.norm_stats or {}) | tuned_on
    if key is None and len(tuned_on or known) == 1:
        (key,) = tuned_on or known
    for name in (key, f"{key}_no_noops") if key else ():
        if name in known:
            return name, known[name].action
    problem = f"has no stats for {key!r}" if key else f"has stats for {len(known)} datasets"
    raise InputError(
        f"policy: {folder} {problem}, so give --model-settings unnorm_key=NAME; "
        + suggest(key or "", tuned_on or known)
    )
