import numpy as np
import polars as pl
import pytest

from grpo_probe.probe.analysis.advice import advise
from grpo_probe.probe.analysis.learnability import score
from grpo_probe.probe.analysis.results import CellReads, Learnability, Verdict
from grpo_probe.probe.table import Table

SURE, LEANS, NOTHING = 1e-4, 0.02, 0.5


def read(z, p, groups=120, std=1.0):
    finding = "learnable" if p == SURE else "not-detected" if groups == 120 else "unsure"
    return Learnability(
        groups=groups,
        varied_groups=groups,
        seeds=groups,
        episodes=8 * groups,
        z=z,
        p=p,
        finding=finding,
        score=score(z, np.full(groups, std)),
    )


def advice_on(learnability, not_run=()):
    # The first cell has the highest mean reward, and is the registered verdict's choice.
    cells = {
        name: CellReads(groups=15, mean_reward=-place, max_std=1)
        for place, name in enumerate(learnability)
    }
    verdict = Verdict(decision="train", order=list(cells)[:1], reasons=[])
    return advise(Table(pl.DataFrame(), []), verdict, cells, learnability, [], not_run)


@pytest.mark.parametrize(
    ("reads", "method"),
    [
        ({"grpo": read(1, NOTHING), "fpo": read(20, SURE), "actions": read(30, SURE)}, "fpo"),
        ({"grpo": read(9, SURE), "fpo": read(5, SURE)}, "grpo"),
        ({"grpo": read(2.5, LEANS), "actions": read(12, SURE)}, "grpo"),
        ({"grpo": read(0, NOTHING), "actions": read(12, SURE)}, "actions"),
    ],
)
def test_the_method_is_the_best_supported_one(reads, method):
    advice = advice_on({"c": reads})
    assert (advice.decision, advice.order[0].method) == ("train", method)
    command = f"grpo-probe train RUN --cell c --method {method}"
    assert advice.command == (None if method == "actions" else command)


def test_the_order_follows_the_evidence_for_each_group_and_not_the_mean_reward():
    reads = {"a": read(12, SURE), "b": read(6, SURE, groups=30), "c": read(2.5, LEANS)}
    advice = advice_on({name: {"fpo": each} for name, each in reads.items()})
    assert [choice.cell for choice in advice.order] == ["b", "a"]
    assert "differs from the registered verdict (train a first)" in advice.reasons[-1]


def test_a_wider_spread_makes_up_for_a_weaker_agreement():
    reads = {"gentle": read(32, SURE, std=1), "noisy": read(9.5, SURE, std=3)}
    assert [each.score for each in reads.values()] == pytest.approx([0.5, 0.75])
    advice = advice_on({name: {"grpo": each} for name, each in reads.items()})
    assert [choice.cell for choice in advice.order] == ["noisy", "gentle"]
    assert read(1.9, NOTHING, std=100).score == 0


def test_it_parks_only_when_every_read_of_every_cell_is_settled():
    misses = {"a": {"grpo": read(2.5, LEANS), "actions": read(0, NOTHING)}}
    assert advice_on(misses).decision == "park"
    assert advice_on(misses, not_run=["b"]).decision == "unsure"
    early = advice_on(misses | {"b": {"actions": read(0, NOTHING, groups=15)}})
    assert (early.decision, early.command) == ("unsure", "grpo-probe run RUN --until-sure")
