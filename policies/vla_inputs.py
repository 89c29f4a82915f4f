"""Which parts of an env's observation a trainer's VLA reads, and its instruction."""

from collections.abc import Mapping
from pathlib import Path

from grpo_probe.arrays import INSTRUCTION_KEY, Array, Observation, leaves
from grpo_probe.errors import InputError, first_few
from grpo_probe.policies.settings import LoadSettings

CAMERAS = ("image", "image2")  # LIBERO's main camera, and the one on the wrist
_STATES = ("state", "agent_pos")


class VlaInputs:
    def __init__(self, folder: Path, settings: LoadSettings, cameras: int, has_state: bool) -> None:
        self._folder, self._settings = folder, settings
        self._wanted = list(CAMERAS[:cameras])
        if has_state:
            self._wanted.append(_STATES[0])
        self.paths: list[str] = []  # the cameras', and then the state's

    def fit(self, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
        """Refuse an env that lacks a part, and return a remark on any camera that is not read."""
        short = {path: path.rpartition(".")[2] for path in shapes}
        renames = dict.fromkeys(_STATES, _STATES[0]) | self._settings.rename_cameras
        found = {name: path for path, name in short.items() if name not in renames}
        found |= {renames[name]: path for path, name in short.items() if name in renames}
        if missing := [name for name in self._wanted if name not in found]:
            raise InputError(
                f"policy: {self._folder} reads {', '.join(self._wanted)}, and the env has no "
                f"{missing[0]} among {first_few(short.values(), 8)}. Give --env libero, or match "
                "the env's cameras with --rename-cameras ENV=image ENV=image2."
            )
        self.paths = [found[name] for name in self._wanted]
        unread = [
            short[p] for p, shape in shapes.items() if len(shape) == 3 and p not in self.paths
        ]
        return unread_cameras(unread)

    def arrays(self, observations: Observation) -> list[Array]:
        named = dict(leaves(observations))
        return [named[path] for path in self.paths]

    def instructions(self, observations: Observation) -> list[str]:
        stated = observations[INSTRUCTION_KEY].ravel().tolist()
        if self._settings.task is not None:
            return [self._settings.task] * len(stated)
        if not all(stated):
            raise InputError("task: the policy reads a task, and the env states none; give --task.")
        return list(map(str, stated))


def unread_cameras(names: list[str]) -> list[str]:
    return [f"does not read the env's camera {name}." for name in names]
