from collections import Counter

import numpy as np
import pytest

from grpo_probe.errors import InputError, ProbeError
from grpo_probe.probe.plan.settings import Plan
from grpo_probe.probe.rollout import runner
from grpo_probe.probe.rollout.cell_planning import Traits, plan_cells
from grpo_probe.probe.rollout.episode import Job
from grpo_probe.sim.start import Start
from tests.helpers import roll_out, stored_rows, toy


@pytest.mark.parametrize("workers", [2, 5])
def test_rows_do_not_depend_on_the_worker_count(bundled_run, workers):
    expected = stored_rows(bundled_run)
    rows = roll_out(seeds="0-2", draws=3, episode_seconds=9, workers=workers)
    assert {key: rows[key] for key in expected} == expected
    assert any(row["grasped_progress_cm"] > 1 for row in expected.values())  # through contact


def test_shared_episodes_do_not_depend_on_the_seed_range_or_draw_count(bundled_run):
    expected = stored_rows(bundled_run)
    rows = roll_out(seeds="2-3", draws=2, episode_seconds=9, workers=2)
    shared = rows.keys() & expected.keys()
    assert len(shared) >= 14
    assert {key: rows[key] for key in shared} == {key: expected[key] for key in shared}


def test_lanes_hide_a_policy_that_depends_on_its_slot():
    many = roll_out(**toy("ShowsItsSlot", seeds="0-9", draws=5, workers=3))
    few = roll_out(**toy("ShowsItsSlot", seeds="7", draws=2))
    wider = roll_out(**toy("ShowsItsSlot", seeds="7", draws=2, batch_width=5))
    assert few == {key: many[key] for key in few} != wider


@pytest.mark.parametrize("width", [1, 3, 8, 16, 18])
def test_anchors_and_groups_spread_over_the_slots(width):
    def slot_of(seed, draw, width):
        return Job(cell, Start(seed), draw).slot(width)

    (cell,) = plan_cells(Plan(), {"policy": Traits("plain")})
    assert {slot_of(seed, 0, width) for seed in range(width)} == set(range(width))
    loads = Counter(slot_of(seed, draw, width) for seed in range(60) for draw in range(8))
    assert max(loads.values()) <= 1.1 * 480 / width


def test_a_finished_episode_is_refilled_from_any_seed(monkeypatch):
    calls, real = [], runner.sample_chunks

    def spy(policy, decoder, observations, keys, *rest):
        calls.append(np.unique(keys))
        return real(policy, decoder, observations, keys, *rest)

    monkeypatch.setattr(runner, "sample_chunks", spy)
    roll_out(**toy(seeds="0-39", draws=3, batch_width=8))
    assert sum(map(len, calls)) / (8 * len(calls)) > 0.85
    assert any(len(set(keys["replan"])) > 1 for keys in calls)


def test_a_sequence_that_does_not_decode_is_counted_and_holds_still():
    for row in roll_out(**toy("NeverDecodes", seeds="0", draws=2)).values():
        assert row["decode_failures"] == row["replans"] > 0 and row["reward"] == 0


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        (toy("WrongWidth"), InputError, "gives 3 values a tick, but .* takes 2"),
        (toy("Raises"), ProbeError, r"(?s)sampled, seed \d, draw \d.*the attention wandered"),
        (toy(env="Raises"), ProbeError, "(?s)sampled, seed 0, draw 0.*the gearbox fell off"),
        (toy(env="Reech"), InputError, "did you mean 'Reach'"),
    ],
)
def test_faults_in_a_users_stack_are_named(settings, error, message):
    with pytest.raises(error, match=message):
        roll_out(**settings)
