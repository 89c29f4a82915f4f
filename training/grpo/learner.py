"""All that a training run needs in order to go on, and state.safetensors, which holds it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from grpo_probe.errors import InputError, describe
from grpo_probe.policies.parameters import parameters_named, restore, snapshot, trainable_parameters
from grpo_probe.policies.trained import TRAINING_FORMAT
from grpo_probe.text import write_atomically


def parameters_to_train(policy: object, state: Path) -> dict[str, nn.Parameter]:
    """A training that is resumed keeps the parameters that it began with."""
    if not state.exists():
        return trainable_parameters(policy)
    with _reading(state), safe_open(state, "pt") as file:
        parts = [key.partition("/") for key in file.keys()]  # noqa: SIM118
        return parameters_named(policy, {name for part, _, name in parts if part == "now"})


@contextmanager
def _reading(state: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{state} is damaged ({describe(error)}); delete it.") from None


class Learner:
    def __init__(self, parameters: dict[str, nn.Parameter], learning_rate: float, lag: int) -> None:
        self.parameters, self._lag = parameters, lag
        self.optimiser = torch.optim.Adam(parameters.values(), learning_rate)
        self.initial = snapshot(parameters)
        self.past: list[dict[str, Tensor]] = []  # the weights before each of the last `lag` steps
        self.log: list[dict[str, float | None]] = []
        self.mean_std: float | None = None

    @contextmanager
    def as_of(self, weights: dict[str, Tensor] | None) -> Iterator[None]:
        """Give the head other weights for a while, or with None leave it as it is."""
        if weights is None:
            yield
            return
        present = snapshot(self.parameters)
        restore(self.parameters, weights)
        try:
            yield
        finally:
            restore(self.parameters, present)

    def lagged(self) -> dict[str, Tensor] | None:
        """The weights for this step's sampler. Call it once a step."""
        oldest = self.past[0] if self.past else None
        if self._lag:
            self.past = [*self.past, snapshot(self.parameters)][-self._lag :]
        return oldest

    def save(self, path: Path) -> None:
        parts = {"now": self.parameters} | {f"past{n}": each for n, each in enumerate(self.past)}
        parts |= {f"adam{n}": each for n, each in self.optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{k}": v for part, each in parts.items() for k, v in each.items()}
        notes = json.dumps({"log": self.log, "mean_std": self.mean_std})
        write_atomically(
            path, save(snapshot(tensors), {"format": f"{TRAINING_FORMAT}", "run": notes})
        )

    def load(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        with _reading(path):
            with safe_open(path, "pt") as file:
                notes = json.loads(file.metadata()["run"])
            for key, tensor in load_file(path).items():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = tensor.clone()
            restore(self.parameters, parts["now"])
        self.log, self.mean_std = notes["log"], notes["mean_std"]
        self.past = [parts[f"past{n}"] for n in range(self._lag) if f"past{n}" in parts]
        timesteps = {int(part[4:]): each for part, each in parts.items() if part.startswith("adam")}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": timesteps})
