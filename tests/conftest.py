import gc
from typing import NamedTuple

import pytest
from hypothesis import settings

import grpo_probe
from grpo_probe.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, so that its fixtures are built only once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            group = "bundled_run" if "bundled_run" in item.fixturenames else item.path.stem
            item.add_marker(pytest.mark.xdist_group(group))


class Result(NamedTuple):
    status: int
    out: str
    err: str


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk everything that any test file imports


def _leave_out_figures(patches):
    for drawing in (
        "grpo_probe.charts.figures.save_overview",
        "grpo_probe.charts.report.drawn",
        "grpo_probe.charts.training_report.drawn",
        "grpo_probe.charts.training_figures.gain_curve",
    ):
        patches.setattr(drawing, lambda *_, **__: "")
    patches.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Figures take longer than a toy run, so reports have only their words, unless a test asks."""
    with pytest.MonkeyPatch.context() as patches:
        if not item.get_closest_marker("real_figures") and "charts" not in item.path.parts:
            _leave_out_figures(patches)
        return (yield)


@pytest.fixture(autouse=True, scope="session")
def own_signing_key(tmp_path_factory):
    """So that no test's training writes a key into the developer's home."""
    with pytest.MonkeyPatch.context() as patches:
        patches.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def unwrapped_output(monkeypatch):
    """So that a test can look for a phrase."""
    monkeypatch.setenv("COLUMNS", "10000")


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Run a command in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Result(status, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def bundled_run(tmp_path_factory):
    """A short run of every registered cell, with the real heads and physics. Do not change it."""
    folder = tmp_path_factory.mktemp("bundled") / "run"
    grpo_probe.run(seeds="0-2", draws=3, episode_seconds=9, workers=1, out=folder)
    return folder
