"""The reference trainer: its estimate, other people's policies, lag, and the RLPR reward."""

import contextlib
import json
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
import tyro
from scipy import stats

import grpo_probe
from benchmarks.cloned.reacher import reacher_case
from benchmarks.forecast.physics import published, published_envs
from benchmarks.measure import GRPO_PROBE, measure
from grpo_probe.probe.analysis.measure.statistics import mean_interval
from grpo_probe.sim.pick_place.env import PickPlaceEnv
from grpo_probe.sim.pick_place.expert import Expert

DATA_SEEDS = (0, 1, 2)
SB3_EXAMPLE = Path(__file__).parents[1] / "examples/sb3_ppo.py"


def _train(settings: dict) -> tuple[str, float]:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        result = grpo_probe.train(**settings, out=out, workers=1, skip_anchor=True, eval_every=0)
    reward, success = (result.held_out[result.cell][name] for name in ("reward", "success"))
    whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak_gb = sum(resource.getrusage(each).ru_maxrss for each in whose) / 1e6
    clipped = np.mean([line["actor/pg_clipfrac"] for line in result.curve])
    return (
        f"{reward.gain:+.2f} [{reward.ci95[0]:+.2f}, {reward.ci95[1]:+.2f}], success "
        f"{success.before:.0%} to {success.after:.0%}, {clipped:.1%} clipped, last KL "
        f"{result.curve[-1]['rollout_corr/kl']:.1g}; {time.perf_counter() - started:.0f} s, "
        f"{peak_gb:.1f} GB"
    ), reward.gain


def _compare(base: dict, arms: dict[str, dict]) -> None:
    """Two trainings at a time, with one worker each."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        runs = {
            name: pool.map(_train, [base | arm | {"data_seed": seed} for seed in DATA_SEEDS])
            for name, arm in arms.items()
        }
        for name, results in runs.items():
            lines, gains = zip(*results, strict=True)
            print(f"{name}: mean {np.mean(gains):+.2f}", *lines, sep="\n  ", flush=True)


def estimate() -> None:
    """What --estimate says of three bundled cells, against what their trainings then take."""
    for cell in "ar-t1.0", "flow-sde0.5 --method fpo --control", "student-euler1 --method fpo":
        with tempfile.TemporaryDirectory() as out:
            flags = f"--cell {cell} --episode-seconds 12 --steps 12 --out {out}".split()
            command = [*GRPO_PROBE, "train", *flags]
            said = json.loads(subprocess.check_output([*command, "--estimate", "--json"]))
            took = measure(*command)
        seconds, memory_gb = said["total_seconds"], said["memory_gb"]
        print(f"{cell}: said {seconds:.0f} s and {memory_gb:.2f} GB; took {took}", flush=True)


def _at_the_defaults(**plan) -> None:
    with tempfile.TemporaryDirectory() as out:
        short = {"max_ticks": 100, "eval_every": 0}
        result = grpo_probe.train(**plan, **short, control=True, skip_anchor=True, out=out)
    print(*(each.text for each in result.findings), sep="\n")
    for arm in result.held_out[result.cell], result.control.held_out:
        print({name: arm[name] for name in ("reward", "success") if name in arm})


def sb3() -> None:
    """The defaults and their control, on a PPO agent that has had 40,000 ticks of Pendulum."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        env = VecNormalize(make_vec_env("Pendulum-v1", 8, seed=0))
        PPO("MlpPolicy", env, n_steps=256, gamma=0.9, seed=0).learn(40_000).save("ppo.zip")
        env.save("vecnormalize.pkl")
        plan = {"policy": f"{SB3_EXAMPLE}:Agent", "env": "Pendulum-v1", "effect": 20}
        _at_the_defaults(**plan, cell="gaussian-std1.0", batch_width=64)


def adroit(clones: Path) -> None:
    """The same on hand_dapg's door policy, which is in `clones`. It needs MuJoCo 3.3."""
    _at_the_defaults(
        policy=published.adroit(clones, "door"),
        env=f"{published_envs.__file__}:Miscalibrated",
        env_kwargs={"name": "AdroitHandDoor-v1", "offset_std": 0.2},
        reward="success",
        effect=0.1,
        cell="gaussian-std1.0",
        batch_width=32,
        steps=10,
        held_out_seeds=100,
    )


def lag() -> None:
    """A half-trained token head on Reacher, with fresh samples and with stale ones."""
    with tempfile.TemporaryDirectory() as name:
        base = reacher_case("ar").plan(Path(name))
        arms = {"fresh": {}, "lag 8": {"lag": 8}, "lag 8, TIS": {"lag": 8, "tis_cap": 2.0}}
        _compare(base | {"steps": 16, "groups": 8, "learning_rate": 1e-3}, arms)


def rlpr(seeds: int = 30) -> None:
    """The rank correlation, within groups, of the RLPR reward with true progress."""
    env, expert, ticks = PickPlaceEnv(), Expert(), []
    for seed in range(seeds):
        env.reset(seed=seed)
        for _ in range(30):
            chunk = expert.chunk(env.observe())
            ticks += [(seed, *map(float, action)) for action in chunk]
            if env.step_chunk(chunk).terminated:
                break
    with tempfile.TemporaryDirectory() as name:
        demos, out = Path(name, "demos.csv"), Path(name, "run")
        pl.DataFrame(ticks, ["seed", *"abcdef"], orient="row").write_csv(demos)
        plan = {"cells": "ar-t1.0", "seeds": range(seeds), "episode_seconds": 12}
        grpo_probe.run(**plan, reward="rlpr", reference=demos, out=out)
        rows = pl.read_ndjson(out / "rows.jsonl", infer_schema_length=None).filter(cell="ar-t1.0")
    groups = [group for group in rows.partition_by("seed") if group["rlpr"].n_unique() > 1]
    rhos = np.array([stats.spearmanr(g["rlpr"], g["progress_final_cm"]).statistic for g in groups])
    low, high = mean_interval(rhos)
    print(f"Spearman {rhos.mean():+.2f} [{low:+.2f}, {high:+.2f}] in {len(rhos)} of {seeds} groups")


if __name__ == "__main__":
    parts = estimate, sb3, adroit, lag, rlpr
    tyro.extras.subcommand_cli_from_dict({each.__name__: each for each in parts})
