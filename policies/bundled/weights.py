"""The bundled heads' weight files."""

from pathlib import Path
from typing import TypeAlias

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from grpo_probe.errors import InputError, describe
from grpo_probe.policies.bundled.flow_head import BundledFlowHead, BundledStudent
from grpo_probe.policies.bundled.token_head import BundledTokenHead
from grpo_probe.policies.parameters import snapshot

BundledHead: TypeAlias = BundledTokenHead | BundledFlowHead

WEIGHTS_FOLDER = Path(__file__).parent / "safetensors"
HEADS: dict[str, type[BundledHead]] = {
    "ar": BundledTokenHead,
    "flow": BundledFlowHead,
    "student": BundledStudent,
}
_FORMAT = "1"


def save_head(head: BundledHead, path: Path, notes: dict[str, str]) -> None:
    name = next(name for name, kind in HEADS.items() if type(head) is kind)
    path.write_bytes(
        save(snapshot(head.state_dict()), metadata=notes | {"format": _FORMAT, "head": name})
    )


def load_head(path: Path) -> BundledHead:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if metadata.get("head") not in HEADS:
            raise InputError(
                f"policy: {path} holds no bundled head; name a LeRobot checkpoint by its folder, "
                "and load other weights in a file.py:factory."
            )
        if metadata.get("format") != _FORMAT:
            raise InputError(f"policy: {path} is in a newer format; upgrade grpo-probe.")
        head = HEADS[metadata["head"]]()
        head.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(f"policy: {path} cannot be read ({describe(error)}).") from error
    for layer in head.modules():
        if isinstance(layer, nn.Linear):  # small batches multiply faster with a column-major weight
            layer.weight.data = layer.weight.data.T.contiguous().T
    return head.eval()
