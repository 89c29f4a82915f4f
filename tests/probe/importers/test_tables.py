"""Other people's tables, as they save them."""

import json
import pickle

import polars as pl
import pytest

import grpo_probe
from grpo_probe.tabular import limits
from tests.helpers import rows_of

GROUPS = [[0.5, 1.25, 3.5], [-2.75, 0.25, 0.5, 4.5], [1.5, 1.75]]
ROWS = rows_of(GROUPS, success=[[each > 1 for each in group] for group in GROUPS])
CLEAN = pl.DataFrame(ROWS).write_csv()
HEADER, _, BODY = CLEAN.partition("\n")


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return grpo_probe.read(path, **{"effect": 1} | options)

    return save_and_read


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        HEADER.upper().replace(",", " , ") + "\n" + BODY,
        "Results of the probe,,,,\n\n" + CLEAN.replace("\n", "\n,,,,\n", 3),
        CLEAN.replace("true", "TRUE").replace("false", "no"),
        CLEAN.replace("true", "1").replace("false", "0").replace("-", "−"),
        json.dumps(ROWS),
        json.dumps({"note": "x", "rows": ROWS}, indent=1),
        "\n".join(map(json.dumps, ROWS)).encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, saved):
    assert read(saved) == read(CLEAN)


def test_parquet_and_named_columns(read, tmp_path):
    names = {"seed": "Start", "reward": "gain", "cell": "arm", "draw": "try", "success": "won"}
    pl.DataFrame(ROWS).rename(names).write_parquet(tmp_path / "t.parquet")
    named = {f"{role}_column": name for role, name in names.items() if role != "reward"}
    reads = grpo_probe.read(tmp_path / "t.parquet", effect=1, reward="gain", **named)
    assert reads.cells == read(CLEAN).cells
    assert reads.cells["c"].median_std == pytest.approx(1.274755)


def test_without_an_effect_it_is_undecided_unless_the_reward_has_two_values(read):
    assert read(CLEAN, effect=None).verdict.decision == "undecided"
    binary = read("seed,reward\n0,0\n0,1\n1,0\n1,0\n2,0\n2,0\n", effect=None)
    assert binary.verdict.decision == "train" and binary.cells["t"].median_std == 0


def test_gaps_are_named_and_never_zeroed(read):
    lines = [json.dumps(row) for row in rows_of([[1, 3, float("nan")], [5, None], [2, 2, 8]])]
    reads = read("\n".join(lines) + '\n{"cell": "c", "se', "t.jsonl")
    assert (reads.cells["c"].groups, reads.cells["c"].groups_left_out) == (2, 1)
    assert reads.cells["c"].mean_reward == 3
    assert "cut off" in reads.warnings[0].text and "seed 0 draw 2" in reads.warnings[1].text


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (CLEAN + BODY.splitlines()[0], "duplicate rows for draw 0"),
        ("seed,reward\n0,1\n1,2\n", "repeats of the same starts"),
        ("a,b\n0,1\n", "--seed-column"),
        (CLEAN.replace("3.5", "high"), "line 4: reward 'high' is not a number"),
        ('seed,reward\n0,"1,250"\n0,"2,500"\n', "--decimal"),
        ("seed,policy,reward\n0,a,1\n0,b,2\n", "--cell-column policy"),
        ("seed,reward,anchor\n0,1,x\n0,2,x\n", "which is no cell"),
        ("seed,env_seed,reward\n0,0,1\n0,1,2\n", "group the rows differently"),
        (pickle.dumps(ROWS), "is a pickle"),
        ("", "holds no rows"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(read, saved, cause):
    with pytest.raises(grpo_probe.InputError, match=cause) as error:
        read(saved)
    assert "t.csv" in str(error.value)


def test_files_past_the_limits_are_refused(read, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(grpo_probe.InputError, match="limit of 1 GiB"):
        grpo_probe.read(tmp_path / "huge.csv")
    monkeypatch.setattr(limits, "MAX_ROWS", 5)
    with pytest.raises(grpo_probe.InputError, match="past the limit"):
        read(CLEAN)


def test_files_of_other_tasks_or_policies_are_not_draws(tmp_path):
    def read_two(column):
        for name, reward in ("lift", 0), ("stack", 5):
            rows = "".join(f"{name},{seed},{reward + seed}\n" for seed in range(3))
            (tmp_path / f"{name}.csv").write_text(f"{column},seed,reward\n{rows}")
        return grpo_probe.read(tmp_path, effect=1)

    with pytest.raises(grpo_probe.InputError, match="no groups"):
        read_two("task")
    reads = read_two("policy")
    assert not reads.as_repeats and reads.evaluations.comparisons[0].overall.difference == 5


def test_blank_successes_and_unpaired_groups_are_announced(read):
    marked = read(CLEAN.replace("false", ""))
    assert marked.cells == read(CLEAN).cells and marked.warnings[0].code == "blanks-are-failures"
    anchored = read(CLEAN + "g,0,0,1,true\ng,1,0,1,true\n", anchor="g")
    assert "only 2 of 3 groups have an anchor" in anchored.warnings[0].text
