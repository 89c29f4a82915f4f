"""The manual's links lead somewhere, and its flags are those of the commands."""

import re

import pytest

from benchmarks import first_command
from grpo_probe.cli.commands import COMMANDS
from grpo_probe.cli.flags import parse_flags
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    return re.findall(r"^(?:\S*/)?grpo-probe (\w+)([^#\n]*)", text, re.MULTILINE)


@every_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@every_page
def test_every_flag_exists(page):
    names = {f.name for c in COMMANDS.values() for group in c.flags().values() for f in group}
    of_others = {
        "batched",
        "measures",
        "plans",
        "requeue",
        "env.discover_packages_path",
        "env.type",
        "help",
        "no-skip-anchor",
        "no-skip-oracles",
        "no-until-sure",
    }
    named = set(re.findall(r"`--([\w.-]+)", page.read_text()))
    assert named <= {*names, *of_others}
    for name, words in commands(page):
        if name in COMMANDS:
            assert parse_flags(name, "", COMMANDS[name].flags(), words.split()) is not None


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/probe.md").read_text(), re.DOTALL)
    smaller = code.replace("until_sure=True", "seeds='0-3', workers=1")
    smaller = smaller.replace("steps=4", "steps=1, groups=2, held_out_seeds=10, cell='ar-t1.0'")
    exec(smaller, {})
    assert "load_state_dict" in capsys.readouterr().out


def test_the_first_commands_are_those_that_are_benchmarked():
    first, second = (
        (n, words.partition(" --out")[0].strip()) for n, words in commands(PAGES[0])[:2]
    )
    assert first == ("run", first_command.FLAGS)
    assert second == ("train", f"runs/first {first_command.PILOT_FLAGS}")


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES if page.stem != "CHANGELOG") < 13_000
