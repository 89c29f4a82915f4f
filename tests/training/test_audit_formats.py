"""The same run, as each trainer prints it and each tracker exports it."""

import json

import numpy as np
import polars as pl
import pytest

import grpo_probe

STEPS = 30


def successes(stuck=True, seed=0):
    rates = np.random.default_rng(seed).binomial(128, 0.47, STEPS) / 128
    if stuck:
        rates[9:21] = [0.375, *[0.53125] * 10, 0.390625]
    return rates


def rlinf(rates):
    columns = {"env/success_once": rates, "env/return": rates, "env/reward": rates / 200}
    constants = {"env/episode_len": 200.0, "train/actor/clip_fraction": 0.0}
    kl = {"train/actor/approx_kl": np.geomspace(1e-5, 0.1, len(rates))}
    return pl.DataFrame(columns | constants | kl).with_row_index("step")


def long(log, name="tag"):
    return log.unpivot(index="step", variable_name=name)


def verl_lines(rates, prefix="", spell="{:.3f}".format):
    return "".join(
        f"{prefix}epoch 0, step {step}\n{prefix}step:{step} - actor/pg_clipfrac:{spell(0.0)} - "
        f"critic/score/mean:{spell(rate)} - timing/acc&trunc_filter:{spell(step / 7)}\n"
        for step, rate in enumerate(rates.tolist())
    )


def rlinf_tables(rates):
    return "".join(
        f"├─── Metric Table ───┤\n│ Global Step: {step:4d}/30 │ Progress: █░ │  3.3%  │\n"
        f"├─── Environment ───┤\n│episode_len=200.0  │success_once={rate:.3f}  │   │\n"
        f"├─── Evaluation ───┤\n│success_once={step / 31:.3f}  │   │   │\n"
        for step, rate in enumerate(rates)
    )


FORMS = {
    "wide.jsonl": lambda r: rlinf(r).write_ndjson(),
    "wandb.csv": lambda r: (
        rlinf(r).rename(lambda n: n if n == "step" else f"pi0 - {n}").write_csv()
    ),
    "long.csv": lambda r: (
        long(rlinf(r)).rename({"step": "raw_step"}).with_columns(round=pl.col("raw_step") + 1)
    ).write_csv(),
    "long.jsonl": lambda r: long(rlinf(r), "metric").reverse().write_ndjson(),
    "mlflow.csv": lambda r: long(rlinf(r), "key").with_columns(run_id=pl.lit("f3a")).write_csv(),
    "run-pi0-tag-env_success_once.csv": lambda r: (
        rlinf(r).select(**{"Wall time": 1.7e9}, Step="step", Value="env/success_once").write_csv()
    ),
    "metrics.log": rlinf_tables,
    "verl.log": verl_lines,
    "ray.out": lambda r: verl_lines(r, "\r 3%|▎ | 1/30 \x1b[36m(main_task pid=7, ip=a)\x1b[0m "),
    "numpy.txt": lambda r: verl_lines(r, "[INFO] ", "np.float64({})".format),
    "simplevla.log": lambda r: (
        "# Log started\n"
        + "".join(
            f"2025-01-01T10:00:00.5\t{step}\t{json.dumps({'critic/score/mean': 5 * rate})}\n"
            for step, rate in enumerate(r)
        )
    ),
}


def reuse(*paths):
    checks = grpo_probe.audit(*paths).checks
    return [(check.status, check.steps) for check in checks if check.name == "batch-reuse"]


@pytest.mark.parametrize("name", FORMS)
def test_a_reused_batch_is_found_in_every_form(tmp_path, name):
    for stuck, expected in (True, ("found", [10, 19])), (False, ("clear", [])):
        (tmp_path / name).write_text(FORMS[name](successes(stuck)), "utf-8")
        assert reuse(tmp_path / name) == [expected]


def test_a_stray_byte_does_not_hide_a_logs_tables(tmp_path):
    (tmp_path / "metrics.log").write_bytes(b"caf\xe9\n" + rlinf_tables(successes()).encode())
    assert reuse(tmp_path) == [("found", [10, 19])]


@pytest.mark.parametrize("shape", [long, lambda log: log])
@pytest.mark.parametrize(("column", "labels"), [("run", ["a", "b"]), ("seed", [1, 2])])
def test_stacked_runs_are_kept_apart(tmp_path, shape, column, labels):
    logs = shape(rlinf(successes())), shape(rlinf(successes(False, seed=1)))
    both = [log.with_columns(pl.lit(n).alias(column)) for log, n in zip(logs, labels, strict=True)]
    pl.concat(both).write_csv(tmp_path / "a.csv")
    assert reuse(tmp_path / "a.csv") == [("found", [10, 19]), ("clear", [])]


def test_files_join_by_run_unless_they_disagree(tmp_path):
    def export(name, log, metric):
        rows = long(log.select("step", metric)).with_columns(run=pl.lit("."))
        rows.write_csv(tmp_path / name)
        return tmp_path / name

    first = export("a.csv", rlinf(successes()), "env/return")
    assert len(reuse(first, export("b.csv", rlinf(successes()), "env/episode_len"))) == 1
    other = export("c.csv", rlinf(successes(False)), "env/return")
    assert reuse(first, other) == [("found", [10, 19]), ("clear", [])]


def test_a_robot_at_its_ceiling_raises_no_alarm(tmp_path):
    for rates in np.ones(STEPS), np.r_[successes(False), np.ones(STEPS)]:
        rlinf(rates).write_csv(tmp_path / "a.csv")
        audit = grpo_probe.audit(tmp_path / "a.csv")
        assert audit.passed and "approx_kl comes from the ratio" in audit.checks[0].detail


def test_a_folder_gives_its_last_checkpoint(tmp_path):
    for step, stuck in (9, False), (30, True):
        history = [{"step": n, "reward": rate} for n, rate in enumerate(successes(stuck))]
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))
    assert reuse(tmp_path) == [("found", [10, 19])]
    assert reuse(tmp_path / "checkpoint-9") == [("clear", [])]


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("trl.log", "Loading\n8%| 1/12{'loss': '0.02', 'epoch': '0.001'}\n", "trainer_state.json"),
        ("trl.txt", "{'loss': 0.02, 'reward': 0.5, 'epoch': 0.1}\n" * 2, "trainer_state.json"),
        ("crashed.log", "[INFO] Loading\nKilled\n", "finished some steps"),
        ("a.log", '2025-01-01T10:00\t1\t{"reward": }\n', "mend or delete"),
        ("pi0.csv", "Wall time,Step,Value\n1,1,0.5\n", "add a tag column"),
        ("a.csv", "tag,value\nenv/return,0.5\n", "column of steps"),
        ("a.csv", "tag,step,value\nnote,1,ok\nenv/return,1,high\n", "line 3: value 'high'"),
        ("events.out.tfevents.1", "\0", "export its scalars"),
    ],
)
def test_a_refusal_names_the_file_and_the_fix(tmp_path, name, text, fix):
    (tmp_path / name).write_text(text)
    with pytest.raises(grpo_probe.InputError, match=f"{name}.*{fix}"):
        grpo_probe.audit(tmp_path / name)


def test_a_folder_without_a_log_is_refused(tmp_path):
    with pytest.raises(grpo_probe.InputError, match="name the log itself"):
        grpo_probe.audit(tmp_path)
