"""A cell's settings as Hydra overrides, in each trainer's own keys.

A key has a `+` if the trainer's usual configs lack it, since Hydra would otherwise refuse it.
"""

from collections.abc import Sequence

from grpo_probe.decoders.settings import Decoder
from grpo_probe.probe.analysis.presets import SUCCESS_BAND

_LOW, _HIGH = SUCCESS_BAND


def rlinf_overrides(
    decoder: Decoder | None,
    draws: int | None,
    ticks: int | None,
    is_filtered: bool,
    task_ids: Sequence[int],
) -> list[str]:
    """For examples/embodiment/config/libero_*_grpo_*.yaml."""
    # The env's key makes a group share its start, and not every config ties it to the first.
    lines = [f"algorithm.group_size={draws}", f"env.train.group_size={draws}"] * bool(draws)
    lines += _rlinf_sampler(decoder)
    lines += [f"actor.model.num_action_chunks={ticks}"] * bool(ticks)
    lines.append(f"algorithm.filter_rewards={is_filtered}")
    if is_filtered:
        # The bounds are on the return. Some configs pay 5 for a success, so the pay is set too.
        lines += [
            f"algorithm.rewards_lower_bound={_LOW}",
            f"algorithm.rewards_upper_bound={_HIGH}",
            "env.train.reward_coef=1.0",
        ]
    if task_ids:
        lines.append(f"+env.train.task_id_filter=[{','.join(map(str, task_ids))}]")
    return lines


def _rlinf_sampler(decoder: Decoder | None) -> list[str]:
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


def simplevla_overrides(decoder: Decoder | None, draws: int | None, ticks: int | None) -> list[str]:
    """For examples/run_openvla_oft_rl_libero.sh. Its loop fails if the filter is turned off."""
    lines = [f"data.n_samples={draws}"] * bool(draws)
    if decoder is not None:
        lines.append(f"actor_rollout_ref.rollout.temperature={decoder.temperature}")
    lines += [f"actor_rollout_ref.model.action_chunks_len={ticks}"] * bool(ticks)
    return [
        *lines,
        "data.filter_accuracy=True",
        f"data.accuracy_lower_bound={_LOW}",
        f"data.accuracy_upper_bound={_HIGH}",
    ]
