"""The one screen of a probe, a pilot and an audit."""

import re
import shlex
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest

import grpo_probe
from grpo_probe.charts.screen import print_screen
from grpo_probe.charts.words.probe_screen import probe_screen
from grpo_probe.charts.words.scale import Scale
from grpo_probe.notes import warning
from grpo_probe.text import percent
from grpo_probe.training.grpo.replay import replay_held_out
from grpo_probe.training.grpo.results import TrainingResult
from tests.helpers import TOYS, read_rows, rows_of

CELL = "gaussian-std1.0"
SMALL = {"std_scales": [1.0], "workers": 1, "skip_oracles": True}
PILOT = "--steps", 2, "--held-out-seeds", 40, "--eval-every", 0, "--workers", 1, "--skip-oracles"


@pytest.fixture(autouse=True)
def narrow_terminal(unwrapped_output, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def probe(folder, env, head, **settings):
    stack = {"policy": f"{TOYS}/goal_heads.py:{head}", "env": f"{TOYS}/goal_envs.py:{env}"}
    return grpo_probe.run(**stack, **SMALL, **settings, out=folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen") / "run"
    probe(folder, "Rail", "off", env_kwargs={"stop": 0.2}, reward="success", seeds="0-29")
    return folder


def rows_in(out):
    found = re.findall(r"^(\w+): +(.*(?:\n {8}.*)*)", out, re.MULTILINE)
    return {label: " ".join(text.replace("\\\n", "").split()) for label, text in found}


def percents_in(text):
    return re.findall(r"[\d.]+%(?! interval)", text)


def figures_of(usual):
    gains = (percent(gain, "+").removesuffix("%") for gain in (usual.gain, *usual.ci80))
    return [percent(usual.start + usual.gain), *gains]


def figures_in(text):
    return re.findall(r"[\d.]+%(?! interval)|\+[\d.]+", text)


def test_one_cell_gets_the_goal_in_percent_within_20_lines(cli, run):
    out, reads = cli("read", run).out, grpo_probe.read(run)
    rows, usual = rows_in(out), reads.forecast[CELL]["grpo"].usual
    assert " ".join(rows) == "Advice Goal Now After Train Risk Cost Next Report"
    assert len(out.splitlines()) <= 20 and rows["Advice"].startswith("train.")
    assert percents_in(rows["Now"])[0] == percent(reads.goal.usual[CELL])
    assert figures_in(rows["After"]) == figures_of(usual) and "25,000" in rows["After"]
    assert (usual.curve[-1].gain, usual.curve[0].gain) == (usual.gain, 0)
    assert out.count(CELL) == 2  # in what to train, and in the command


def test_the_report_opens_on_the_terminals_rows(cli, run, page):
    rows = rows_in(cli("read", run).out)
    page.goto(f"file://{run}/report.html")
    labels, texts = (page.locator(f"#advice {tag}").all_inner_texts() for tag in ("dt", "dd"))
    shown = {label: " ".join(text.split()) for label, text in zip(labels, texts, strict=True)}
    assert shown == {k: text for k, text in rows.items() if k not in ("Advice", "Report")}


def test_several_cells_get_a_table_within_30_lines(cli, bundled_run):
    out, reads = cli("read", bundled_run).out, grpo_probe.read(bundled_run)
    assert len(out.splitlines()) <= 30 and reads.advice.decision != reads.verdict.decision
    assert not re.search(r"[Vv]erdict|\b[zp] = |temperature|group_size|study", out)
    assert all(re.search(rf"^{re.escape(cell)} ", out, re.MULTILINE) for cell in reads.cells)


def test_it_fits_80_columns_and_its_command_can_be_pasted(cli, bundled_run):
    shutil.copytree(bundled_run, folder := "it's a run with a long name, " * 2)
    out = cli("read", folder).out
    assert max(map(len, out.splitlines())) <= 80
    command = out.partition("Next: ")[2].partition("\nReport:")[0]
    echoed = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    assert echoed.splitlines() == ["grpo-probe", "run", folder, "--until-sure", "--workers", "1"]


def test_many_warnings_neither_overflow_nor_hide_the_most_serious_caution(capsys):
    reads = read_rows(rows_of([[0.0, 1, 2, None]] * 15, decode_failures=1))
    many = [warning("last-line-cut", path=f"file{n}.csv", line=n) for n in range(30)]
    screen = probe_screen(reads.model_copy(update={"warnings": many}), [])
    print_screen(screen, None)
    out = capsys.readouterr().out
    rows, caution = rows_in(out), screen.rows["Risk"][len(many)]
    assert len(out.splitlines()) == 20 and "Risk" in rows["Report"]
    assert many[0].text in rows["Risk"] and many[-1].text not in rows["Risk"]
    assert reads.advice.cautions[0].code == "failures" and caution.instead in rows["Risk"]


def test_a_shaped_reward_is_judged_by_the_goals_own_forecast(cli, tmp_path):
    reads = probe(tmp_path / "run", "Rail", "off", reward="return", effect=0.1, seeds="0-29")
    of_the_goal = reads.goal.forecast[CELL]["grpo"].usual
    assert reads.goal.name == "success" and of_the_goal != reads.forecast[CELL]["grpo"].usual
    assert figures_in(rows_in(cli("read", "run").out)["After"]) == figures_of(of_the_goal)


def test_a_reward_that_works_against_the_goal_is_promised_no_gain(cli, tmp_path):
    plan = {"env_kwargs": {"stop": 0.45}, "reward": "return", "effect": 0.5, "seeds": "0-7"}
    reads = probe(tmp_path / "run", "Tolls", "off", **plan)
    assert reads.rewards[CELL]["return"].with_goal == "against"
    assert reads.goal_forecast(reads.advice.leading) is None
    assert not re.search(r"\d", rows_in(cli("read", "run").out)["After"])


def test_a_pilot_shows_its_gain_beside_the_probes_forecast(cli, run, tmp_path):
    status, out, _ = cli(
        "train", run, *PILOT, "--groups", 8, "--watch", "stop=0.5", "--out", "pilot"
    )
    rows, result = rows_in(out), TrainingResult.load(tmp_path / "pilot")
    probed = grpo_probe.read(run, train_episodes=2 * 64, train_batch=64).forecast[CELL]["grpo"]
    assert status == 0 and result.expected == probed and len(out.splitlines()) <= 30
    assert " ".join(rows) == "Advice Goal Now After Train Risk Cost Load Next Report"
    goal, usual = result.goal_gain, result.forecast[CELL]["grpo"].usual
    assert percents_in(rows["Now"]) == [percent(goal.after), percent(goal.before)]
    assert Scale(True).gain_with_interval(probed.usual.gain, probed.usual.ci80, 80) in rows["Now"]
    assert usual.start == goal.before != probed.usual.start
    assert figures_in(rows["After"])[-3:] == figures_of(usual)[1:]

    _, before, after, _ = replay_held_out(tmp_path / "pilot", "0.5")
    assert [each.job.start for each in before] == [each.job.start for each in after]
    assert before[0].row()["action_digest"] != after[0].row()["action_digest"]
    steps = result.advice.next_step.settings["steps"]
    assert steps > 2 and shlex.split(rows["Next"])[1:5] == ["train", "pilot", "--steps", f"{steps}"]


def test_a_pilot_without_its_anchor_is_forecast_under_the_sampler(cli, run, tmp_path):
    out = cli("train", run, *PILOT, "--groups", 8, "--skip-anchor", "--out", "pilot").out
    result = TrainingResult.load(tmp_path / "pilot")
    end = result.goal_gain.before + result.forecast[CELL]["grpo"].gain
    assert figures_in(rows_in(out)["After"])[0] == percent(end) and len(out.splitlines()) <= 20


def test_a_solved_pilot_reaches_what_the_probe_allowed_and_needs_no_forecast(cli, run, tmp_path):
    out = cli("train", run, *PILOT, "--groups", 8, "--steps", 8, "--out", "pilot").out
    result, probed = TrainingResult.load(tmp_path / "pilot"), grpo_probe.read(run)
    assert result.advice.coded_reasons[0].code == "pilot-solved" and "After" not in rows_in(out)
    usual = probed.forecast[CELL]["grpo"].usual
    assert usual.start < probed.goal.sampled[CELL] and usual.start + usual.ci80[1] > 0.95


def test_an_audit_has_the_same_rows(cli, tmp_path):
    steps = np.arange(40)
    rising = 0.3 + 0.6 * steps / (steps + 40) + np.random.default_rng(0).normal(0, 0.01, 40)
    for number in range(14):
        values = np.where(steps < 25, rising, 0.02) if number else rising
        pl.DataFrame({"step": steps, "env/success_once": values}).write_csv(f"{number}.csv")
    out, forecast = cli("audit", "0.csv").out, grpo_probe.audit("0.csv").forecast["0.csv"]
    assert " ".join(rows_in(out)) == "Advice Goal Now After Risk Checks Cost Next Report"
    assert percents_in(rows_in(out)["After"]) == [*map(percent, (forecast.score, *forecast.ci80))]
    assert len(out.splitlines()) <= 20
    out = cli("audit", *(f"{number}.csv" for number in range(14))).out
    assert len(out.splitlines()) <= 30 and rows_in(out)["Advice"].startswith("mend.")
    assert "collapse" in rows_in(out)["Risk"]
