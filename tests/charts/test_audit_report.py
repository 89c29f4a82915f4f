import numpy as np
import polars as pl

import grpo_probe


def test_the_page_opens_on_the_advice_and_the_logs_band(page, tmp_path):
    steps = np.arange(40)
    rising = 0.3 + 0.6 * steps / (steps + 40) + np.random.default_rng(0).normal(0, 0.01, 40)
    logs = {"<b>rising.csv": rising, "fallen.csv": np.where(steps < 25, rising, 0.02)}
    for name, values in logs.items():
        pl.DataFrame({"step": steps, "env/success_once": values}).write_csv(tmp_path / name)
    result = grpo_probe.audit(*(tmp_path / name for name in logs), report=tmp_path / "audit.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"file://{tmp_path / 'audit.html'}")
    (forecast,) = result.forecast.values()
    assert f"{forecast.score:.0%}" in page.inner_text("#advice") and not page.locator("b").count()
    assert all(remark.text in page.inner_text("body") for remark in result.remarks)
    widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
    assert len(widths) == 2 and all(widths) and result.remarks
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
