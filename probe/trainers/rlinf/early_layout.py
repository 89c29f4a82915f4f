"""Configs of RLinf's first releases, and of forks of those, whose keys it has since renamed."""

import math
import shlex
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from grpo_probe.errors import InputError, first_few

_EARLY_KEYS = (
    "env.train.simulator_type",
    "env.train.num_envs",
    "algorithm.num_group_envs",
    "actor.model.model_name",
    "actor.checkpoint_load_path",
)
_PRESENT_KEYS = ("env.train.env_type", "env.train.total_num_envs", "actor.model.model_type")
_EARLY_KEY_OF_FLAG = {
    "--policy ": "actor.checkpoint_load_path",
    "--env ": "env.train.simulator_type",
    "--env-kwargs task=": "env.train.task_suite_name",
    "--max-ticks ": "env.train.max_episode_steps",
    "--draws ": "algorithm.group_size",
    "--ticks-per-replan ": "actor.model.num_action_chunks",
    "--temperatures ": "algorithm.sampling_params.temperature_train",
    "--flow-steps ": "actor.model.num_steps",
}
_BATCH_FACTORS = ("algorithm.group_size", "algorithm.num_group_envs", "algorithm.rollout_epoch")


def refuse_early_layout(path: Path, config: DictConfig) -> None:
    """Overrides in today's keys would do nothing there, so it is probed by flags."""

    def value_of(key: str) -> Any:
        return OmegaConf.select(config, key, throw_on_resolution_failure=False)

    early = [key for key in _EARLY_KEYS if value_of(key) is not None]
    if not early or all(value_of(key) is not None for key in _PRESENT_KEYS):
        return
    values = {flag: value_of(key) for flag, key in _EARLY_KEY_OF_FLAG.items()}
    factors, steps = list(map(value_of, _BATCH_FACTORS)), value_of("runner.max_epochs")
    if all(isinstance(each, int) and each > 0 for each in (*factors, steps)):
        batch = math.prod(factors)
        values |= {"--train-batch ": batch, "--train-episodes ": steps * batch}
    flags = [flag + shlex.quote(str(value)) for flag, value in values.items() if value is not None]
    raise InputError(
        f"trainer-config: {path} has the keys of an earlier RLinf, such as {first_few(early, 2)}. "
        f"In its place, give --trainer rlinf --reward success {' '.join(flags)}"
    )
