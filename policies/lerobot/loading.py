"""Load a checkpoint whole or not at all. LeRobot itself carries on without some weights."""

import contextlib
import dataclasses
import io
import shlex
import warnings
from pathlib import Path
from typing import Any

from lerobot.configs import PreTrainedConfig
from lerobot.policies.factory import get_policy_class
from safetensors import SafetensorError, safe_open

from grpo_probe.errors import InputError, describe
from grpo_probe.factories import users_code
from grpo_probe.policies.devices import DTYPES, device_for
from grpo_probe.policies.lerobot import internals
from grpo_probe.policies.lerobot.checkpoints import checkpoint_folder, has_adapter
from grpo_probe.policies.lerobot.fast import FastHead
from grpo_probe.policies.lerobot.heads import (
    DiffusionWrapper,
    FlowWrapper,
    LeRobotWrapper,
    PlainWrapper,
    QueueWrapper,
)
from grpo_probe.policies.lerobot.processing import Processing
from grpo_probe.policies.settings import LoadSettings

_WRAPPERS: dict[str, type[LeRobotWrapper]] = {
    "smolvla": FlowWrapper,
    "pi0": FlowWrapper,
    "pi05": FlowWrapper,
    "pi0_fast": FastHead,
}
_MIGRATION = "lerobot.processor.migrate_policy_normalization"
_OVERRIDES = {
    "compile_model": False,
    "rtc_config": None,
    "gradient_checkpointing": False,
    "use_kv_cache": True,
}


def load_checkpoint(reference: str, settings: LoadSettings) -> LeRobotWrapper:
    folder = checkpoint_folder(reference)
    _check_has_processors(reference, folder)
    # LeRobot prints as it loads, and nothing that it prints calls for action here.
    with users_code("policy", reference), contextlib.redirect_stdout(io.StringIO()):
        config = _config(folder, settings)
        policy = _with_weights(folder, config).eval()
        dtypes = [each.dtype for each in policy.parameters()]
        _cast(policy, settings.dtype)
        wrapper = _wrapped(reference, folder, policy, config, settings)
    wrapper.was_cast = dtypes != [each.dtype for each in policy.parameters()]
    return wrapper


def _wrapped(
    reference: str, folder: Path, policy: Any, config: Any, settings: LoadSettings
) -> LeRobotWrapper:
    wrapper = _WRAPPERS.get(config.type, PlainWrapper)
    if config.type == "diffusion" and config.n_obs_steps > 1:
        processing = Processing(folder, config, settings, config.n_action_steps)
        return DiffusionWrapper(policy, processing)
    try:
        ticks = policy.chunk_inference_spec().execution_steps
    except ValueError as reason:
        if not (internals.lacks_only_a_chunk_size(reason) and hasattr(config, "n_action_steps")):
            raise InputError(
                f"policy: {reference} ({config.type}) cannot be driven one chunk at a time "
                f"from one observation. {reason}"
            ) from None
        wrapper, ticks = QueueWrapper, config.n_action_steps
    return wrapper(policy, Processing(folder, config, settings, ticks))


def _check_has_processors(reference: str, folder: Path) -> None:
    if not any(folder.glob("policy_p*processor.json")):
        source = str(folder) if Path(reference).is_dir() else reference.partition("@")[0]
        revision = "" if Path(reference).is_dir() else reference.partition("@")[2]
        command = ["python", "-m", _MIGRATION, "--pretrained-path", source]
        if revision:
            command += ["--revision", revision]
        command += ["--output-dir", "migrated"]
        raise InputError(
            f"policy: {reference} has no processor files, so an older LeRobot saved it with its "
            "normalisation inside the weights. Convert it with LeRobot's own command, then give "
            f"--policy migrated:\n  {shlex.join(command)}"
        )


def _config(folder: Path, settings: LoadSettings) -> Any:
    config = PreTrainedConfig.from_pretrained(folder, trust_remote_code=settings.trust_remote_code)
    if config.type == "pi0_fast" and not settings.trust_remote_code:
        raise InputError(
            f"policy: {folder} runs the code of its action tokenizer, "
            f"{config.action_tokenizer_name}. Review that code, then give --trust-remote-code."
        )
    config.device = str(device_for(settings.device))
    for field in dataclasses.fields(config):
        if field.name in _OVERRIDES:
            setattr(config, field.name, _OVERRIDES[field.name])
    if settings.dtype and config.dtype is not None:
        config.dtype = DTYPES[settings.dtype]
    ticks = settings.ticks_per_replan
    if ticks and hasattr(config, "n_action_steps"):
        most = _chunk_length(config)
        if ticks > most:
            raise InputError(
                f"ticks-per-replan: {folder} predicts {most} ticks, fewer than {ticks}; give "
                f"{most} or less."
            )
        config.n_action_steps = ticks
    return config


def _chunk_length(config: Any) -> int:
    if hasattr(config, "chunk_size"):
        return int(config.chunk_size)
    if hasattr(config, "horizon"):  # a horizon begins at the oldest tick
        return int(config.horizon - config.n_obs_steps + 1)
    return int(config.n_action_steps)


def _with_weights(folder: Path, config: Any) -> Any:
    _check_files(folder)
    if has_adapter(folder):
        from peft import PeftConfig, PeftModel

        adapter = PeftConfig.from_pretrained(str(folder))
        base = str(adapter.base_model_name_or_path)
        base += f"@{adapter.revision}" if adapter.revision else ""
        policy = _with_weights(checkpoint_folder(base), config)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*missing adapter keys")
            tuned = PeftModel.from_pretrained(policy, folder, config=adapter, is_trainable=True)
        return tuned.get_base_model()

    # The pi family swallows every error in loading, so watch the load itself.
    errors: list[Exception | None] = []  # one for each load, and None if it worked

    class Watched(get_policy_class(config.type)):  # type: ignore[misc]
        def load_state_dict(self, *arguments: Any, **keywords: Any) -> Any:
            try:
                result = super().load_state_dict(*arguments, **keywords)
            except RuntimeError as error:
                errors.append(error)
                raise
            errors.append(None)
            return result

    try:
        policy = Watched.from_pretrained(folder, config=config, strict=True)
    except RuntimeError as error:
        if not errors:
            raise
        errors.append(error)
    if not errors or errors[-1] is not None:
        problem = describe(errors[-1])[:400] if errors and errors[-1] else "none were read"
        raise InputError(
            f"policy: the weights in {folder} do not fit the {config.type} model that its config "
            f"describes ({problem}); save or download it again."
        )
    return policy


def _check_files(folder: Path) -> None:
    files = [*folder.glob("model*.safetensors"), *folder.glob("adapter_model.safetensors")]
    if not files:
        raise InputError(f"policy: {folder} holds no model.safetensors; copy the weights there.")
    for path in files:
        try:
            with safe_open(path, "pt"):
                pass
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"policy: {path} is cut off or damaged ({describe(error)}); copy it again."
            ) from None


def _cast(policy: Any, dtype: str | None) -> None:
    if dtype == "float32":
        policy.float()
    elif dtype and policy.config.type == "smolvla":  # its projections stay in float32
        policy.model.vlm_with_expert.to(DTYPES[dtype])
    elif dtype and policy.config.dtype is None:
        raise InputError(f"dtype: {policy.config.type} has no {dtype} mode; leave --dtype out.")
