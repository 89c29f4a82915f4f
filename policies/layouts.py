"""The layouts of checkpoint, told apart without loading torch. To add one, list it in _LAYOUTS."""

from pathlib import Path
from typing import Protocol

from grpo_probe.errors import InputError
from grpo_probe.extras import Extra
from grpo_probe.factories import users_code
from grpo_probe.policies.bundled import BUNDLED_POLICIES
from grpo_probe.policies.lerobot import checkpoints
from grpo_probe.policies.lerobot.checkpoints import CONFIG_FILE, read_json
from grpo_probe.policies.server import is_server
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.policies.trained import first_base

OPENPI, OPENVLA, SERVER = "openpi", "openvla_oft", "server"  # the first two as RLinf spells them
# Where RLinf's training saves a model's weights, in the order in which its loader looks.
FULL_WEIGHTS = ("model_state_dict/full_weights.pt", "actor/model_state_dict/full_weights.pt")


class Layout(Protocol):
    extra: Extra
    libraries: tuple[str, ...]  # whose versions a row depends on

    def holds(self, folder: Path) -> bool: ...

    def model_type(self, reference: str) -> str | None: ...

    def load(self, reference: str, settings: LoadSettings) -> tuple[object, list[Path]]:
        """The policy, and the files besides its weights that decide its actions."""

    def exact_folder(self, folder: Path) -> Path:
        """The checkpoint within a folder, under a name that a running training cannot move."""
        return folder.resolve()

    def camera_sizes(self, reference: str) -> dict[str, list[int] | None]:
        """The [height, width], if known, of each camera that its config names."""
        return {}

    def saved_ticks(self, reference: str) -> int | None:
        """How many ticks of each chunk its config says to run, if it says."""
        return None

    def saved_flow_steps(self, reference: str) -> int | None:
        """The steps with which its config says to evaluate its flow, if it says."""
        return None


class _OpenVla(Layout):
    extra: Extra = "openvla"
    libraries = ("timm", "transformers")

    def holds(self, folder: Path) -> bool:
        return read_json(folder / CONFIG_FILE).get("model_type") == "openvla"

    def model_type(self, reference: str) -> str:
        return OPENVLA

    def load(self, reference: str, settings: LoadSettings) -> tuple[object, list[Path]]:
        from grpo_probe.policies.openvla.head import OpenVlaHead

        with users_code("policy", reference):
            head = OpenVlaHead(Path(reference), settings)
        return head, head.files


class _OpenPi(Layout):
    extra: Extra = "openpi"
    libraries = ("rlinf", "rlinf-openpi")
    _SIGNS = ("params", "*/norm_stats.json", "*/*/norm_stats.json", "assets/*/*/norm_stats.json")

    def holds(self, folder: Path) -> bool:
        config = read_json(folder / CONFIG_FILE)
        has_a_sign = any(any(folder.glob(each)) for each in (*self._SIGNS, *FULL_WEIGHTS))
        return "type" not in config and (has_a_sign or "paligemma_variant" in config)

    def model_type(self, reference: str) -> str:
        return OPENPI

    def exact_folder(self, folder: Path) -> Path:
        has_trained_weights = any((folder / name).exists() for name in FULL_WEIGHTS)
        if has_trained_weights and not any(folder.rglob("norm_stats.json")):
            raise InputError(
                f"policy: {folder} holds only the weights that a training saved. Give the "
                "checkpoint that it began from as --policy, and this as --model-settings "
                "weights=FOLDER."
            )
        return folder.resolve()

    def load(self, reference: str, settings: LoadSettings) -> tuple[object, list[Path]]:
        from grpo_probe.policies.openpi.head import OpenPiHead

        with users_code("policy", reference):
            head = OpenPiHead(Path(reference), settings)
        return head, [head.transforms.stats_file]


class _LeRobot(Layout):
    """It comes last, and takes any other folder, and ids on the hub."""

    extra: Extra = "lerobot"
    libraries = ("lerobot", "transformers")

    def holds(self, folder: Path) -> bool:
        return True

    def model_type(self, reference: str) -> str | None:
        return checkpoints.policy_type(reference)

    def load(self, reference: str, settings: LoadSettings) -> tuple[object, list[Path]]:
        from grpo_probe.policies.lerobot.loading import load_checkpoint

        wrapper = load_checkpoint(reference, settings)
        folder = wrapper.processing.folder
        return wrapper, sorted([folder / CONFIG_FILE, *folder.glob("policy_p*")])

    def exact_folder(self, folder: Path) -> Path:
        return checkpoints.local_checkpoint(folder)

    def camera_sizes(self, reference: str) -> dict[str, list[int] | None]:
        return checkpoints.camera_sizes(reference)

    def saved_ticks(self, reference: str) -> int | None:
        return checkpoints.saved_ticks(reference)

    def saved_flow_steps(self, reference: str) -> int | None:
        return checkpoints.saved_flow_steps(reference)


_LAYOUTS: tuple[Layout, ...] = (_OpenVla(), _OpenPi(), _LeRobot())


def layout_of_folder(folder: Path) -> Layout:
    return next(each for each in _LAYOUTS if each.holds(folder))


def layout_of(reference: str) -> Layout | None:
    """None for a policy that is no checkpoint."""
    is_checkpoint = reference not in BUNDLED_POLICIES and checkpoints.is_checkpoint(reference)
    return layout_of_folder(Path(reference)) if is_checkpoint else None


def model_type_of(reference: str) -> str | None:
    """Such as smolvla, openpi or server. A training folder has that of the policy it began from."""
    base = first_base(reference)
    if is_server(base):
        return SERVER
    layout = layout_of(base)
    return layout.model_type(base) if layout else None
