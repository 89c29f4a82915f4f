import shutil

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from tests.helpers import rows_of

FIGURES = ["draws-by-seed", "spread-against-cost", "distance-over-time", "variance-sources"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def page():
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_context(offline=True).new_page()
        browser.close()


def test_the_page_stands_alone_with_the_advice_first(page, bundled_run, tmp_path):
    alone, requests = shutil.copy(bundled_run / "report.html", tmp_path), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{alone}")
    ids = "all => all.map(each => each.id)"
    sections = page.locator("section").evaluate_all(ids)
    assert " ".join(sections[:4]) == "advice verdict learnability cautions"
    assert " ".join(sections[4:]) == "figures reads guards oracles plan provenance"
    assert page.locator("figure").evaluate_all(ids) == FIGURES
    assert all(page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)"))
    assert "few-draws" in page.inner_text("#cautions")
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{alone}"]
    saved = {path.name for path in (bundled_run / "figures").iterdir()}
    assert saved == {f"{name}.{kind}" for name in FIGURES for kind in ("png", "svg")}


def test_a_name_from_a_file_stays_text(page, cli, tmp_path):
    name = "<img src=x>[red]$\\frac{$\x1b[2J"
    pl.DataFrame(rows_of([[0.0, 1, 3]] * 3, cell=name)).write_csv(tmp_path / "t.csv")
    status, out, _ = cli("read", "t.csv", "--effect", 1, "--report", "r.html")
    shown = name.replace("\x1b", "\\x1b")
    assert status == 0 and shown in out and "\x1b" not in out
    page.goto(f"file://{tmp_path}/r.html")
    assert shown in page.inner_text("#verdict")
    widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert len(widths) == 3 and all(widths)
