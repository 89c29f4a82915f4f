"""A user's env reaches the analysis through the same seam as the bundled task."""

import json

import numpy as np
import pytest

import grpo_probe
from grpo_probe.charts.summary import spread_table
from grpo_probe.sim.diagnostics import TAKEN_NAMES
from tests.helpers import TOYS, flags, stored_rows, toy

SPILLS = f"{TOYS}/envs.py:Spills"
TRACE = {"name": "a", "column": "spilt", "ticks_per_second": 1, "label": "a"}


@pytest.mark.real_figures
def test_an_envs_own_units_events_cautions_and_trace_are_reported(cli, tmp_path):
    status, out, _ = cli("run", *flags(toy(env=SPILLS, reward="gain_ml", seeds="0-9", out="run")))
    rows = list(stored_rows(tmp_path / "run").values())
    spills = sum(row["spilt"] for row in rows)
    reads = grpo_probe.read(tmp_path / "run")
    cell = reads.cells["sampled"]
    assert status == 0 and 0 < spills == cell.guards.spills < len(rows)
    assert cell.event_rates == {"spills": spills / len(rows)} and cell.variance.spills > 0.9
    distances = [[row["distance"] for row in rows if row["seed"] == seed] for seed in range(10)]
    assert cell.guards.distance_std == pytest.approx(np.median(np.std(distances, axis=1)))
    assert reads.unit == "ml" and "spills are left out. Go gently." in out
    assert (tmp_path / "run/figures/level.png").exists() and not reads.warnings
    assert "knock" not in reads.model_dump_json() and "tipped" not in out


def test_an_envs_own_guard_makes_the_run_invalid(tmp_path):
    reads = grpo_probe.run(**toy(env=SPILLS, env_kwargs={"cracked_at": 3}, out=tmp_path))
    assert reads.verdict.decision == "invalid"
    assert reads.verdict.reasons[1].text == "The cup is cracked. It happened at seed 3."


def test_no_declared_name_can_stand_in_for_a_built_in_guard_or_column(bundled_run):
    reads, declared = grpo_probe.read(bundled_run), {"reset_strikes", "knocked_away", "tipped"}
    names = [guard.name for guard in reads.guards] + spread_table(reads)[0]
    names = {name.removesuffix(" [95%]").replace("-", "_").replace(" ", "_") for name in names}
    cannot_be_declared = {name for name in names if not name.isidentifier()}
    assert names - TAKEN_NAMES - cannot_be_declared == declared


def test_a_column_that_no_episode_has_gets_a_warning(tmp_path):
    declared = {"events": {"spills": {"column": "splt", "above": 0}}}
    reads = grpo_probe.run(**toy(env=SPILLS, env_kwargs={"declared": declared}, out=tmp_path))
    assert reads.warnings[0].figures["columns"] == ["splt"]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"events": {"spills": {"column": "spilt"}}}, "['spills'] is wrong: give below"),
        ({"events": {"other": {"column": "spilt", "above": 0}}}, "'other' is taken"),
        ({"events": {"mean": {"column": "spilt", "above": 0}}}, "'mean' is taken"),
        ({"spreads": {"action-units": "spilt"}}, "'action_units' is taken"),
        ({"spreads": {"Spills": "spilt"}}, "['Spills'] is wrong: write a name in lower case"),
        ({"trace": TRACE | {"last": "spilt"}}, "'spilt' holds a list"),
        ({"trace": TRACE | {"last": "distnce"}}, "did you mean 'distance'"),
        ({"evnts": {}}, "metadata['grpo_probe']['evnts']"),
    ],
)
def test_a_wrong_declaration_names_the_field(cli, declared, message):
    settings = toy(env=SPILLS, env_kwargs=f"declared={json.dumps(declared)}")
    status, _, err = cli("run", *flags(settings))
    assert status == 2 and message in err
