"""Read trainers' logs into arms: for each run, each known metric by step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from grpo_probe.errors import InputError, first_few
from grpo_probe.tabular import values
from grpo_probe.tabular.files import (
    open_file,
    sheet_of_object,
    sheet_of_records,
)
from grpo_probe.tabular.limits import check_sizes
from grpo_probe.tabular.sheet import Sheet

# verl's names, then TRL's. Where one is wanted, the first that a log holds is used.
CLIP = ("actor/pg_clipfrac", "clip_ratio/region_mean", "clip_ratio")
SAMPLER_KL = (
    "rollout_corr/k3_kl",
    "rollout_corr/kl",
    "training/rollout_probs_diff_mean",
    "sampling/sampling_logp_difference/mean",
)
DATA = ("data/fingerprint", "prompt_length/mean")
REWARDS = ("critic/score/mean", "critic/rewards/mean", "reward", "reward_std")
LENGTHS = ("response_length/mean", "completions/mean_length", "completion_length")
LOSS = ("actor/pg_loss",)
ADVANTAGE = ("critic/advantages/mean",)
SEED = ("data/seed", "data_seed", "seed")
_METRICS = (*CLIP, *SAMPLER_KL, *DATA, *REWARDS, *LENGTHS, *LOSS, *ADVANTAGE, *SEED)
_STEPS = ("step", "global_step", "training/global_step", "train/global_step", "_step")
_WRAPPERS = r"(?:data\.|metrics\.)?(?:train/|actor/)?"
_COLUMN = re.compile(rf"(?:(.*?)_)??{_WRAPPERS}({'|'.join(_METRICS)})")
_SEED_IN_NAME = re.compile(r"seed[-_= ]?(\d+)", re.IGNORECASE)


@dataclass
class Arm:
    name: str
    metrics: dict[str, dict[int, float]] = field(default_factory=dict)

    def first_of(self, names: Sequence[str]) -> tuple[str, dict[int, float]]:
        """The first of these metrics that it has, or the first name and nothing."""
        name = next((each for each in names if each in self.metrics), names[0])
        return name, self.metrics.get(name, {})

    @property
    def seed(self) -> float | None:
        """Its data seed, if it logs that or its name gives it."""
        named = [float(each) for each in _SEED_IN_NAME.findall(self.name)[-1:]]
        return next(iter([*self.first_of(SEED)[1].values(), *named]), None)


def read_arms(paths: Sequence[Path], warnings: list[str]) -> list[Arm]:
    """Each file is one arm, except that the runs in W&B exports are joined by their names."""
    paths = [path / "log.jsonl" if path.is_dir() else path for path in paths]
    check_sizes(paths)
    arms: dict[str, Arm] = {}
    for path in paths:
        sheet = _open(path, warnings)
        steps, found = _steps(sheet, warnings), False
        for column, match in _metric_columns(sheet).items():
            run = match[1]
            pairs = pl.DataFrame({"step": steps, "value": values.numbers(sheet, column)})
            series = dict(pairs.drop_nulls().drop_nans().iter_rows())  # a resume repeats steps
            if series:
                name, found = run or str(path), True
                arms.setdefault(name, Arm(name)).metrics[match[2]] = dict(sorted(series.items()))
        if not found:
            warnings.append(f"{path} holds no metric that the checks know.")
    return list(arms.values()) or [Arm(first_few(paths))]


def _metric_columns(sheet: Sheet) -> dict[str, re.Match[str]]:
    """A prefix on a metric's name is a run's name in a W&B export. Elsewhere it is not ours."""
    matches = {name: match for name in sheet.frame.columns if (match := _COLUMN.fullmatch(name))}
    runs = {each[1] for each in matches.values() if "/" in each[2] or "/" not in (each[1] or "")}
    runs = {run for run in runs if run and sheet.lines is not None and not run.endswith("eval")}
    return {name: match for name, match in matches.items() if match[1] in (None, *runs)}


def _open(path: Path, warnings: list[str]) -> Sheet:
    opened = open_file(path, lambda name: name in _STEPS or bool(_COLUMN.fullmatch(name)), warnings)
    if isinstance(opened, Sheet):
        return opened
    if "log_history" in opened:
        return sheet_of_records(path, opened["log_history"])
    return sheet_of_records(path, [opened]) if "step" in opened else sheet_of_object(path, opened)


def _steps(sheet: Sheet, warnings: list[str]) -> pl.Series:
    if name := next((each for each in _STEPS if sheet.has(each)), None):
        return values.numbers(sheet, name).cast(pl.Int64, strict=False)
    if not any(map(_COLUMN.fullmatch, sheet.frame.columns)):
        raise InputError(
            f"{sheet.path} has no step and no known metric among its columns "
            f"({first_few(sheet.frame.columns)}); give a trainer's log."
        )
    warnings.append(f"{sheet.path} has no step column, so its rows were numbered from 1.")
    return pl.int_range(1, sheet.frame.height + 1, eager=True)
