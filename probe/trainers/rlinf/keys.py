"""The keys of an RLinf config that the probe reads, with their types and RLinf's own defaults."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, Field

_Count = Annotated[int, Field(ge=1)]


def _at(key: str, default: Any = ...) -> Any:
    return Field(default, alias=key)


class Keys(BaseModel, frozen=True, allow_inf_nan=False):
    max_epochs: int = _at("runner.max_epochs")
    max_steps: int = _at("runner.max_steps", -1)
    resume_dir: str | None = _at("runner.resume_dir", None)
    ckpt_path: str | None = _at("runner.ckpt_path", None)

    adv_type: str = _at("algorithm.adv_type")
    group_size: _Count = _at("algorithm.group_size", 1)
    filter_rewards: bool = _at("algorithm.filter_rewards", False)
    lower_bound: float = _at("algorithm.rewards_lower_bound", 0.0)
    upper_bound: float = _at("algorithm.rewards_upper_bound", 1.0)
    clip_low: Annotated[float, Field(gt=0, lt=1)] | None = _at("algorithm.clip_ratio_low", None)
    clip_high: Annotated[float, Field(gt=0)] | None = _at("algorithm.clip_ratio_high", None)
    logprob_type: str | None = _at("algorithm.logprob_type", None)

    env_type: str = _at("env.train.env_type")
    suite: str | None = _at("env.train.task_suite_name", None)
    eval_suite: str | None = _at("env.eval.task_suite_name", None)
    shares_starts: bool = _at("env.train.use_fixed_reset_state_ids", True)
    task_ids: list[int] | None = _at("env.train.task_id_filter", None)
    only_start: int | None = _at("env.train.specific_reset_id", None)
    envs: _Count = _at("env.train.total_num_envs")
    rollout_epochs: _Count = _at("env.train.rollout_epoch", 1)
    env_group_size: _Count = _at("env.train.group_size", 1)
    episode_ticks: _Count = _at("env.train.max_episode_steps")
    epoch_ticks: _Count = _at("env.train.max_steps_per_rollout_epoch")
    eval_episode_ticks: _Count | None = _at("env.eval.max_episode_steps", None)
    eval_epoch_ticks: _Count | None = _at("env.eval.max_steps_per_rollout_epoch", None)
    reward_coef: Annotated[float, Field(gt=0)] = _at("env.train.reward_coef", 1.0)
    opens_gripper: bool = _at("env.train.reset_gripper_open", True)
    height: _Count | None = _at("env.train.init_params.camera_heights", None)
    width: _Count | None = _at("env.train.init_params.camera_widths", None)

    batch: _Count = _at("actor.global_batch_size")
    model_type: str = _at("actor.model.model_type")
    model_path: str | None = _at("actor.model.model_path", None)
    rollout_model_path: str | None = _at("rollout.model.model_path", None)
    precision: str | int | None = _at("actor.model.precision", None)
    chunk: _Count = _at("actor.model.num_action_chunks", 1)
    is_lora: bool = _at("actor.model.is_lora", False)
    lora_rank: _Count = _at("actor.model.lora_rank", 32)
    lora_path: str | None = _at("actor.model.lora_path", None)

    flow_steps: _Count | None = _at("actor.model.num_steps", None)
    own_flow_steps: _Count | None = _at("actor.model.openpi.num_steps", None)
    config_name: str | None = _at("actor.model.openpi.config_name", None)
    train_expert_only: bool = _at("actor.model.openpi.train_expert_only", False)
    own_chunk: _Count | None = _at("actor.model.openpi.action_chunk", None)
    action_horizon: _Count | None = _at("actor.model.openpi.action_horizon", None)
    max_token_len: _Count | None = _at("actor.model.openpi.max_token_len", None)
    discrete_state_input: bool | None = _at("actor.model.openpi.discrete_state_input", None)
    noise_method: str = _at("actor.model.openpi.noise_method", "flow_sde")
    noise_level: float = _at("actor.model.openpi.noise_level", 0.5)
    joint_logprob: bool = _at("actor.model.openpi.joint_logprob", False)

    unnorm_key: str | None = _at("actor.model.unnorm_key", None)
    num_images_in_input: _Count = _at("actor.model.num_images_in_input", 1)
    implementation: str = _at("actor.model.implement_version", "rlinf")
    do_sample: bool = _at("rollout.sampling_params.do_sample", True)
    temperature: float = _at("rollout.sampling_params.temperature_train", 1.0)
    top_k: int = _at("rollout.sampling_params.top_k", 0)
    top_p: float = _at("rollout.sampling_params.top_p", 1.0)

    noise_anneal: bool = _at("actor.model.openpi.noise_anneal", False)
    # Its first level, its last, and the steps between them.
    noise_params: tuple[float, float, Annotated[float, Field(gt=0)]] = _at(
        "actor.model.openpi.noise_params", (0.7, 0.3, 400)
    )
    openpi_data: dict[str, Any] | None = _at("actor.model.openpi_data", None)

    # The probe has no counterpart of these, if they are on.
    ignore_last: bool = _at("actor.model.openpi.ignore_last", False)
    use_dsrl: bool = _at("actor.model.openpi.use_dsrl", False)
    use_step_penalty: bool = _at("env.train.use_step_penalty", False)
    ignore_terminations: bool = _at("env.train.ignore_terminations", False)
    use_reward_model: bool = _at("reward.use_reward_model", False)
    libero_variant: str = _at("env.train.libero_variant", "standard")

    @property
    def steps_done(self) -> int:
        resumed = re.search(r"global_step_(\d+)", self.resume_dir or "")
        return int(resumed[1]) if resumed else 0

    @property
    def steps_left(self) -> int | None:
        """None if it sets no limit."""
        limits = [each for each in (self.max_epochs, self.max_steps) if each >= 0]
        return max(0, min(limits) - self.steps_done) if limits else None

    @property
    def first_noise_level(self) -> float:
        """That of its next step. A schedule overrules `noise_level`."""
        if not self.noise_anneal:
            return self.noise_level
        first, last, steps = self.noise_params
        return round(first + (last - first) * min(self.steps_done, steps) / steps, 6)


KEY_OF = {name: str(field.alias) for name, field in Keys.model_fields.items()}
