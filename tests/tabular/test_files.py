"""Files in many encodings and shapes give the values that were saved in them."""

import gzip
import io
import json
import zipfile
from contextlib import nullcontext

import polars as pl
import pytest

from grpo_probe.errors import InputError
from grpo_probe.tabular import delimited, json_lines, limits, values
from grpo_probe.tabular.files import open_file, sheet_of_object
from grpo_probe.tabular.sheet import Sheet
from grpo_probe.text import decode_text

ROWS = [{"seed": 0, "reward": 1.5}, {"seed": 1, "reward": -2.25}]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def open_sheet(tmp_path, warnings):
    def save_and_open(content):
        path = tmp_path / "table"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        opened = open_file(path, lambda name: name in ("seed", "reward"), warnings)
        return opened if isinstance(opened, Sheet) else sheet_of_object(path, opened)

    return save_and_open


def lines_of(warnings):
    return [(each.code, each.figures["line"]) for each in warnings]


def rewards(sheet):
    return values.numbers(sheet, "reward").to_list()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", *WIDE])
@pytest.mark.parametrize("name", ["plain", "é", "größer", "5 €", "t–1"])
def test_a_tiny_table_keeps_its_accents(encoding, name):
    assert decode_text(f"cell\r\n{name}\r".encode(encoding)) == f"cell\n{name}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accents_far_into_a_file_stay_distinct(encoding):
    assert decode_text(("plain\n" * 400_000 + "é\nè\n").encode(encoding)).endswith("\né\nè\n")


def test_damaged_utf_16_loses_only_the_damaged_character():
    raw = "cell\na\ud83d\nb\n".encode("utf-16", errors="surrogatepass")
    header, damaged, after = decode_text(raw).splitlines()
    assert (header, damaged[0], after) == ("cell", "a", "b")


@pytest.mark.parametrize("stray", [b"\xff", b"\xe9", b"\x81", b"\xe2\x94", b"\xc0\x80"])
@pytest.mark.parametrize("name", ["é", "│", "抓取"])
def test_a_stray_byte_changes_no_other_character(open_sheet, stray, name):
    table = f"seed,task,note\n0,{name},?\n1,{name},\n"
    lines = f'{{"task": "{name}", "note": "?"}}\n{{"task": "{name}"}}\n'
    for text in table, lines, f"[{lines.replace('}', '},', 1)}]":
        sheet = open_sheet(text.encode().replace(b"?", stray))
        assert sheet.frame["task"].to_list() == [name, name]


@pytest.mark.parametrize("zeros", [8, 300, 4096])
def test_zeros_left_by_a_crash_are_a_cut_off_line(tmp_path, warnings, zeros):
    (path := tmp_path / "rows.jsonl").write_text(JSON_LINES + "\0" * zeros)
    assert pl.concat(json_lines.json_line_frames(path, None, warnings)).to_dicts() == ROWS
    assert lines_of(warnings) == [("last-line-cut", 3)]


@pytest.mark.parametrize(
    "saved",
    [
        "Mean reward of the runs\nseed,reward\n0,1.5\n1,-2.25\n",
        "seed,7\npolicy,pi0,fast\n\nseed,reward\n0,1.5\n1,-2.25\n",
        "sep=;\nseed;reward;time, s\n0;1,5;1\n1;-2,25;1\n",
        "Run 3\nseed;reward;task\n0;1,5;lift it, then put it down\n1;-2,25;lift it, then wait\n",
        "seed   reward\n   0      1.5\n   1    -2.25\n",
        'seed, reward, task\n0, 1.5, "lift, then place"\n1, -2.25, 5" disk\n',
        ",seed,reward,reward,,\n0,0,1.5,1.5,,\n1,1,-2.25,-2.25\n",
        json.dumps({"columns": ["seed", "reward"], "data": [[0, 1.5], [1, -2.25]]}),
        json.dumps({"seed": {"0": 0, "1": 1}, "reward": {"1": -2.25, "0": 1.5}}),
        json.dumps({"seed": [0, 1], "reward": [1.5, -2.25]}),
        json.dumps([row | {"completion": "cut \ud83d", "actions": [1]} for row in ROWS]),
        JSON_LINES.replace("\n", "\r"),
        JSON_LINES.encode("utf-16-be"),
        JSON_LINES.replace("}", ', "cell": "é"}').encode("cp1252"),
    ],
)
def test_the_table_is_found_in_any_shape(open_sheet, warnings, saved):
    sheet = open_sheet(saved)
    assert values.keys(sheet, "seed").to_list() == [0, 1]
    assert rewards(sheet) == [1.5, -2.25] and not warnings


def test_rows_keep_their_line_numbers_across_blocks(open_sheet, warnings, monkeypatch):
    monkeypatch.setattr(delimited, "_VALUES_PER_BLOCK", 20 * 2)
    sheet = open_sheet("Title\nseed,reward\n0,1\n\n# a note\n0,2\nseed,reward\n1,3\n1")
    assert rewards(sheet) == [1, 2, 3, None] and sheet.lines.to_list() == [3, 6, 8, 9]
    assert lines_of(warnings) == [("line-is-a-note", 5), ("last-line-short", 9)]


def test_a_code_fence_is_no_row(open_sheet):
    assert rewards(open_sheet("```csv\nseed,reward\n0,1.5\n```\n")) == [1.5]


@pytest.mark.parametrize("last", ["3", "Infinity"])
def test_json_lines_may_change_their_columns_between_blocks(open_sheet, monkeypatch, last):
    monkeypatch.setattr(json_lines, "_BLOCK_CHARACTERS", 1)
    sheet = open_sheet(JSON_LINES + f'{{"reward": {last}, "info": {{"cube": {{"cm": 4}}}}}}')
    assert rewards(sheet) == [1.5, -2.25, float(last)]
    assert values.numbers(sheet, "info.cube.cm").to_list() == [None, None, 4]


@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        (["1,250.5", "2,500"], [1250.5, 2500]),
        (["1.250,5", "2,500"], [1250.5, 2.5]),
        (["1\u202f250,5", "−1,5E-2"], [1250.5, -0.015]),
        (["1'250.5", "'2", "N/A", "WAHR"], [1250.5, 2, None, 1]),
    ],
)
def test_numbers_are_read_as_spreadsheets_spell_them(open_sheet, spelled, meant):
    assert rewards(open_sheet(pl.DataFrame({"seed": 0, "reward": spelled}).write_csv())) == meant


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("table.jsonl"), text)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (zipped(JSON_LINES), "is not text"),
        (gzip.compress(JSON_LINES.encode(), mtime=0), "is not text"),
        ("seed,reward\n0,1,5\n", "line 2 has 3 values under 2 headings"),
        ('seed,reward\n0,"1\n', "line 2: unexpected end of data"),
        ("seed,reward,Reward\n0,1,2\n", "two different columns are named 'reward'"),
        ("seed;reward\n0;1,5\n0;2.5\n", "line 3: reward '2.5' does not have the decimal mark"),
        (JSON_LINES + "oops\n" + JSON_LINES, "line 3 is not a JSON object"),
        (JSON_LINES + '{"a":' * 100 + "1" + "}" * 100, "nested past the limit"),
        (JSON_LINES + '{"a":' + "[" * 100 + "]" * 100 + "}", "nested past the limit"),
        (JSON_LINES + "[" * 100_000 + "\n" + JSON_LINES, "nested past the limit"),
        ("".join(f'{{"c{n}": 1}}\n' for n in range(30_000)), "30,000 columns pass the limit"),
        ("// my results\n" + JSON_LINES, "no comment or code fence"),
        (f"```json\n{json.dumps(ROWS, indent=1)}\n```", "no comment or code fence"),
        (json.dumps({"first": ROWS, "second": ROWS}), "holds no single table"),
    ],
    ids=lambda each: ascii(each[:30]),
)
def test_a_file_that_cannot_be_read_is_refused_with_its_cause(open_sheet, saved, cause):
    with pytest.raises(InputError, match=cause):
        rewards(open_sheet(saved))


def test_colour_codes_do_not_hide_a_files_accents():
    text = "cell,seed,reward\n" + "\x1b[1m\x1b[31mcafé\x1b[0m,0,1\n" * 9
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    ("line", "is_refused"),
    [("1,0\r\n", True), ('{"a": "\\""}\n', True), (",,\n\n", False), ('"a\nb\nc"', False)],
)
def test_only_filled_rows_count_towards_the_limit(open_sheet, monkeypatch, line, is_refused):
    monkeypatch.setattr(limits, "MAX_ROWS", 300)
    top = "" if line.startswith("{") else "seed,reward\n0,1\n"
    with pytest.raises(InputError, match="past the limit") if is_refused else nullcontext():
        open_sheet(top + line * 301)
