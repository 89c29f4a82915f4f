"""SimpleVLA-RL, as of its commit 7c51662, with examples/run_openvla_oft_rl_libero.sh."""

from types import MappingProxyType

from grpo_probe.probe.trainers.trainer import SUCCESS_BAND, MetricNames, Preset, Sampled, Trainer


class SimpleVla(Trainer):
    name, title = "simplevla", "SimpleVLA-RL"
    plan = MappingProxyType({"draws": 8, "temperatures": (1.6,)})
    ticks = MappingProxyType({"token": 8})
    preset, filters_on, resamples = Preset(1e-6, success_band=True), "success", True
    metrics = MetricNames(evaluation=("val/test_score/all",))  # its other names are verl's
    where_to_paste = (
        "Add a cell's overrides to the end of the command in SimpleVLA-RL's "
        "run_openvla_oft_rl_libero.sh. It trains OpenVLA and OpenVLA-OFT models."
    )
    own_reward = "SimpleVLA-RL rewards success alone"

    def overrides(self, sampled: Sampled) -> list[str]:
        decoder, draws, ticks, *_ = sampled
        lines = [f"data.n_samples={draws}"] * bool(draws)
        if decoder is not None:
            lines.append(f"actor_rollout_ref.rollout.temperature={decoder.temperature}")
        lines += [f"actor_rollout_ref.model.action_chunks_len={ticks}"] * bool(ticks)
        return [
            *lines,
            "data.filter_accuracy=True",  # its loop fails if the filter is turned off
            f"data.accuracy_lower_bound={SUCCESS_BAND[0]}",
            f"data.accuracy_upper_bound={SUCCESS_BAND[1]}",
        ]
