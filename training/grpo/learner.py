"""All that a training needs in order to go on, and state.safetensors, which holds it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from grpo_probe.errors import InputError, describe
from grpo_probe.notes import Note
from grpo_probe.policies.parameters import (
    parameters_named,
    restore,
    save_weights,
    snapshot,
    trainable_parameters,
)
from grpo_probe.policies.trained import TRAINING_FORMAT
from grpo_probe.probe.store.migrations import migrated_history
from grpo_probe.text import write_atomically
from grpo_probe.training.grpo.curve import MeanWithError, Scores

Weights: TypeAlias = Mapping[str, Tensor]
Metrics: TypeAlias = dict[str, int | float | None]  # of one step, as a line of log.jsonl


class History(BaseModel):
    """The part of the state that is no tensor."""

    metrics: list[Metrics] = []
    mean_std: float | None = None  # the running mean that RLPR's filter goes by
    target_kl: float | None = None  # before any step back
    learning_rate: float | None = None  # for the next step, if it follows a target KL
    first_learning_rate: float | None = None
    micro_batch: int | None = None  # that of the last update, which a resume keeps
    scores: dict[int, Scores] = {}  # by step, on the validation starts
    best_step: int = 0
    alarms: list[Note] = []

    @property
    def steps(self) -> int:
        return len(self.metrics)

    @property
    def is_stopped(self) -> bool:
        return any(alarm.figures["response"] == "stopped" for alarm in self.alarms)

    @property
    def steps_back(self) -> int:
        return sum(alarm.figures["response"] == "stepped-back" for alarm in self.alarms)

    def batch_rewards(self) -> dict[int, MeanWithError]:
        """The mean reward of each batch, by the steps that were done when it was sampled."""
        return {
            step: MeanWithError(line["critic/score/mean"] or 0, line["score_error"])
            for step, line in enumerate(self.metrics)
            if line["score_error"] is not None
        }


def parameters_to_train(policy: object, state: Path | None) -> dict[str, nn.Parameter]:
    """A training that is resumed keeps the parameters that it began with."""
    if state is None or not state.exists():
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
    """Adam steps the master weights, which are float32 copies of any 16-bit parameters.

    The head computes in its own precision, from the masters rounded to it.
    """

    def __init__(self, parameters: dict[str, nn.Parameter], initial: Weights, lag: int) -> None:
        restore(parameters, initial)
        self._parameters, self._lag = parameters, lag
        self._rounded = {name: each for name, each in parameters.items() if each.itemsize < 4}
        copies = {name: nn.Parameter(each.detach().float()) for name, each in self._rounded.items()}
        self._masters = parameters | copies
        self.optimiser = torch.optim.Adam(self._masters.values())
        self.optimiser.register_step_post_hook(lambda *_: restore(self._rounded, self._masters))
        self.history = History()
        self.best = initial
        self._past: list[Weights] = []  # the weights before each of the last `lag` steps

    def weights(self) -> Weights:
        return snapshot(self._masters)

    def set_weights(self, weights: Weights) -> None:
        restore(self._masters, weights)
        restore(self._rounded, self._masters)

    def set_weights_between(self, start: Weights, end: Weights, share: float) -> None:
        for name, master in self._masters.items():
            master.data.copy_(start[name].lerp(end[name], share))
        restore(self._rounded, self._masters)

    def step_back(self) -> None:
        """Go on from the best weights, and forget the momentum that led away from them."""
        self.set_weights(self.best)
        self.optimiser.state.clear()
        self._past = []
        self.history.learning_rate = None

    def sampler_weights(self) -> Weights:
        return self._past[0] if self._past else self._masters

    @contextmanager
    def updating(self, learning_rate: float) -> Iterator[None]:
        """Enter it once a step. Gradients are summed in the masters, and freed at the end."""
        if self._lag:
            self._past = [*self._past, self.weights()][-self._lag :]
        self.optimiser.param_groups[0]["lr"] = learning_rate
        with ExitStack() as exits:
            exits.callback(self.optimiser.zero_grad)
            for name, each in self._rounded.items():
                hook = partial(_pass_gradient_to, self._masters[name])
                exits.enter_context(each.register_post_accumulate_grad_hook(hook))  # type: ignore[no-untyped-call]
            yield

    def save(self, path: Path) -> None:
        parts: dict[str, Weights] = {"now": self._masters}
        if self.history.best_step:
            parts["best"] = self.best
        parts |= {f"past{n}": each for n, each in enumerate(self._past)}
        parts |= {f"adam{n}": each for n, each in self.optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{k}": v for part, each in parts.items() for k, v in each.items()}
        metadata = {"format": f"{TRAINING_FORMAT}", "run": json.dumps(self.history.model_dump())}
        write_atomically(path, partial(save_weights, tensors, metadata))

    def load(self, path: Path) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        with _reading(path):
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
            version = int(metadata["format"])
            if version > TRAINING_FORMAT:
                raise InputError(f"{path}: format {version} is not known; upgrade grpo-probe.")
            stored = migrated_history(json.loads(metadata["run"]), version)
            self.history = History.model_validate(stored)
            for key, tensor in load_file(path).items():
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = tensor.clone()
            self.set_weights(parts["now"])
        self.best = parts.get("best", self.best)
        self._past = [parts[f"past{n}"] for n in range(self._lag) if f"past{n}" in parts]
        moments = {int(part[4:]): each for part, each in parts.items() if part.startswith("adam")}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def _pass_gradient_to(master: Tensor, parameter: Tensor) -> None:
    # It is taken first, or it would count twice if memory ran out here and the pass began again.
    gradient, parameter.grad = parameter.grad, None
    if gradient is not None:
        master.grad = gradient.float() if master.grad is None else master.grad.add_(gradient)
