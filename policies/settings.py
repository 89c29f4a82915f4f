"""The part of a plan that says how its policies are loaded."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from grpo_probe.policies.model_settings import typed_model_settings
from grpo_probe.settings import OneOrSeveral, Settings, as_table, setting

LARGE_ABOVE_PARAMETERS = 5_000_000  # such a head gets smaller batches
Distinct = AfterValidator(lambda values: tuple(dict.fromkeys(values)))


class LoadSettings(Settings):
    """How a policy is loaded"""

    device: str | None = setting(
        None,
        "Where the policy runs, and mjlab or ManiSkill. By default, these two and a checkpoint "
        "take the GPU if there is one.",
        example="cuda:0",
    )
    dtype: Literal["float32", "bfloat16"] | None = setting(
        None, "The policy's precision. By default, the checkpoint's own.", example="float32"
    )
    ticks_per_replan: Annotated[int, Field(ge=1)] | None = setting(
        None,
        "How many actions of each chunk run before the policy is called again. By default, a "
        "checkpoint's n_action_steps, or else the whole chunk.",
        example=10,
    )
    task: str | None = setting(
        None,
        "The instruction that a checkpoint or a server reads. By default, the env's "
        "task_description.",
        example="Pick up the boat.",
    )
    rename_cameras: Annotated[dict[str, str], BeforeValidator(as_table)] = setting(
        {},
        "The checkpoint's name for each of the env's cameras.",
        metavar="ENV=POLICY",
        example={"top": "camera1"},
    )
    missing_cameras: Annotated[tuple[str, ...], OneOrSeveral, Distinct] = setting(
        (),
        "Cameras that are in the checkpoint's config, but that it was trained without. They need "
        "naming only if the env has a camera that the checkpoint does not read.",
        metavar="NAME",
        example=["camera3"],
    )
    server_inputs: Annotated[dict[str, str], BeforeValidator(as_table)] = setting(
        {},
        "What a server is sent: each of its keys, with the part of the env's observation that goes "
        "there. @SIDE resizes an image. By default, LIBERO goes as openpi's own client sends it, "
        "and any other env as it is.",
        metavar="KEY=PART[@SIDE]",
        example={"observation/image": "pixels.top@224", "observation/state": "agent_pos"},
    )
    model_settings: Annotated[
        dict[str, Any], BeforeValidator(as_table), AfterValidator(typed_model_settings)
    ] = setting(
        {},
        "For a checkpoint of openpi or OpenVLA-OFT: what the trainer's config would say of the "
        "model, such as config_name, unnorm_key or is_lora. --trainer-config sets these itself.",
        metavar="KEY=VALUE",
        example={"unnorm_key": "libero_10_no_noops"},
    )
    trust_remote_code: bool = setting(
        False,
        "Run the code that a checkpoint or a training folder names, such as pi0_fast's tokenizer. "
        "A training that you made here needs no such consent.",
        example=True,
    )
