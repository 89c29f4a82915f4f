"""The user's own RLinf config. tests/rlinf tries the overrides on RLinf's own checks."""

import shutil
import sys
from dataclasses import replace

import pytest

import grpo_probe
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.plan_file import load_settings, settings_over
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout.cell_planning import Traits, plan_cells
from grpo_probe.probe.store.migrations import plan_as_it_began
from grpo_probe.probe.table import Table
from grpo_probe.probe.trainers import load_trainer_config
from grpo_probe.probe.trainers.rlinf.composing import composed
from tests.helpers import TESTS, TOYS, codes, rows_of, toy

OUTCOMES = [[1.0] * wins + [0.0] * (8 - wins) for wins in (0, 0, 1, 4, 7, 8)]


@pytest.fixture
def checkpoint(tmp_path):
    """It has openpi's layout, and no test here loads it."""
    (stats := tmp_path / "my sft/physical-intelligence/libero").mkdir(parents=True)
    (stats / "norm_stats.json").touch()
    return tmp_path / "my sft"


@pytest.fixture
def config(tmp_path, checkpoint):
    """It returns the config's path, after any replacements of its text."""
    path = shutil.copytree(TESTS / "probe/rlinf_config", tmp_path / "rlinf_config") / "grpo.yaml"

    def edited(*pairs):
        text = path.read_text().replace("/models/sft", str(checkpoint))
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        path.write_text(text)
        return path

    return edited


def reads_of(path, checkpoint_type="openpi", **flags):
    """Those of a run of the config's plan, with made-up outcomes."""
    plan, execution = load_settings(None, {"trainer_config": path, "seeds": "0-5"} | flags)
    cells = plan_cells(plan, {plan.policy[0]: Traits("flow", checkpoint=checkpoint_type)})
    length = plan.max_ticks or plan.env_kwargs["episode_length"]
    frozen = FrozenPlan(
        plan=plan, cells=[replace(c, last_tick=length) for c in cells], provenance={}
    )
    outcomes = [(each * 2)[: plan.draws] for each in OUTCOMES]
    rows = [row for t in plan.tasks for row in rows_of(outcomes, cells[1].name, task=t)]
    rows = [row | {"success": row["reward"] == 1} for row in rows]
    config = load_trainer_config(execution.trainer_config)
    return analyse(replace(Table.of(rows, frozen), trainer_config=config)).reads


def overrides_in(reads):
    assert reads.trainer_overrides, (reads.advice.coded_reasons, reads.hand_off)
    (overrides,) = reads.trainer_overrides.values()
    return overrides


def test_the_plan_is_what_the_config_would_train(config, checkpoint):
    plan, _ = load_settings(None, {"trainer_config": (path := config())})
    assert (plan.policy, plan.env, plan.suite) == (
        (str(checkpoint),),
        "libero",
        {"task_id": [0, 1]},
    )
    assert plan.env_kwargs == {"task": "libero_spatial", "episode_length": 240} | {
        "settling_ticks": 15,
        "opens_gripper": False,
        "observation_height": 128,
        "observation_width": 128,
    }
    sampler = plan.solver, plan.flow_steps, plan.noise_levels, plan.ticks_per_replan, plan.draws
    assert sampler == ("onestep", 3, (0.3,), 10, 8)
    assert (plan.trainer, plan.reward, plan.effect) == ("rlinf", "success", 0.1)
    assert plan.model_settings == {"config_name": "pi05_libero", "train_expert_only": True}
    read = load_trainer_config(path)
    assert (read.train_episodes, read.success_band, read.notes) == (40 * 64 * 8, (0.2, 0.8), [])
    assert "this" not in sys.modules  # the package on its search path


def test_a_flag_wins_over_the_config(config):
    flags = {"draws": 4, "env_kwargs": ["task_id=3"], "reward": "return"}
    plan, _ = load_settings(None, {"trainer_config": config()} | flags)
    assert (plan.draws, plan.suite, plan.effect) == (4, {}, None)
    assert (plan.env_kwargs["task_id"], plan.env_kwargs["episode_length"]) == (3, 240)
    plan, _ = load_settings(None, {"trainer_config": config(), "env": "Toy-v0"})
    assert (plan.env_kwargs, plan.suite, plan.max_ticks) == ({}, {}, 240)


def test_a_config_that_was_probed_as_it_stands_needs_no_overrides(config):
    reads = reads_of(config())
    assert overrides_in(reads) == []
    (batch,) = reads.hand_off.cells.values()
    assert (batch.kept, batch.differences) == (pytest.approx(1 / 6), {})  # by its own bounds


@pytest.mark.parametrize("chunk", [5, 7, 8, 16, 24, 40, 48])
@pytest.mark.parametrize("draws", [6, 8, 16])
def test_the_overrides_keep_to_the_actors_rule_on_its_batch(config, chunk, draws):
    reads = reads_of(path := config(), ticks_per_replan=chunk, draws=draws)
    result = composed(path, overrides_in(reads))
    env = result.env.train
    assert (result.actor.model.num_action_chunks, env.group_size) == (chunk, draws)
    assert (env.max_episode_steps, env.total_num_envs) == (240, 8 * draws)
    calls, rest = divmod(env.max_steps_per_rollout_epoch, chunk)
    assert rest == 0 and calls * chunk >= 240
    assert env.total_num_envs * env.rollout_epoch * calls % 2048 == 0


def test_another_checkpoint_is_named_so_that_hydra_reads_it_back(config, checkpoint):
    other = shutil.copytree(checkpoint, checkpoint.with_name("it's ${x}, é=1"))
    result = composed(path := config(), overrides_in(reads_of(path, policy=other)))
    assert result.actor.model.model_path == result.rollout.model.model_path == str(other)


@pytest.mark.parametrize("checkpoint_type", ["pi05", "pi0", "server", "openvla_oft"])
def test_weights_that_rlinf_would_not_load_get_no_overrides(config, checkpoint_type):
    reads = reads_of(config(), checkpoint_type)
    assert not reads.trainer_overrides and list(reads.hand_off.left_out) == ["flow-onestep0.3"]


RESUMES = "max_steps: 40}", "max_steps: 40, resume_dir: /runs/global_step_30}"


def test_a_config_that_resumes_is_probed_at_those_weights_for_the_steps_that_are_left(config):
    reads = reads_of(path := config(RESUMES))
    assert overrides_in(reads) == []
    assert (
        load_settings(None, {"trainer_config": path})[0].model_settings["weights"]
        == "/runs/global_step_30"
    )
    assert [load_trainer_config(path).episodes_at(k) for k in (8, 2)] == [10 * 512, 10 * 128]


def test_no_weights_but_the_probed_ones_are_left_in_the_config(config, checkpoint):
    path, other = config(RESUMES), shutil.copytree(checkpoint, checkpoint.with_name("other"))
    with pytest.raises(InputError, match="weights=null"):
        reads_of(path, policy=other)
    for weights, expected in ("null", (None, None)), ("/w.pt", (None, "/w.pt")):
        reads = reads_of(path, policy=other, model_settings=[f"weights={weights}"])
        runner = composed(path, overrides_in(reads)).runner
        assert (runner.resume_dir, runner.get("ckpt_path")) == expected
    assert not reads_of(path, model_settings=["weights=/w.safetensors"]).trainer_overrides


def test_the_trainer_is_moved_to_the_task_that_was_probed(config):
    path = config(("  train:\n", "  train:\n    specific_reset_id: 103\n"))
    plan, _ = load_settings(None, {"trainer_config": path})
    assert (plan.env_kwargs["task_id"], plan.seeds) == (2, (3,))
    env = composed(path, overrides_in(reads_of(path, env_kwargs=["task_id=5"]))).env.train
    assert (env.specific_reset_id, env.task_id_filter) == (None, [5])
    env = composed(path, overrides_in(reads_of(path, env_kwargs=["task=libero_goal"]))).env.train
    assert (env.task_suite_name, env.task_id_filter) == ("libero_goal", None)


def test_older_spellings_that_rlinf_honours_are_read(config):
    path = config(
        ("model/flow", "model/tokens"),
        ("    rollout_epoch: 8\n", ""),
        ("  sampling_params: {temperature_train: 1.2}\n", ""),
        ("  adv_type", "  rollout_epoch: 16\n  sampling_params: {temperature: 1.6}\n  adv_type"),
    )
    read = load_trainer_config(path)
    assert (read.plan["temperatures"], read.train_episodes) == ([1.6], 40 * 64 * 16)


def test_a_ppo_config_gets_a_statement_and_keeps_its_groups(config):
    reads = reads_of(
        config(("adv_type: grpo", "adv_type: gae"), ("group_size: 8", "group_size: 1"))
    )
    (note,) = reads.hand_off.config_notes
    assert note.code == "not-grpo" and note in reads.other_warnings
    assert not [line for line in overrides_in(reads) if "group_size" in line or "envs" in line]


def test_a_misspelt_key_and_one_that_is_not_probed_are_named(config):
    edits = (
        ("filter_rewards", "filter_reward"),
        ("  train:\n", "  train:\n    use_step_penalty: true\n"),
    )
    edits += (("    group_size: ${algorithm.group_size}\n", ""),)
    notes = load_trainer_config(config(*edits)).notes
    assert [(each.code, each.figures["key"]) for each in notes] == [
        ("misspelt-key", "algorithm.filter_reward"),
        ("groups-differ", "env.train.group_size"),
        ("not-probed", "env.train.use_step_penalty"),
    ]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (("model/flow", "model/gone"), "EMBODIED_PATH"),
        (("group_size: 8", "group_size: 0"), "algorithm.group_size"),
        (("  global_batch_size: 2048\n", ""), "actor.global_batch_size"),
        (("${algorithm.group_size}\n", "${algorithm.size}\n"), "algorithm.size"),
        (("runner: {", "runner: {{"), "grpo.yaml"),
        (("my sft", "gone"), "actor.model.model_path"),
        (("  train:\n", "  train:\n    env_type: wan_wm\n"), "--env"),
    ],
)
def test_a_config_that_cannot_be_probed_is_refused_with_its_key(config, edit, named):
    with pytest.raises(InputError, match=named):
        load_settings(None, {"trainer_config": config(edit)})


@pytest.mark.parametrize(
    ("trainer", "suite", "length", "settling", "ticks"),
    [
        ("rlinf", "libero_spatial", 240, 15, 5),
        ("rlinf", "libero_goal", 320, 15, 5),
        ("rlinf", "libero_10", 480, 15, 10),
        ("simplevla", "libero_object", 512, 10, None),
        (None, "libero_spatial", 220, 10, 5),
    ],
)
@pytest.mark.parametrize("env", ["libero", "lerobot:libero"])
def test_libero_runs_as_the_trainer_runs_it(
    checkpoint, env, trainer, suite, length, settling, ticks
):
    flags = {"policy": checkpoint, "env": env, "env_kwargs": {"task": suite}, "trainer": trainer}
    plan, _ = load_settings(None, flags)
    assert (plan.env_kwargs["episode_length"], plan.env_kwargs["settling_ticks"]) == (
        length,
        settling,
    )
    assert plan.ticks_per_replan == ticks and len(plan.tasks) == 10


def test_a_run_that_began_under_lerobots_limits_goes_on_under_them(checkpoint):
    flags = {"policy": str(checkpoint), "env": "lerobot:libero", "trainer": "rlinf"}
    size = {"observation_height": 256, "observation_width": 256}
    stored = Plan(**flags, env_kwargs=size, suite="task_id=0-9")
    assert settings_over(stored, {})[0] == stored
    assert plan_as_it_began(stored, load_settings(None, flags)[0], flags) == stored


def test_a_run_keeps_the_config_and_its_budget_for_read_and_train(config, tmp_path):
    settings = toy(seeds="0-5", out=(run := tmp_path / "run"), ticks_per_replan=1, env="Aim")
    settings |= {"policy": f"{TOYS}/learnable.py:LearnsFlow", "reward": "return", "effect": 0.1}
    reads = grpo_probe.run(trainer_config=(path := config()), **settings)
    assert reads.forecast["flow-onestep0.3"]["grpo"].episodes == 20_480 // 2  # at half its K
    assert "actor.model.num_action_chunks=1" in reads.trainer_overrides["flow-onestep0.3"]
    longer = grpo_probe.read(run, trainer_config=config(("max_steps: 40", "max_steps: -1")))
    assert longer.forecast["flow-onestep0.3"]["grpo"].episodes == 512_000 // 2
    path.unlink()
    again = grpo_probe.read(run)
    assert (again.trainer_overrides, codes(again.advice)) == (
        reads.trainer_overrides,
        codes(reads.advice),
    )
    brief = {"steps": 1, "groups": 2, "held_out_seeds": 10, "workers": 1, "skip_oracles": True}
    result = grpo_probe.train(run, cell="flow-onestep0.3", **brief, out=tmp_path / "pilot")
    assert result.forecast["flow-onestep0.3"]["grpo"].episodes == 20_480 // 2
