import shutil

import grpo_probe
from tests.training.helpers import gaussian


def test_the_page_stands_alone_with_one_conclusion_above_its_curves(page, tmp_path):
    settings = gaussian(steps=6, eval_every=2, target_kl=0.1, control=True)
    result, requests = grpo_probe.train(**settings, out=tmp_path / "<b>t"), []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"file://{shutil.copy(result.folder / 'report.html', tmp_path)}")
    assert page.locator("h1").count() == 1 and page.locator("body.train").count() == 1
    assert " ".join(each.text for each in result.findings) in page.inner_text("#curve")
    assert page.locator("figure").evaluate_all("all => all.map(each => each.id)") == [
        *("gain-in-goal", "gain-in-reward", "forecast", "kl-of-a-step"),
        *("spread", "flat-groups", "training-reward"),
    ]
    assert all(page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)"))
    curve = page.locator("#gain-in-goal img").bounding_box()
    assert curve["y"] + curve["height"] < 720
    over_it = (
        page.locator("tr", has_text="over the control").filter(has_text="reward").first.inner_text()
    )
    assert f"{result.control.gain_over_it['reward'].gain:+.2f}" in over_it
    assert (
        result.lines_to_load()[0] in page.inner_text("#weights") and not page.locator("b").count()
    )
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    page.set_viewport_size({"width": 360, "height": 720})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
