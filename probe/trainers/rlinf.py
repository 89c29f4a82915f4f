"""RLinf, as of its commit a3816b5, with examples/embodiment/config/libero_*_grpo_*.yaml."""

from types import MappingProxyType

from grpo_probe.decoders.settings import Decoder
from grpo_probe.probe.trainers.trainer import SUCCESS_BAND, MetricNames, Preset, Sampled, Trainer


class Rlinf(Trainer):
    name, title = "rlinf", "RLinf"
    plan = MappingProxyType(
        {
            "draws": 8,
            "temperatures": (1.6,),
            "solver": "onestep",
            "flow_steps": 4,
            "noise_levels": (0.5,),
            "std_scales": (1.0,),
        }
    )
    ticks = MappingProxyType({"token": 8, "flow": 5, "gaussian": None})
    checkpoints = ("pi0", "pi05")
    preset, filters_on, resamples = Preset(1e-6, success_band=True), "return", False
    metrics = MetricNames(
        clip=("actor/clip_fraction",),
        reward=("env/success_once", "env/return"),
        length=("env/episode_len",),
        evaluation=("eval/success_once",),
    )
    where_to_paste = (
        "Add a cell's overrides to RLinf's train_embodied_agent.py, with one of its GRPO configs. "
        "A flow head's keys are those of its pi0 and pi0.5 models."
    )
    own_reward = "RLinf's LIBERO env rewards success alone unless you change it"
    task_filter = (
        "The task filter takes the tasks' numbers within the config's own suite, counted from 0. "
        "Only RLinf's LIBERO env reads it, and any other env trains on all of its tasks."
    )
    size_rules = (
        "RLinf needs the group size to divide each worker's envs, and the chunk to divide "
        "max_steps_per_rollout_epoch."
    )

    def why_not_sampler(self, decoder: Decoder) -> str | None:
        if decoder.method == "gaussian" and decoder.noise_level != 1:
            return "RLinf has no key that scales a Gaussian head's std"
        return super().why_not_sampler(decoder)

    def overrides(self, sampled: Sampled) -> list[str]:
        decoder, draws, ticks, is_filtered, task_ids = sampled
        # The env's key makes a group share its start, and not every config ties it to the first.
        lines = [f"algorithm.group_size={draws}", f"env.train.group_size={draws}"] * bool(draws)
        lines += _sampler(decoder)
        lines += [f"actor.model.num_action_chunks={ticks}"] * bool(ticks)
        lines.append(f"algorithm.filter_rewards={is_filtered}")
        if is_filtered:
            # The bounds are on the return. Some configs pay 5 for a success, so the pay is set too.
            lines += [
                f"algorithm.rewards_lower_bound={SUCCESS_BAND[0]}",
                f"algorithm.rewards_upper_bound={SUCCESS_BAND[1]}",
                "env.train.reward_coef=1.0",
            ]
        if task_ids:
            lines.append(f"+env.train.task_id_filter=[{','.join(map(str, task_ids))}]")
        return lines


def _sampler(decoder: Decoder | None) -> list[str]:
    if decoder is None or decoder.method == "gaussian":
        return []
    if decoder.method == "temperature":
        return [
            "rollout.sampling_params.do_sample=True",
            f"rollout.sampling_params.temperature_train={decoder.temperature}",
            "rollout.sampling_params.top_k=0",  # the probe cuts off no token; some configs do
            "rollout.sampling_params.top_p=1.0",
        ]
    return [
        f"actor.model.openpi.noise_method=flow_{'cps' if decoder.method == 'cps' else 'sde'}",
        f"+actor.model.openpi.joint_logprob={decoder.method != 'onestep'}",
        f"actor.model.openpi.noise_level={decoder.noise_level}",
        f"actor.model.num_steps={decoder.steps}",
    ]
