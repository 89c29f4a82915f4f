"""`audit` beside `pth`, the checker of Probe The Harness, on made-up logs with known answers.

`pth` is run if the package probe-the-harness can be imported. It is no dependency of this project.
"""

import contextlib
import importlib
import importlib.util
import io
import json
import pprint
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import tyro

import grpo_probe

STEPS = 60
DRIFT = np.geomspace(3e-4, 3, STEPS)
CLIP, KL, WEIGHT = "actor/pg_clipfrac", "rollout_corr/kl", "rollout_corr/rollout_is_mean"
SCORE, ACCURACY = "critic/score/mean", "val-core/gsm8k/acc/mean@1"


class Case(NamedTuple):
    title: str
    files: dict[str, str]
    peer: list[list[str]]  # the commands of `pth` that apply
    normaliser: str | None = None


def verl_metrics(seed: int, order: int | None = None, **changes: Any) -> pl.DataFrame:
    """A healthy on-policy run, whose prompts follow `order`, or else its seed."""
    rng = np.random.default_rng([seed, 1])
    advantage = rng.normal(0, 0.05, STEPS)
    prompts = np.random.default_rng(seed if order is None else order)
    columns = {
        CLIP: np.zeros(STEPS),
        KL: rng.lognormal(-8, 0.2, STEPS),
        SCORE: rng.binomial(128, np.linspace(0.4, 0.7, STEPS)) / 128,
        "response_length/mean": rng.normal(300, 20, STEPS),
        "prompt_length/mean": prompts.normal(90, 5, STEPS),
        "critic/advantages/mean": advantage,
        "actor/pg_loss": -advantage,
    }
    return pl.DataFrame(columns | changes)


def console(log: pl.DataFrame, seed: int = 1, tis: bool = False, rate: float = 1e-6) -> str:
    """What verl prints under Ray, with one epoch and one minibatch."""
    config = {
        "actor_rollout_ref": {
            "actor": {"optim": {"lr": rate}, "ppo_epochs": 1, "ppo_mini_batch_size": 16},
            "rollout": {"calculate_log_probs": True},
        },
        "algorithm": {"rollout_correction": {"rollout_is": "token" if tis else None}},
        "data": {"seed": seed, "train_batch_size": 16},
    }
    lines = pprint.pformat(config).splitlines()
    for step, row in enumerate(log.iter_rows(named=True), start=1):
        row |= {WEIGHT: 0.98} if tis else {}
        lines.append(" - ".join([f"step:{step}", *(f"{k}:{v}" for k, v in row.items())]))
    return "".join(f"\x1b[36m(TaskRunner pid=7)\x1b[0m {line}\n" for line in lines)


def single(title: str, text: str, normaliser: str | None = None) -> Case:
    return Case(title, {"run.log": text}, [["verl", "run.log"]], normaliser)


def comparison(title: str, files: dict[str, str], *more: list[str]) -> Case:
    arms = dict.fromkeys(name.partition("-")[0] for name in files)
    flags = [f"--arm={arm}={arm}-*.log" for arm in arms]
    vary = ["--vary=algorithm.rollout_correction.rollout_is"] * (len(arms) > 1)
    return Case(title, files, [["verl", *flags, *vary], *more])


def arm(name: str, seeds: list[int], **config: Any) -> dict[str, str]:
    return {f"{name}-seed{n}.log": console(verl_metrics(n), n, **config) for n in seeds}


def with_fingerprints(title: str, rows: list[int]) -> Case:
    log = verl_metrics(1, **{"data/fingerprint": [f"ab{n:03d}" for n in range(STEPS)]})[rows]
    files = {"run.csv": log.with_row_index("step", 1).write_csv()}
    return Case(title, files, [["batches", "run.csv", "--column=data/fingerprint"]])


def tis_arm(seeds: list[int], **config: Any) -> dict[str, str]:
    """It sees the same prompts as the other arm, and samples other responses."""
    logs = {n: verl_metrics(n + 100, order=n) for n in seeds}
    return {
        f"tis-seed{n}.log": console(log, n, **{"tis": True} | config) for n, log in logs.items()
    }


def lagging_trl(title: str, weight: Any) -> Case:
    """TRL logs its sampler's gap only while it corrects for it, and so always with its weights."""
    columns = {
        "clip_ratio/region_mean": 0,
        "sampling/sampling_logp_difference/mean": np.geomspace(0.007, 0.2, STEPS),
        "sampling/importance_sampling_ratio/mean": weight,
    }
    history = pl.DataFrame(columns).with_row_index("step", 1).to_dicts()
    files = {"trainer_state.json": json.dumps({"log_history": history})}
    return Case(title, files, [["verl", "trainer_state.json"]])


def healthy_cases() -> Iterator[Case]:
    yield single("On-policy, one minibatch", console(verl_metrics(1)))
    yield single("Lag with TIS, one minibatch", console(verl_metrics(1, **{KL: DRIFT}), tis=True))
    yield single("Lag, and the clip acts", console(verl_metrics(1, **{KL: DRIFT, CLIP: 0.05})))
    yield lagging_trl("Lag in TRL, whose weights correct it", 0.99)
    spike = np.where(np.arange(STEPS) == 30, 0.08, 3e-4)
    yield single("One spike in the KL", console(verl_metrics(1, **{KL: spike})))
    yield comparison("Two arms on the same two seeds", arm("grpo", [1, 2]) | tis_arm([1, 2]))


def faulty_cases() -> Iterator[Case]:
    yield single("1: lag, and nothing corrects it", console(verl_metrics(1, **{KL: DRIFT})))
    once = np.where(np.arange(STEPS) == 5, 1e-4, 0)
    yield single(
        "1: the same, but one step clips", console(verl_metrics(1, **{KL: DRIFT, CLIP: once}))
    )
    yield lagging_trl("1: lag in TRL, whose weights vanish", np.geomspace(1, 0.01, STEPS))

    lost = {f"grpo-seed{n}.log": console(verl_metrics(n, order=1), 1) for n in (1, 2)}
    yield comparison("2: the seed misses the config", lost)
    ignored = {f"grpo-seed{n}.log": console(verl_metrics(n, order=1), n) for n in (1, 2)}
    yield comparison("2: the seed misses the data loader", ignored)
    grpo = arm("grpo", [1, 2])
    yield comparison("2: the arms' learning rates differ", grpo | tis_arm([1, 2], rate=2e-6))
    yield comparison("2: the varied setting is the same", grpo | tis_arm([1, 2], tis=False))

    stuck = [*[0] * 33, *range(33, STEPS)]
    yield single("3: one batch 33 times, console log", console(verl_metrics(1)[stuck]))
    yield with_fingerprints("3: the same, with fingerprints", stuck)
    drawn = np.random.default_rng(0).integers(0, np.arange(1, STEPS + 1))
    yield with_fingerprints("3: batches return at random", drawn.tolist())

    by_episode = console(verl_metrics(1, **{"actor/pg_loss": 1e-9}))
    yield single("4: episode-mean, said to be token-mean", by_episode, "token-mean")
    fall = np.interp(np.arange(STEPS), [0, 30, 45], [0.5, 0.7, 0.1])
    yield single("5: the score collapses", console(verl_metrics(1, **{SCORE: fall})))
    yield comparison("6: the arms ran other seeds", grpo | tis_arm([1, 3]))

    scores = {("grpo", 1): 0.70, ("grpo", 2): 0.76, ("tis", 1): 0.74, ("tis", 2): 0.75}
    files = {
        f"{name}-seed{n}.log": console(
            verl_metrics(index, order=n, **{ACCURACY: score}), n, name == "tis"
        )
        for index, ((name, n), score) in enumerate(scores.items())
    }
    rows = "".join(f"{name},{n},{score}\n" for (name, n), score in scores.items())
    case = comparison(
        "6: the winner changes with the seed", files, ["paired", "results", "tis", "grpo"]
    )
    yield case._replace(files=files | {"results": f"method,seed,value\n{rows}"})


def ours(case: Case) -> str:
    logs = [name for name in case.files if "." in name]
    audit = grpo_probe.audit(*logs, normaliser=case.normaliser)
    if found := dict.fromkeys(each.name for each in audit.checks if each.status == "found"):
        return "fails: " + ", ".join(found)
    remarks = ", ".join(dict.fromkeys(each.name for each in audit.remarks))
    return f"passes; remarks: {remarks}" if remarks else "passes"


def theirs(case: Case) -> str:
    if importlib.util.find_spec("pth") is None:
        return "not installed"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for command in case.peer:
            importlib.import_module("pth.cli").main(command)
    lines = [line.split() for line in output.getvalue().splitlines()]
    failed, warned = (
        ", ".join(sorted({words[2].rstrip(":") for words in lines if words[:1] == [level]}))
        for level in ("[FAIL]", "[WARN]")
    )
    if failed:
        return f"fails: check {failed}"
    return f"passes; warns: check {warned}" if warned else "passes"


def healthy_robot_log(rng: np.random.Generator, start: float, episodes: int) -> pl.DataFrame:
    """RLinf's metrics for a success rate that may reach its ceiling, where values repeat most."""
    steps = int(rng.choice([30, 100, 300]))
    rate = np.linspace(start, start + rng.uniform(0, 0.6), steps).clip(0, rng.choice([0.98, 1]))
    success = rng.binomial(episodes, rate) / episodes
    columns = {"env/success_once": success, "env/return": success, "env/reward": success / 240}
    if rng.random() < 0.5:  # as its console rounds them
        columns = {name: each.round(3 + (name == "env/reward")) for name, each in columns.items()}
    return pl.DataFrame(columns | {"env/episode_len": 240.0}).with_row_index("step")


def count_false_alarms(pairs: int) -> None:
    rng, alarms, remarks = np.random.default_rng(0), 0, 0
    for _ in range(pairs):
        start, episodes = rng.uniform(0, 1), int(rng.choice([16, 64, 128, 512]))
        for name in "seed1.csv", "seed2.csv":
            healthy_robot_log(rng, start, episodes).write_csv(name)
        audit = grpo_probe.audit("seed1.csv", "seed2.csv")
        alarms, remarks = alarms + (not audit.passed), remarks + bool(audit.remarks)
    print(f"\nOf {pairs} pairs of healthy RLinf logs, {alarms} failed and {remarks} had a remark.")


def write_examples(folder: Path) -> None:
    """The logs of the examples in docs/watch.md."""
    folder.mkdir(parents=True, exist_ok=True)
    lagging = {"lagging.log": console(verl_metrics(1, **{KL: DRIFT}))}
    for name, text in (lagging | arm("grpo", [1, 2]) | tis_arm([1, 2])).items():
        (folder / name).write_text(text)


def main(pairs: int = 1000, examples: Path | None = None) -> None:
    if examples:
        write_examples(examples)
        return
    for title, cases in ("Healthy logs", healthy_cases()), ("Check and fault", faulty_cases()):
        print(f"\n| {title} | `audit` | `pth` |\n|---|---|---|")
        for case in cases:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                for name, text in case.files.items():
                    Path(name).write_text(text)
                print(f"| {case.title} | {ours(case)} | {theirs(case)} |")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        count_false_alarms(pairs)


if __name__ == "__main__":
    tyro.cli(main)
