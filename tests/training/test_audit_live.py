"""TensorBoard's event files, and logs that are cut off or resumed because their run goes on."""

import json

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

import grpo_probe

RISE = (np.linspace(100, 900, 30) + np.random.default_rng(0).normal(0, 9, 30)).round(3)
FALL = np.where(np.arange(30) < 20, RISE, RISE / 20)


def events(folder, scalars, first=0, suffix="", **options):
    before = set(folder.glob("*"))
    with SummaryWriter(folder, filename_suffix=suffix) as writer:
        writer.add_text("config", "lr: 0.1")
        writer.add_histogram("weights", RISE)
        for step, row in enumerate(zip(*scalars.values(), strict=True), first):
            for tag, value in zip(scalars, row, strict=True):
                writer.add_scalar(tag, value, step, **options)
    (path,) = set(folder.glob("*")) - before
    return path


def falls(*paths, **settings):
    remarks = grpo_probe.audit(*paths, **settings).remarks
    return [(each.figures["metric"], each.steps) for each in remarks if each.name == "collapse"]


@pytest.mark.parametrize(
    "tag",
    [
        *("Train/mean_reward", "rollout/ep_rew_mean", "rollout/success_rate", "eval/mean_reward"),
        *("eval/success_rate", "env/success_once", "env/return", "eval/success_once"),
    ],
)
def test_each_trainers_score_is_read_from_its_events(tmp_path, tag):
    path = events(tmp_path / "tensorboard", {tag: FALL / 1000, f"{tag}/time": RISE})
    assert falls(tmp_path) == falls(path) == [(tag, [20, 29])]
    assert falls(path.rename(tmp_path / "renamed.bin")) == [(tag, [20, 29])]


def test_sb3s_own_logger_is_read(tmp_path):
    from stable_baselines3.common.logger import configure

    logger = configure(str(tmp_path), ["tensorboard", "csv", "json"])
    for step, value in enumerate(FALL.tolist()):
        logger.record("rollout/ep_rew_mean", value)
        logger.record("time/total_timesteps", 2048 * step, exclude="tensorboard")
        logger.dump(2048 * step)
    logger.close()
    for path in tmp_path, tmp_path / "progress.csv", tmp_path / "progress.json":
        assert falls(path) == [("rollout/ep_rew_mean", [20 * 2048, 29 * 2048])]


def test_other_names_and_tensor_values_are_read(tmp_path):
    events(tmp_path, {"charts/Episodic Return": FALL, "frames": range(0, 300, 10)}, new_style=True)
    (warning,) = grpo_probe.audit(tmp_path).warnings
    assert warning.code == "log-has-no-score" and "--score-metric" in warning.text
    assert warning.figures["names"] == ["charts/Episodic Return", "frames"]
    found = falls(tmp_path, score_metric="charts/Episodic Return", step_metric="frames")
    assert found == [("charts/Episodic Return", [200, 290])]


def test_each_folder_is_a_run_and_strays_are_ignored(tmp_path):
    events(tmp_path / "PPO_1", {"rollout/ep_rew_mean": RISE})
    path = events(tmp_path / "PPO_2", {"rollout/ep_rew_mean": FALL})
    path.with_name(f"{path.name}.csv").write_text("Wall time,Step,Value\n")
    path.with_name(f"._{path.name}").write_bytes(bytes(80))
    audit = grpo_probe.audit(tmp_path)
    assert [each.cells for each in audit.remarks] == [[str(path.parent)]] and not audit.warnings


def test_a_resume_replaces_the_steps_that_it_goes_back_over(tmp_path):
    events(tmp_path, {"env/return": FALL}).rename(tmp_path / "events.out.tfevents.1")
    events(tmp_path, {"env/return": RISE[18:22]}, 18).rename(tmp_path / "events.out.tfevents.2")
    lines = [*enumerate(FALL), *enumerate(RISE[18:22], 18)]
    (tmp_path / "a.log").write_text("".join(f"step:{n} - reward:{value}\n" for n, value in lines))
    for path in tmp_path, tmp_path / "a.log":
        audit = grpo_probe.audit(path)
        assert not audit.remarks and audit.warnings[0].figures["step"] == 18


def test_a_cut_or_damaged_event_file_is_read_as_far_as_it_is_whole(tmp_path):
    path = events(tmp_path, {"env/return": FALL})
    whole = path.read_bytes()
    for content, last in (whole[:-7], 28), (whole + bytes(500), 29), (whole[:-6] + b"x" * 6, 28):
        path.write_bytes(content)
        assert falls(path) == [("env/return", [20, last])]
        assert grpo_probe.audit(path).warnings[0].figures["step"] == last


def test_a_run_that_has_logged_nothing_yet_is_not_cleared(tmp_path):
    path = events(tmp_path, {})
    for content in path.read_bytes(), b"":
        path.write_bytes(content)
        audit = grpo_probe.audit(tmp_path)
        assert {check.status for check in audit.checks} == {"cannot tell"} and audit.warnings


def test_event_files_past_the_limit_are_refused(tmp_path):
    with events(tmp_path, {"env/return": RISE}).open("r+b") as file:
        file.truncate((256 << 20) + 1)
    with pytest.raises(grpo_probe.InputError, match="limit of 256 MiB"):
        grpo_probe.audit(tmp_path)


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "step,reward\n", "{},{}\n"),
        ("a.csv", '"step","reward","lr"\n', '"{}","{}","1e-05"\n'),
        ("a.csv", "reward;step\n", "{1};{0}\n"),
        ("a.jsonl", "", '{{"step": {}, "reward": {}}}\n'),
        ("a.log", "", "step:{} - critic/score/mean:{}\n"),
        ("a.log", "", '2025-01-01T10:00\t{}\t{{"critic/score/mean": {}}}\n'),
    ],
)
@pytest.mark.slow
def test_a_log_may_end_at_any_byte(tmp_path, name, header, line):
    values = [-1000.5 + 10.25 * step for step in range(14)]
    *whole, last = (line.format(step, value) for step, value in enumerate(values))
    for length in range(len(last) + 1):
        (tmp_path / name).write_text(header + "".join(whole) + last[:length])
        (score,) = [c for c in grpo_probe.audit(tmp_path / name).checks if c.name == "score"]
        ends = ["-867 at step 13"] + ["-878 at step 12"] * (length < len(last) - 1)
        assert any(f"-1000 at step 0 to {end}" in score.detail for end in ends), last[:length]


def test_a_checkpoint_that_is_being_saved_gives_way_to_the_one_before(tmp_path):
    text = json.dumps({"log_history": [{"step": n, "reward": x} for n, x in enumerate(FALL)]})
    for step, content in (30, text), (40, text[:200]):
        (tmp_path / f"checkpoint-{step}").mkdir()
        (tmp_path / f"checkpoint-{step}" / "trainer_state.json").write_text(content)
    assert falls(tmp_path) == [("reward", [20, 29])]
    assert "checkpoint-40" in grpo_probe.audit(tmp_path).warnings[0].figures["path"]
