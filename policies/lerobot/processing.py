"""Between the env and a LeRobot model: the checkpoint's own processors, checked against both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.processor import (
    NormalizerProcessorStep,
    RenameObservationsProcessorStep,
    TokenizerProcessorStep,
    UnnormalizerProcessorStep,
)
from torch import Tensor

from grpo_probe.arrays import INSTRUCTION_KEY, Array, Observation, leaves
from grpo_probe.errors import InputError, first_few, suggest
from grpo_probe.policies.lerobot.checkpoints import is_fine_tune
from grpo_probe.policies.settings import LoadSettings
from grpo_probe.policies.vla_inputs import unread_cameras

_FEATURES = {"": "state", "agent_pos": "state", "pixels": "image"}
_SPARE = "empty_camera"  # LeRobot blanks such a camera unless the env has one of that name
_NORMALISERS = NormalizerProcessorStep, UnnormalizerProcessorStep


def feature_name(path: str) -> str:
    """LeRobot's name for a leaf of an env's observation."""
    if path.startswith("observation."):
        return path
    if path.startswith("pixels."):
        return f"observation.images.{path.removeprefix('pixels.')}"
    return f"observation.{_FEATURES.get(path, path)}"


def _camera(name: str) -> str:
    return feature_name(name if name.startswith(("observation.", "pixels")) else f"pixels.{name}")


class Processing:
    """With relative actions, the processors remember the last batch, so finish one at a time."""

    def __init__(self, folder: Path, config: Any, settings: LoadSettings, ticks: int) -> None:
        self.folder, self.ticks = folder, ticks
        self._config, self._settings, self._task = config, settings, settings.task
        self._env_before: Any = None
        self._env_after: Any = None
        self._before, self._after = make_pre_post_processors(
            config,
            pretrained_path=folder,
            preprocessor_overrides={"device_processor": {"device": config.device}},
        )
        # Renamed here, so that a feature which the model does not read is never converted.
        self._renames: dict[str, str] = {}
        self.text_tokenizer: Any = None
        self._usual_padding: list[tuple[Any, str]] = []
        for step in self._before.steps:
            if isinstance(step, TokenizerProcessorStep):
                self.text_tokenizer = step.input_tokenizer
                self._usual_padding.append((step, step.padding))
            if isinstance(step, RenameObservationsProcessorStep):
                self._renames, step.rename_map = self._renames | step.rename_map, {}
        self._renames |= {
            _camera(old): _camera(new)
            for old, new in settings.rename_cameras.items()
            if _camera(new) in config.input_features  # else it is meant for another policy
        }
        self._wanted = {
            name: tuple(feature.shape)
            for name, feature in config.input_features.items()
            if name not in map(_camera, settings.missing_cameras)
        }
        self.remarks: list[str] = []
        self._takes_any_image_size = is_fine_tune(folder)
        self._check_stats(
            self._before, {n: config.input_features[n] for n in self._wanted if _SPARE not in n}
        )
        self._check_stats(self._after, config.output_features)

    def _check_stats(self, pipeline: Any, features: Mapping[str, Any]) -> None:
        """Refuse missing stats, which LeRobot would take as a sign not to normalise."""
        for step in (step for step in pipeline.steps if isinstance(step, _NORMALISERS)):
            stats = step.state_dict()
            for name, feature in features.items():
                mode = step.norm_map.get(feature.type)
                found = [value for key, value in stats.items() if key.startswith(f"{name}.")]
                # A config may have a stale shape, so the stats give that of a vector.
                if found and len(self._wanted.get(name, ())) == 1:
                    self._wanted[name] = (max(each.numel() for each in found),)
                if mode is not None and mode.name != "IDENTITY" and not found:
                    held = first_few(sorted({key.rpartition(".")[0] for key in stats})) or "nothing"
                    raise InputError(
                        f"policy: {self.folder} needs {mode.name} stats for {name}, but holds "
                        f"stats for {held}; save its processors with the dataset's stats."
                    )

    def use_processors_of(self, env_config: Any) -> None:
        """Some policies, such as XVLA on LIBERO, have other states and actions than the env's."""
        from lerobot.envs.factory import make_env_pre_post_processors

        before, after = make_env_pre_post_processors(env_config, self._config)
        self._env_before, self._env_after = before.steps and before, after.steps and after

    def fit(self, shapes: Mapping[str, tuple[int, ...]], action_dim: int, task: str | None) -> None:
        """Refuse an env that does not fit. `task` is its instruction, if it has a single one."""
        named = {
            feature_name(path): (shape[2], *shape[:2]) if len(shape) == 3 else shape
            for path, shape in shapes.items()
        }
        own_action = tuple(self._config.action_feature.shape)
        if self._env_before:
            blank = {name: torch.zeros((1, *shape)) for name, shape in named.items()}
            processed = self._env_before(blank | {"task": [""]}).items()
            named = {name: tuple(x.shape[1:]) for name, x in processed if isinstance(x, Tensor)}
        if self._env_after:
            own_action = tuple(self._for_env(torch.ones((1, 1, *own_action))).shape[2:])
        for name in map(_camera, self._settings.rename_cameras):
            if name not in named:
                raise InputError(f"rename-cameras: the env gives no {name}; {suggest(name, named)}")
        # If a camera is renamed to the name of another, that other camera is dropped.
        taken = {new for old, new in self._renames.items() if old in named}
        self._renames = {name: f"{name} (unused)" for name in taken} | self._renames
        given = {self._renames.get(name, name): shape for name, shape in named.items()}
        self._skip_absent_cameras([name for name, shape in given.items() if len(shape) == 3])
        given["action"], wanted = (action_dim,), self._wanted | {"action": own_action}
        for name in wanted.keys() & given:
            if len(given[name]) == 3 and (self._takes_any_image_size or _SPARE in name):
                wanted[name] = given[name]
        if wrong := [name for name, shape in wanted.items() if given.get(name) != shape]:
            fix = "Use the env that it was trained on, or set the env's shapes with --env-kwargs."
            if any("image" in name and name not in given for name in wrong):
                fix = (
                    "Match the cameras with --rename-cameras ENV=POLICY, and name any that it was "
                    "trained without in --missing-cameras."
                )
            raise InputError(
                f"policy: {self.folder} and the env disagree on {', '.join(wrong)}.\n"
                f"  the policy: {_listed(wanted)}\n  the env:    {_listed(given)}\n{fix}"
            )
        self._task = task if self._task is None else self._task

    def _skip_absent_cameras(self, cameras: list[str]) -> None:
        """As LeRobot does, unless one of the env's goes unread and may be the same camera."""
        absent = [n for n, shape in self._wanted.items() if len(shape) == 3 and n not in cameras]
        unread = [name for name in cameras if name not in self._wanted]
        skipped = [name for name in absent if _SPARE in name or (cameras and not unread)]
        self._wanted = {n: shape for n, shape in self._wanted.items() if n not in skipped}
        self.remarks = unread_cameras(unread) + [
            f"names the camera {name}, which the env lacks. As in LeRobot, it runs without it."
            for name in skipped
            if _SPARE not in name
        ]

    def batch(self, observations: Observation, actions: Tensor | None = None) -> dict[str, Any]:
        """The model's input."""
        arrays = dict(leaves(observations))
        tasks = self._tasks(arrays.pop(INSTRUCTION_KEY, None), len(next(iter(arrays.values()))))
        named = {
            feature_name(path): _as_feature(array)
            for path, array in arrays.items()
            if self._is_read(feature_name(path))
            or (self._env_before and array.dtype.kind in "biuf")
        }
        extras: dict[str, Any] = {"task": tasks}
        if self._env_before:
            processed = self._env_before(named | extras)
            extras = {n: x for n, x in processed.items() if n not in named and x is not None}
            named = {name: processed[name] for name in named.keys() & processed.keys()}
        batch = {self._renames.get(n, n): x for n, x in named.items() if self._is_read(n)} | extras
        # Padding to the longest instruction would make a row depend on its neighbours.
        for step, usual in self._usual_padding:
            step.padding = usual if set(tasks) == {self._task} else "max_length"
        return dict(self._before(batch if actions is None else batch | {"action": actions}))

    def _is_read(self, name: str) -> bool:
        return self._renames.get(name, name) in self._wanted

    def _tasks(self, stated: Array | None, rows: int) -> list[str]:
        """Each row's instruction: the plan's, or else what its env stated after the reset."""
        tasks = [self._task or ""] * rows
        if stated is not None and self._settings.task is None:
            tasks = list(map(str, stated.ravel()))
        if self.text_tokenizer is not None and self._settings.task is None and not all(tasks):
            raise InputError("task: the policy reads a task, and the env states none; give --task.")
        return tasks

    def actions(self, chunk: Tensor) -> Tensor:
        """A normalised (batch, chunk_size, action_dim) chunk as the ticks to run, in env units."""
        actions: Tensor = self._after(chunk[:, : self.ticks].float())
        return self._for_env(actions) if self._env_after else actions

    def _for_env(self, actions: Tensor) -> Tensor:
        """The env's processors take one tick a row."""
        ticks: Tensor = self._env_after({"action": actions.flatten(0, 1)})["action"]
        return ticks.reshape(*actions.shape[:2], -1)


def _as_feature(array: Array) -> Tensor:
    """Images become (batch, 3, height, width), between 0 and 1."""
    tensor = torch.tensor(array)
    if array.ndim == 4:
        tensor = tensor.permute(0, 3, 1, 2).contiguous()
    is_bytes = array.ndim == 4 and array.dtype == np.uint8
    return tensor.float().div_(255) if is_bytes else tensor.float()


def _listed(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return ", ".join(f"{name} {list(shape)}" for name, shape in sorted(shapes.items()))
