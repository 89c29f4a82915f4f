"""What a trainer's config says about a model, and its checkpoint does not, in RLinf's words."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, ValidationError

from grpo_probe.errors import suggest

PATH_KEYS = ("weights", "lora_path")  # an empty one undoes that of a config
PI0_CONFIG_KEYS = {"action_horizon", "max_token_len", "discrete_state_input"}
_Count = Annotated[int, Field(ge=1, le=4096)]


def _parsed(value: object) -> object:
    """A flag gives a table as JSON."""
    return json.loads(value) if isinstance(value, str) else value


class ModelSettings(BaseModel, frozen=True, defer_build=True):
    """The keys of --model-settings."""

    # Weights that a training saved, such as global_step_40. `null` undoes those of a config.
    weights: str | None = None

    # For openpi: RLinf's name for its transforms and horizon. By default, that for LIBERO.
    config_name: str | None = None
    train_expert_only: bool = True  # the reads and the pilot then leave the backbone frozen
    # As under actor.model.openpi. Without them, the named config's values hold.
    action_horizon: _Count | None = None
    max_token_len: _Count | None = None
    discrete_state_input: bool | None = None
    # RLinf's changes to the transforms and the norm stats, as JSON.
    openpi_data: Annotated[dict[str, JsonValue], BeforeValidator(_parsed)] | None = None

    # For OpenVLA-OFT. The dataset whose stats scale its actions needs naming if it has several.
    unnorm_key: str | None = None
    num_images_in_input: Annotated[int, Field(ge=1, le=2)] = 1
    num_action_chunks: _Count = 8  # the ticks of a chunk
    max_prompt_length: _Count = 64  # the tokens that a prompt is padded to
    is_lora: bool = False  # train an adapter, without which a pilot fits no single GPU
    lora_rank: _Count = 32
    lora_path: str | None = None
    # RLinf only resizes a picture. SimpleVLA-RL also passes it through JPEG, and crops it. The
    # plan's trainer sets this.
    inputs_as_in: Literal["rlinf", "simplevla"] = "rlinf"
    center_crop: bool = True
    # Turn the last action value into -1 for open and 1 for shut. A plan on LIBERO sets this.
    libero_gripper: bool = False


def typed_model_settings(given: dict[str, Any]) -> dict[str, Any]:
    """The given model settings in their proper types, or a ValueError that names the wrong one."""
    known = ModelSettings.model_fields.keys()
    if unknown := sorted(given.keys() - known):
        raise ValueError(f"unknown key {unknown[0]!r}; {suggest(unknown[0], known).rstrip('.')}")
    given = given | {key: "" for key in PATH_KEYS if given.get(key, "") in (None, "null")}
    try:
        return ModelSettings(**given).model_dump(exclude_unset=True, exclude_none=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{first['loc'][0]}: {first['msg']}, not {first['input']!r}") from None
