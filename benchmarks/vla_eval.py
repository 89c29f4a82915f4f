"""A small SmolVLA with two 224x224 cameras, beside the evaluation loop of lerobot-eval."""

import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.measure import pinned
from grpo_probe.probe.plan.execution import WorkerSettings
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.sim.start import Start

EPISODES, SECONDS = 16, 4


def lerobot_rates(checkpoint: Path, repeats: int) -> tuple[tuple[int, bool], float]:
    """Its best batch size and async setting, and its episodes a second there, without videos."""
    from lerobot.envs.factory import make_env
    from lerobot.policies.factory import get_policy_class, make_pre_post_processors
    from lerobot.scripts.lerobot_eval import eval_policy

    from grpo_probe.sim.lerobot_plugin.config import PickPlaceConfig

    config = PickPlaceConfig(episode_length=30 * SECONDS)
    policy = get_policy_class("smolvla").from_pretrained(checkpoint)
    steps = *config.get_env_processors(), *make_pre_post_processors(policy.config, checkpoint)
    rates: dict[tuple[int, bool], list[float]] = {(8, False): [], (2, True): [], (4, True): []}
    with contextlib.ExitStack() as exits, contextlib.redirect_stderr(io.StringIO()):
        envs = {each: make_env(config, *each)[config.task][0] for each in rates}
        for env in envs.values():
            exits.callback(env.close)
            env.reset(seed=0)

        def run(setting: tuple[int, bool]) -> None:
            started = time.perf_counter()
            eval_policy(envs[setting], policy, *steps, n_episodes=EPISODES, start_seed=0)
            rates[setting].append(EPISODES / (time.perf_counter() - started))

        for setting in rates:
            run(setting)
        best = max(rates, key=rates.__getitem__)
        for _ in range(repeats - 1):
            run(best)
    return best, statistics.median(rates[best])


def probe_rate(checkpoint: Path, width: int, threads: int, repeats: int) -> float:
    settings = {"policy": checkpoint, "episode_seconds": SECONDS, "batch_width": width}
    plan, rates = load_settings(None, settings | {"threads": threads})[0], []
    with open_stack(plan, WorkerSettings(workers=2)) as stack:
        jobs = [Job(stack.frozen.cells[0], Start(seed), 0) for seed in range(EPISODES)]
        for _ in range(1 + repeats):  # the first round builds the envs, which no side is timed on
            started = time.perf_counter()
            rates.append(len(list(stack.runner.run(jobs))) / (time.perf_counter() - started))
        print(stack.pool.timing.summary(workers=2, cores=2))
    return statistics.median(rates[1:])


def main(repeats: int) -> None:
    started = time.perf_counter()
    from tests.lerobot import tiny

    print(f"importing LeRobot, which both need: {time.perf_counter() - started:.1f} s")
    with pinned(2), tempfile.TemporaryDirectory() as name:
        sizes = {"resize_imgs_with_padding": (224, 224), "chunk_size": 30, "n_action_steps": 30}
        backbone = tiny.save_backbone(Path(name, "vlm"), image_size=224)
        folder = tiny.build("smolvla", Path(name), image_size=224, vlm_model_name=backbone, **sizes)
        rates = {each: probe_rate(folder, *each, repeats) for each in [(4, 1), (8, 1), (8, 2)]}
        (batch, is_async), theirs = lerobot_rates(folder, repeats)
    ours = max(rates.values())
    print("probe by width and threads:", {each: round(rate, 1) for each, rate in rates.items()})
    print(
        f"probe {ours:.2f} episodes/s, lerobot-eval {theirs:.2f} (batch {batch}, async "
        f"{is_async}): {ours / theirs:.1f} times"
    )
