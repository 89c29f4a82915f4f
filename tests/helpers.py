import json
from pathlib import Path

import polars as pl
import pytest

import grpo_probe
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.plan.execution import UNUSED_BY
from grpo_probe.probe.plan.plan_file import load_settings
from grpo_probe.probe.rollout.episode import jobs_of
from grpo_probe.probe.rollout.stack import open_stack
from grpo_probe.probe.store.reading import load_runs
from grpo_probe.probe.table import CellInfo, Table, row_schema

TESTS = Path(__file__).parent
ROOT, TOYS = TESTS.parent, TESTS / "toys"


def toy(policy="Plain", env="Reach", **settings):
    """The settings of a small plan on the toy stack."""
    return {
        "policy": policy if ":" in policy else f"{TOYS}/policies.py:{policy}",
        "env": env if ":" in env else f"{TOYS}/envs.py:{env}",
        "seeds": "0-4",
        "draws": 4,
        "effect": 0.1,
        "batch_width": 4,
        "workers": 1,
    } | settings


def flags(settings):
    return [
        str(word)
        for key, value in settings.items()
        if value is not None
        for word in (f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value]))
    ]


def verify(**settings):
    """Verify the settings of a run, without those that do nothing there."""
    return grpo_probe.verify(**{k: v for k, v in settings.items() if k not in UNUSED_BY["verify"]})


def by_key(rows):
    """A suite's rows have their task at the end of the key."""
    return {
        (row["cell"], row["seed"], row["draw"], *[row.get("task")] * _has_task(row)): row
        for row in rows
    }


def _has_task(row):
    return list(row)[1] == "task"


def stored_rows(folder):
    lines = (folder / "rows.jsonl").read_text().splitlines()
    rows = by_key(map(json.loads, lines))
    assert len(rows) == len(lines)
    return rows


def stored_vectors(folder):
    return {
        (cell, method, key): vector.tobytes()
        for cell, of_cell in load_runs(folder).vectors.items()
        for method, vectors in of_cell.items()
        for key, vector in vectors.items()
    }


def roll_out(**settings):
    """Every row of a plan, hedges included, without a run folder."""
    plan, execution = load_settings(None, settings)
    with open_stack(plan, execution) as stack:
        jobs = jobs_of(stack.frozen.cells, plan.starts)
        return by_key(episode.row() for episode in stack.runner.run(jobs))


def rows_of(groups, cell="c", **columns):
    """Rows from a list of each seed's rewards. Other columns are nested alike, or one value."""
    return [
        {"cell": cell, "seed": seed, "draw": draw, "reward": reward}
        | {
            name: value[seed][draw] if isinstance(value, list) else value
            for name, value in columns.items()
        }
        for seed, rewards in enumerate(groups)
        for draw, reward in enumerate(rewards)
    ]


def read_rows(rows, cells=None, effect=1.0):
    frame = pl.DataFrame(rows, schema=row_schema(None))
    return analyse(Table(frame, cells or [CellInfo("c")]), effect).reads


def codes(advice):
    return [reason.code for reason in advice.coded_reasons]


def by_code(notes):
    return {note.code: note for note in notes}


def faulty_env(name):
    return f"{TOYS}/faulty_envs.py:{name}"


def faulty_policy(name):
    return f"{TOYS}/faulty_policies.py:{name}"


def needs(available, what):
    return pytest.mark.skipif(not available(), reason=f"needs {what}")


def on_the_rail(head, env="Rail", arguments=(), **settings):
    """The settings of a quick plan on the cart of toys/goal_envs.py."""
    heads = [f"{TOYS}/goal_heads.py:{each}" for each in head.split()]
    stack = {"policy": heads, "env": f"{TOYS}/goal_envs.py:{env}", "env_kwargs": dict(arguments)}
    quick = {"std_scales": 1.0, "batch_width": 64, "workers": 1, "skip_oracles": True}
    return stack | quick | settings
