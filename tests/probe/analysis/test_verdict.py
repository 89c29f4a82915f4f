import pytest

from grpo_probe.probe.analysis import verdict as module
from grpo_probe.probe.analysis.results import CellReads, Cost, Thresholds
from grpo_probe.probe.checks import Check
from tests.probe.analysis.test_advice import measurements

THRESHOLDS = Thresholds(effect=1, bar=0.25, live_threshold=0.05, cost_floor=-1)
CHEAP, COSTLY = (-0.2, -0.5, 0.1), (-2, -2.5, -1.5)


def cell(family, spread, cost=CHEAP, **reads):
    defaults = {
        "mean_reward": 5 + (cost[0] if cost else 0),
        "cost": cost and Cost(mean=cost[0], ci95=cost[1:]),
        "clears": spread >= 0.25,
    }
    return CellReads(family=family, groups=15, median_std=spread, **(defaults | reads))


@pytest.fixture(autouse=True)
def without_stability(monkeypatch):
    """It resamples groups, and these cells are only their figures."""
    monkeypatch.setattr(module, "stability", lambda _: None)


def verdict(cells, thresholds, **rest):
    return module.registered_verdict(measurements(cells, thresholds, **rest))


def test_the_published_verdict():
    result = verdict(
        {
            "ar-t1.0": cell("ar", 0.771, (-0.351, -1.117, 0.207)),
            "ar-t1.6": cell("ar", 2.45, (-1.08, -1.556, -0.634)),
            "flow-sde0.5": cell("flow", 1.860, (-0.734, -2.240, 0.294)),
        },
        THRESHOLDS,
    )
    assert (result.decision, result.order) == ("train", ["ar-t1.0", "flow-sde0.5"])


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        ({"a": cell("ar", 0.25)}, ["a"]),
        ({"a": cell("ar", 1, (-2, -3, -1))}, ["a"]),
        ({"a": cell("ar", 1, cost=None)}, ["a"]),
        ({"a": cell("ar", 1), "b": cell("ar", 3, COSTLY)}, ["a"]),
        ({"a": cell("ar", 2), "b": cell("ar", 1)}, ["a"]),
        ({"a": cell("ar", 2), "b": cell("ar", 1, (0, -1, 1))}, ["b"]),
        ({"f": cell("flow", 1, COSTLY)}, ["f"]),
        ({"n": cell(None, 3), "f": cell("flow", 2), "a": cell("ar", 1)}, ["a", "f", "n"]),
        ({"ode": cell("flow", 1, has_log_prob=False)}, ["ode"]),
        (
            {
                "ode": cell("flow", 2, has_log_prob=False),
                "sde": cell("flow", 1, COSTLY, has_log_prob=True),
            },
            ["sde"],
        ),
    ],
)
def test_train(cells, order):
    result = verdict(cells, THRESHOLDS)
    assert (result.decision, result.order) == ("train", order)


@pytest.mark.parametrize(
    ("only", "decision", "cause"),
    [
        (cell("ar", 0), "park", "draws-alike"),
        (cell("ar", 0.249, success_rate=0.5), "park", "narrow"),
        (cell("ar", 0.1, success_rate=0.05), "park", "rarely-succeeds"),
        (cell("ar", 0.1, success_rate=0.95), "park", "nearly-always-succeeds"),
        (cell("ar", 2, COSTLY), "park", "too-costly"),
        (cell(None, 2, COSTLY), "park", "too-costly"),
        (cell("ar", 0.1, mixed_fraction=0.2), "undecided", "near-binary"),
    ],
)
def test_nothing_qualifies(only, decision, cause):
    result = verdict({"c": only}, THRESHOLDS)
    assert (result.decision, result.order, result.reasons[0].code) == (decision, [], cause)


def test_a_failed_guard_is_invalid_whatever_the_spread():
    for spread in (0, 2):
        struck = Check(name="struck", status="failed", detail="The arm struck.")
        result = verdict({"c": cell("ar", spread)}, THRESHOLDS, failed_checks=[struck])
        assert (result.decision, result.order) == ("invalid", [])
        assert result.reasons[1].figures == {"name": "struck", "detail": "The arm struck."}


def test_a_partial_run_may_train_but_never_parks():
    for spread, decision in (0, "undecided"), (2, "train"):
        result = verdict({"c": cell("ar", spread)}, THRESHOLDS, not_run=["later"])
        assert result.decision == decision
        assert result.reasons[0].code == ("qualifies" if spread else "partial")
