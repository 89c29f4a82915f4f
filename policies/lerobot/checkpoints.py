"""Find a LeRobot checkpoint and look at its config, without loading LeRobot or torch."""

import json
import re
from pathlib import Path
from typing import Any

from grpo_probe.errors import InputError, describe
from grpo_probe.extras import require_extra
from grpo_probe.text import decode_text

CONFIG_FILE = "config.json"
# Pickles are never downloaded. Tokenizers need the last three, and their code runs only if trusted.
_HUB_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.py"]
_TRAINING_FILE = "train_config.json"
_WITHIN = (".", "pretrained_model", "last/pretrained_model", "checkpoints/last/pretrained_model")
_NUMBERED = ("[0-9]*/pretrained_model", "checkpoints/[0-9]*/pretrained_model")


def is_checkpoint(reference: str) -> bool:
    """Whether a reference is a folder, or else reads as a hub id, `owner/name[@revision]`."""
    if Path(reference).is_dir():
        return True
    is_file = reference.endswith((".py", ".safetensors"))
    looks_local = Path(reference.partition("/")[0]).exists()
    return bool(re.fullmatch(r"[\w.-]+/[\w.-]+(@\S+)?", reference)) and not (is_file or looks_local)


def local_checkpoint(folder: Path) -> Path:
    """The checkpoint that a folder is, or the last one of a training run."""
    numbered = [path for pattern in _NUMBERED for path in folder.glob(pattern)]
    numbered.sort(key=lambda path: (len(path.parent.name), path.parent.name), reverse=True)
    for candidate in [folder / each for each in _WITHIN] + numbered:
        if (candidate / CONFIG_FILE).is_file():
            return candidate.resolve()
    raise InputError(
        f"policy: {folder} holds no {CONFIG_FILE}; name a checkpoint of LeRobot or OpenVLA-OFT, "
        "one of openpi with its norm stats, or the output folder of lerobot-train."
    )


def checkpoint_folder(reference: str, with_weights: bool = True) -> Path:
    """The checkpoint's folder, downloaded first if it is on the hub."""
    if Path(reference).is_dir():
        return local_checkpoint(Path(reference))
    require_extra("lerobot", f"policy {reference}")
    from huggingface_hub import snapshot_download

    repo, _, revision = reference.partition("@")
    wanted = _HUB_FILES if with_weights else [CONFIG_FILE, _TRAINING_FILE]
    try:
        folder = snapshot_download(repo, revision=revision or None, allow_patterns=wanted)
    except Exception as error:
        raise InputError(
            f"policy: {reference} is not a folder here, and the hub did not give it "
            f"({describe(error)[:160]}); check the name, or run `hf auth login`."
        ) from None
    return local_checkpoint(Path(folder))


def has_adapter(folder: Path) -> bool:
    """Whether PEFT saved it, as it does a LoRA fine-tune."""
    return (folder / "adapter_config.json").exists()


def is_fine_tune(folder: Path) -> bool:
    """A fine-tune's config keeps the input shapes of its base, whatever it was tuned on."""
    return bool(read_json(folder / _TRAINING_FILE).get("policy", {}).get("pretrained_path"))


def policy_type(reference: str) -> str | None:
    """LeRobot's name for a checkpoint's model, such as smolvla."""
    config = read_json(checkpoint_folder(reference, with_weights=False) / CONFIG_FILE)
    return config.get("type")


def saved_ticks(reference: str) -> int | None:
    """How many ticks of each chunk a checkpoint says to run."""
    config = read_json(checkpoint_folder(reference, with_weights=False) / CONFIG_FILE)
    ticks = config.get("n_action_steps")
    return ticks if isinstance(ticks, int) else None


def saved_flow_steps(reference: str) -> int | None:
    """The steps of a flow policy's own sampler, under SmolVLA's name or the pi family's."""
    config = read_json(checkpoint_folder(reference, with_weights=False) / CONFIG_FILE)
    steps = config.get("num_steps", config.get("num_inference_steps"))
    is_a_flow = config.get("type") in ("smolvla", "pi0", "pi05")
    return steps if is_a_flow and isinstance(steps, int) else None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(decode_text(path.read_bytes())))
    except (OSError, ValueError, TypeError):
        return {}


def _size_in_training(folder: Path) -> list[int] | None:
    root = read_json(folder / _TRAINING_FILE).get("dataset", {}).get("root")
    features = read_json(Path(root, "meta/info.json")).get("features", {}) if root else {}
    sizes = [each["shape"][:2] for each in features.values() if each["dtype"] in ("video", "image")]
    return sizes[0] if sizes else None


def camera_sizes(reference: str) -> dict[str, list[int] | None]:
    """The [height, width], if known, of each camera that a checkpoint reads, by its short name."""
    path = checkpoint_folder(reference, with_weights=False) / CONFIG_FILE
    try:
        features = json.loads(decode_text(path.read_bytes()))["input_features"] or {}
        sizes = {
            name.rpartition(".")[2]: feature["shape"][1:]
            for name, feature in features.items()
            if feature["type"] == "VISUAL" and "empty_camera" not in name
        }
        if sizes and is_fine_tune(path.parent):
            return dict.fromkeys(sizes, _size_in_training(path.parent))
        return sizes
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"policy: {path} is not a LeRobot policy's config ({describe(error)}); name a folder "
            "that LeRobot saved. A checkpoint of openpi or OpenVLA-OFT must be in a local folder."
        ) from None
