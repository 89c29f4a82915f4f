import re
import shutil

import polars as pl

import grpo_probe
from grpo_probe.charts import terminal
from grpo_probe.charts.words import headline
from grpo_probe.charts.words.glossary import Glossary
from grpo_probe.probe.analysis.results import Advice, Choice
from tests.helpers import rows_of, stored_rows

FIGURES = [
    "forecast",
    "learnability-evidence",
    "draws-by-seed",
    "spread-against-cost",
    "distance-over-time",
    "variance-sources",
]
BUNDLED = "grpo_probe/PickPlace-v0"


def test_the_page_stands_alone_with_the_advice_first(page, bundled_run, tmp_path):
    alone, requests = shutil.copy(bundled_run / "report.html", tmp_path), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{alone}")
    ids = "all => all.map(each => each.id)"
    sections = page.locator("section").evaluate_all(ids)
    assert " ".join(sections[:5]) == "advice why probed cautions learnability"
    assert (
        " ".join(sections[5:])
        == "rewards endings verdict figures reads guards oracles plan provenance"
    )
    assert page.locator("figure").evaluate_all(ids) == FIGURES
    assert all(page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)"))
    assert "few-draws" in page.inner_text("#cautions")
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{alone}"]
    saved = {path.name for path in (bundled_run / "figures").iterdir()}
    assert saved == {f"{name}.{kind}" for name in FIGURES for kind in ("png", "svg")}


def test_the_first_screen_holds_all_that_a_decision_needs(page, bundled_run):
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"file://{bundled_run}/report.html")
    facts = dict(zip(*(page.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
    reads, episodes = grpo_probe.read(bundled_run), len(stored_rows(bundled_run))
    assert (facts["Policy"], facts["Env"]) == ("ar, flow, student (bundled)", BUNDLED)
    assert facts["Reasons"] == " ".join(note.text for note in reads.advice.coded_reasons)
    assert re.search(r"\d+ of \d+ cases", facts["How sure"])
    assert re.match(r"\d+% \[\d+%, \d+%\] in .*, over \d+ starts", facts["Success now"])
    assert re.match(rf"{episodes} simulated episodes in about [1-9]", facts["Probe's cost"])
    assert f"grpo-probe run {bundled_run} --until-sure" in facts["Next"]
    assert page.evaluate("document.querySelector('dl').getBoundingClientRect().bottom") < 720
    curve = page.locator("#forecast img").bounding_box()
    assert curve["y"] + curve["height"] < 720
    assert ">hours<" in (bundled_run / "figures/forecast.svg").read_text()
    page.set_viewport_size({"width": 360, "height": 720})
    for part in "#forecast img", "#advice dt:text-is('After')":
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 720
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert max(image.bounding_box()["width"] for image in page.locator("figure img").all()) <= 360


def test_only_a_gradient_read_earns_the_claim_that_training_can_follow():
    def title(basis, method):
        order = [Choice(cell="c", method=method)]
        return headline.title(
            Advice(decision="train", basis=basis, reward="return", order=order, coded_reasons=[])
        )

    claim = title("learnability", "grpo")
    assert title("learnability", "fpo") == claim
    assert claim != title("learnability", "actions")


def test_a_narrow_table_wraps_between_words_and_keeps_short_names_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    names = ["token_head/ar-greedy", "flow_head/flow-euler10"]
    rows = [["cell", "minus", "starts", "reward", "success"]]
    rows.append([*names, "15", "+0.01 [-0.12, +0.15]", "+20 [-11, +48]"])
    terminal.print_table(terminal.new_console(), rows, "")
    assert set(" ".join(rows[1]).split()) <= set(capsys.readouterr().out.split())


def test_a_term_is_defined_once_and_so_are_the_terms_in_its_definition():
    glossary = Glossary()
    first = glossary.new_terms("<p class='oracle'>The groups.</p><pre>--anchor</pre>")
    assert [term for term, _ in first] == ["A start", "A draw, or episode,", "A group"]
    assert [term for term, _ in glossary.new_terms("A group's anchor")] == ["An anchor"]


def test_a_suite_shows_its_tasks_by_expected_gain(page, cli, tmp_path):
    stds = {"mid": 1.0, "low": 0.1, "high": 5.0}
    rows = [row for t, s in stds.items() for row in rows_of([[0, s, 2 * s, 4 * s]] * 6, task=t)]
    pl.DataFrame(rows).write_csv(tmp_path / "t.csv")
    out = cli("read", "t.csv", "--effect", 0.1, "--report", "r.html").out
    page.goto(f"file://{tmp_path}/r.html")
    in_the_report = page.locator("#tasks td:first-child").all_inner_texts()
    assert in_the_report == re.findall(r"^(low|mid|high) ", out, re.M) == ["high", "mid", "low"]


def test_a_name_from_a_file_stays_text(page, cli, tmp_path):
    name = "<img src=x>[red]$\\frac{$\x1b[2J"
    pl.DataFrame(rows_of([[0.0, 1, 3]] * 3, cell=name)).write_csv(tmp_path / "t.csv")
    status, out, _ = cli("read", "t.csv", "--effect", 1, "--report", "r.html")
    shown = name.replace("\x1b", "\\x1b")
    assert status == 0 and shown in out and "\x1b" not in out
    page.goto(f"file://{tmp_path}/r.html")
    assert shown in page.inner_text("#verdict")
    widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert len(widths) == 4 and all(widths)
