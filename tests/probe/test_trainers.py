"""The keys and formulas are those of RLinf at a3816b5, and of SimpleVLA-RL at 7c51662."""

import json
import math
import shlex
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

import grpo_probe
from grpo_probe.charts.words.hand_off import hand_off_in_words
from grpo_probe.decoders import flow
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.advice.decide import decide
from grpo_probe.probe.analysis.advice.hand_off import expected_rounds
from grpo_probe.probe.analysis.advice.reasons import about_the_trainer
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.analysis.results import Choice, Learnability
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.plan_file import load_settings, plan_template, settings_over
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.cell_planning import Traits, heads_left_out, plan_cells
from grpo_probe.probe.table import CellInfo, Table, row_schema
from grpo_probe.probe.trainers import TRAINERS
from tests.helpers import TOYS, rows_of, toy
from tests.probe.analysis.test_advice import SURE, evidence_on, read

BUNDLED = {"ar": Traits("token"), "flow": Traits("flow"), "student": Traits("student")}
# Of eight draws, these many succeed. Both filters keep the three in the middle.
OUTCOMES = [[1.0] * wins + [0.0] * (8 - wins) for wins in (0, 0, 1, 4, 7, 8)]
RLINF_GROUPS = ["algorithm.group_size=8", "env.train.group_size=8"]
RLINF_FILTER = [
    "algorithm.filter_rewards=True",
    "algorithm.rewards_lower_bound=0.1",
    "algorithm.rewards_upper_bound=0.9",
    "env.train.reward_coef=1.0",
]


def stored(cell, rewards=OUTCOMES, ticks=5, rows=None, heads=BUNDLED, **settings):
    """The table of a run in which this cell got these rewards."""
    plan = Plan(**{"env": "Toy-v0", "seeds": "0-5", "effect": 0.1, "cells": cell} | settings)
    ticks = {cell: ticks} if ticks else {}
    frozen = FrozenPlan(
        plan=plan, cells=plan_cells(plan, heads), provenance={}, ticks_per_replan=ticks
    )
    return Table.of(rows or rows_of(rewards, cell), frozen)


def imported(rewards, **columns):
    return Table(
        pl.DataFrame(rows_of(rewards, **columns), schema=row_schema(None)), [CellInfo("c")]
    )


def test_a_trainer_gives_its_own_cells_and_says_what_it_leaves_out():
    rlinf, simplevla = Plan(trainer="rlinf"), Plan(trainer="simplevla")
    assert [cell.name for cell in plan_cells(rlinf, BUNDLED)] == [
        *("ar-greedy", "flow-euler4", "ar-t1.6", "flow-onestep0.5", "flow-onestep0.3")
    ]
    assert [cell.name for cell in plan_cells(simplevla, BUNDLED)] == ["ar-greedy", "ar-t1.6"]
    assert list(heads_left_out(rlinf, BUNDLED)) == ["student"]
    assert heads_left_out(simplevla, BUNDLED)["flow"] == "SimpleVLA-RL trains only token heads"
    assert not heads_left_out(Plan(), BUNDLED)


@pytest.mark.parametrize(
    ("settings", "heads", "message"),
    [
        ({"trainer": "simplevla"}, {"flow": Traits("flow")}, "trains only token heads"),
        ({"trainer": "rlinf"}, {"p.py:f": Traits("plain")}, "it gives only actions"),
        ({"trainer": "rlinf"}, {"a/b": Traits("flow", checkpoint="smolvla")}, "no smolvla model"),
        ({"trainer": "rlinf", "cells": "student-euler1"}, BUNDLED, "student cannot be probed"),
        ({"trainer": "rlinf", "action_noise": 0.1}, BUNDLED, "action-noise: no trainer"),
        ({"trainer": "verl"}, BUNDLED, "trainer: must be 'rlinf' or 'simplevla'"),
    ],
)
def test_what_a_trainer_cannot_train_is_refused(settings, heads, message):
    with pytest.raises(InputError, match=message):
        plan_cells(Plan.checked(settings), heads)


def test_what_the_user_gives_wins_even_at_our_own_default(tmp_path):
    (path := tmp_path / "plan.toml").write_text(plan_template())
    assert load_settings(path, {"trainer": "rlinf"})[0] == Plan(trainer="rlinf")
    path.write_text('trainer = "rlinf"\nflow-steps = 10')
    plan, _ = load_settings(path, {"solver": "sde"})
    assert (plan.solver, plan.flow_steps, plan.temperatures) == ("sde", 10, (1.6,))
    assert settings_over(plan, {})[0] == settings_over(plan, {"trainer": "rlinf"})[0] == plan


def test_a_stored_plans_defaults_give_way_to_a_new_trainer():
    plan, _ = settings_over(Plan(flow_steps=3), {"trainer": "rlinf"})
    assert plan == Plan(trainer="rlinf", flow_steps=3)


@pytest.mark.parametrize("step", range(4))
def test_our_steps_are_rlinfs_weighted_sums_of_the_two_predicted_ends(step):
    x, v = torch.randn(2, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    t, after, level = 1 - step / 4, 0.75 - step / 4, 0.5
    data, noise = x - t * v, x + (1 - t) * v
    sigma = level * math.sqrt(t / (1 - min(t, 0.75)))
    angle = math.pi * level / 2
    for take_step, weight, std in (
        (flow.sde_step, after - sigma**2 / (8 * t), sigma / 2),
        (flow.cps_step, after * math.cos(angle), after * math.sin(angle)),
    ):
        ours = take_step(x, v, step, 4, level)
        assert torch.allclose(ours.mean, (1 - after) * data + weight * noise)
        assert ours.std == pytest.approx(std)


@pytest.mark.parametrize(
    ("solver", "method", "is_joint"),
    [("onestep", "flow_sde", False), ("sde", "flow_sde", True), ("cps", "flow_cps", True)],
)
def test_rlinfs_keys_for_a_flow_head(solver, method, is_joint):
    reads = analyse(stored(cell := f"flow-{solver}0.5", trainer="rlinf", solver=solver)).reads
    assert reads.trainer_overrides[cell] == [
        *RLINF_GROUPS,
        f"actor.model.openpi.noise_method={method}",
        f"+actor.model.openpi.joint_logprob={is_joint}",
        "actor.model.openpi.noise_level=0.5",
        "actor.model.num_steps=4",
        "actor.model.num_action_chunks=5",
        *RLINF_FILTER,
    ]
    assert len(reads.hand_off.cells[cell].differences) == is_joint and not reads.warnings


def test_each_trainers_keys_and_cost_for_a_token_head():
    table = stored("ar-t1.6", ticks=8)
    rlinf, simplevla = (analyse(table, trainer=name).reads for name in ("rlinf", "simplevla"))
    assert rlinf.trainer_overrides["ar-t1.6"] == [
        *RLINF_GROUPS,
        "rollout.sampling_params.do_sample=True",
        "rollout.sampling_params.temperature_train=1.6",
        "rollout.sampling_params.top_k=0",
        "rollout.sampling_params.top_p=1.0",
        "actor.model.num_action_chunks=8",
        *RLINF_FILTER,
    ]
    assert simplevla.trainer_overrides["ar-t1.6"] == [
        "data.n_samples=8",
        "actor_rollout_ref.rollout.temperature=1.6",
        "actor_rollout_ref.model.action_chunks_len=8",
        "data.filter_accuracy=True",
        "data.accuracy_lower_bound=0.1",
        "data.accuracy_upper_bound=0.9",
    ]
    masked, resampled = (reads.hand_off.cells["ar-t1.6"] for reads in (rlinf, simplevla))
    assert (masked.kept, masked.rollouts_per_batch, masked.rollouts_in_rounds) == (0.5, 1024, None)
    assert (resampled.kept, resampled.rollouts_per_batch) == (0.5, 1024)
    assert resampled.rollouts_in_rounds == 1262  # two rounds fall short 46.5% of the time
    assert not masked.differences and not resampled.differences
    plain = analyse(table).reads
    assert not plain.trainer_overrides and hand_off_in_words(plain) is None


@pytest.mark.parametrize("kept", [0.05, 0.3, 0.9, 1.0])
def test_the_rounds_match_a_simulation_of_resampling(kept):
    passed = np.random.default_rng(0).binomial(64, kept, (4000, 60)).cumsum(axis=1)
    assert expected_rounds(kept) == pytest.approx((passed < 64).sum(axis=1).mean() + 1, rel=0.01)


def test_rlinf_filters_on_the_mean_return_and_simplevla_on_success():
    # Half of the groups are mixed. One mean return, 0.1 + 0.25, lies between 0.1 and 0.9.
    shaped = [
        [2 * each + (0.1 if seed == 2 else 1) for each in group]
        for seed, group in enumerate(OUTCOMES)
    ]
    table = imported(shaped, success=[list(map(bool, group)) for group in OUTCOMES])
    rlinf, simplevla = (analyse(table, 1, trainer=name).reads for name in ("rlinf", "simplevla"))
    assert rlinf.hand_off.cells["c"].kept == pytest.approx(1 / 6)
    assert rlinf.trainer_overrides["c"] == [
        *RLINF_GROUPS,
        "algorithm.filter_rewards=False",
    ]
    assert rlinf.hand_off.cells["c"].rollouts_per_batch == 512
    assert simplevla.hand_off.cells["c"].kept == 0.5
    for reads in rlinf, simplevla:
        assert not reads.hand_off.reward_is_success
    unknown = analyse(imported(shaped), 1, trainer="simplevla").reads
    assert unknown.hand_off.cells["c"].kept is None and hand_off_in_words(unknown).cell == "c"


def test_a_table_that_pays_five_for_a_success_gets_no_sampler_and_a_warning(cli, tmp_path):
    rows = pl.DataFrame(rows_of([[5 * each for each in group] for group in OUTCOMES]))
    rows.write_csv(tmp_path / "t.csv")
    result = cli("read", "t.csv", "--trainer", "rlinf", "--json")
    reads = json.loads(result.out)
    assert reads["trainer_overrides"] == {"c": [*RLINF_GROUPS, *RLINF_FILTER]}
    assert reads["hand_off"]["cells"]["c"]["kept"] == 0.5
    assert "A table does not say how its rows were sampled" in result.err


def test_rows_that_were_sampled_another_way_get_a_warning():
    reads = analyse(stored("flow-sde0.5", ticks=30), trainer="rlinf").reads
    differences = reads.hand_off.cells["flow-sde0.5"].differences
    assert len(differences) == 3 and reads.warnings[0].figures["by"].keys() == differences.keys()
    older = analyse(stored("ar-t1.6", ticks=None), trainer="simplevla").reads
    assert older.hand_off.cells["ar-t1.6"].ticks_per_replan is None and len(older.warnings) == 1


def test_cells_that_the_trainer_cannot_run_get_no_overrides():
    reads = analyse(stored("flow-sde0.5", [OUTCOMES[3]] * 6), trainer="simplevla").reads
    assert list(reads.hand_off.left_out) == ["flow-sde0.5"]
    evidence = evidence_on(
        {"c": {"grpo": read(9, SURE)}}, trainer=TRAINERS["simplevla"], refused={"c": "why"}
    )
    (note,) = about_the_trainer(evidence, decide(evidence).order)
    assert note.code == "trainer-cannot-train"
    assert not reads.trainer_overrides and hand_off_in_words(reads).cell is None
    wide = stored("gaussian-std2.0", heads={"g": Traits("gaussian")})
    assert "no key" in analyse(wide, trainer="rlinf").reads.hand_off.left_out["gaussian-std2.0"]


def test_a_stored_run_of_a_model_that_the_trainer_lacks_gets_no_overrides():
    table = stored("flow-sde0.5", heads={"p": Traits("flow", checkpoint="smolvla")})
    frozen = FrozenPlan.model_validate_json(table.frozen.model_dump_json())
    reads = analyse(Table.of(table.rows.to_dicts(), frozen), trainer="rlinf").reads
    assert reads.hand_off.left_out == {"flow-sde0.5": "RLinf has no smolvla model"}
    assert not reads.trainer_overrides


def test_lerobot_evals_files_give_a_task_filter_and_no_group_size(tmp_path):
    for draw in range(2):
        outcomes = {0: [True] * 6, 4: [(start + draw) % 2 == 0 for start in range(6)]}
        tasks = [
            {"task_group": "libero_goal", "task_id": task, "metrics": {"successes": successes}}
            for task, successes in outcomes.items()
        ]
        (tmp_path / f"{draw}.json").write_text(json.dumps({"per_task": tasks}))
    reads = grpo_probe.read(*sorted(tmp_path.glob("*.json")), reward="success", trainer="rlinf")
    (overrides,) = reads.trainer_overrides.values()
    assert overrides == [*RLINF_FILTER, "+env.train.task_id_filter=[0,4]"]  # 0 is solved


def test_a_suite_gets_a_task_filter_if_the_trainer_has_one():
    def suite(key):
        rewards = {"0": [OUTCOMES[3]] * 6, "1": [OUTCOMES[5]] * 6, "3": [OUTCOMES[3]] * 6}
        rewards["2"] = [[0.0] * len(OUTCOMES[3])] * 6
        rows = [row for task in rewards for row in rows_of(rewards[task], "ar-t1.6", task=task)]
        return stored("ar-t1.6", rows=rows, ticks=8, suite=f"{key}=0,1,2,3")

    rlinf = analyse(suite("task_id"), trainer="rlinf").reads
    assert not hand_off_in_words(rlinf).overrides  # only an advised cell gets them
    advice = rlinf.advice.model_copy(update={"order": [Choice(cell="ar-t1.6", method="grpo")]})
    printed = hand_off_in_words(rlinf.model_copy(update={"advice": advice})).overrides
    assert printed[-1] == "'+env.train.task_id_filter=[0,1,3]'"
    assert shlex.split(" ".join(printed)) == rlinf.trainer_overrides["ar-t1.6"]
    assert rlinf.hand_off.cells["ar-t1.6"].kept == pytest.approx(2 / 3)
    for key, trainer in ("task_id", "simplevla"), ("level", "rlinf"):
        reads = analyse(suite(key), trainer=trainer).reads
        assert reads.hand_off.cells["ar-t1.6"].kept == pytest.approx(2 / 4)
        assert not reads.hand_off.task_ids and hand_off_in_words(reads).sentences
    one = stored("ar-t1.6", env="lerobot:libero", env_kwargs={"task_id": 4})
    assert analyse(one, trainer="rlinf").reads.hand_off.task_ids == [4]


@pytest.mark.parametrize(("p", "method"), [(0.01, "grpo"), (0.5, "fpo")])
def test_the_advice_puts_grpo_first_or_says_that_it_does_not(p, method):
    size = {"groups": 6, "seeds": 6, "episodes": 48, "varied_groups": 3}
    found = {
        "grpo": Learnability(z=2, p=p, finding="unsure", **size),
        "fpo": Learnability(z=6, p=1e-6, finding="learnable", **size),
    }
    evidence = evidence_on({"c": found}, trainer=TRAINERS["rlinf"])
    order = decide(evidence).order
    assert order[0].method == method
    said = [note.code for note in about_the_trainer(evidence, order)]
    assert said == (["trainer-has-another-method"] if method == "fpo" else [])
    assert evidence.unsettled == ["c"] * (method == "fpo")  # more seeds might yet support GRPO


def test_a_cell_that_never_succeeds_never_fills_a_batch():
    reads = analyse(stored("flow-onestep0.5", [[0.0] * 8] * 6, trainer="rlinf")).reads
    batch = reads.hand_off.cells["flow-onestep0.5"]
    assert (batch.kept, batch.rollouts_per_batch) == (0, None) and hand_off_in_words(reads).cell


def test_an_invalid_run_gets_no_overrides():
    table = stored("ar-t1.6", trainer="rlinf")
    broken = table.rows.with_columns(failure=pl.when(pl.col("draw") < 2).then(pl.lit("NaN")))
    reads = analyse(replace(table, rows=broken)).reads
    assert reads.advice.decision == "invalid" and not reads.trainer_overrides


def test_a_run_for_a_trainer_resumes_and_trains(tmp_path):
    policies = ["ar", "flow", "student"]
    small = {"seeds": "0", "draws": 2, "episode_seconds": 0.5, "batch_width": 2}
    quick = {"workers": 1, "skip_oracles": True}
    run = tmp_path / "run"
    grpo_probe.run(trainer="rlinf", policy=policies, learnability="off", out=run, **small, **quick)
    reads = grpo_probe.run(run, seeds="0-1", learnability="off", **quick)
    ticks = {name: cell.ticks_per_replan for name, cell in reads.hand_off.cells.items()}
    assert ticks.items() >= {("ar/ar-t1.6", 8), ("flow/flow-onestep0.5", 5)}
    assert list(reads.hand_off.left_out) == ["student"]
    rows = pl.read_ndjson(run / "rows.jsonl").select("cell", "replans").unique().rows()
    assert {("ar/ar-greedy", 2), ("flow/flow-euler4", 3), ("flow/flow-onestep0.5", 3)} <= set(rows)
    brief = {"cell": "flow/flow-onestep0.5", "steps": 1, "groups": 1, "held_out_seeds": 10}
    # As in the overrides, the filter on success is off unless success is the reward.
    for reward, preset in (None, "verl"), ("success", "rlinf"):
        out = tmp_path / preset
        grpo_probe.train(run, out=out, reward=reward, skip_anchor=True, **brief, **quick)
        assert json.loads((out / "training.json").read_text())["settings"]["preset"] == preset


def test_a_chunk_that_is_shorter_than_the_trainers_runs_whole(tmp_path):
    policy = [f"{TOYS}/policies.py:{name}" for name in ("Flow", "Plain")]
    settings = toy(seeds="0-1", draws=2, learnability="off") | {"policy": policy}
    reads = grpo_probe.run(trainer="rlinf", out=tmp_path, **settings)
    assert "actor.model.num_action_chunks=4" in reads.trainer_overrides["Flow/flow-onestep0.5"]
    assert list(reads.hand_off.left_out) == ["Plain"]
    assert all(each.status != "failed" for each in reads.oracles) and reads.oracles
