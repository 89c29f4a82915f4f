"""The seeds that --until-sure adds are prepared and checked just as the plan's own."""

from dataclasses import replace

import polars as pl
import pytest

from grpo_probe.probe.analysis.analyse import analyse
from grpo_probe.probe.table import CellInfo, Table, row_schema
from tests.helpers import by_code, codes, rows_of


def with_added_seeds(rows, planned_seeds=6):
    frame = pl.DataFrame(rows, schema=row_schema(None))
    is_planned = pl.col("seed") < planned_seeds
    table = Table(frame.filter(is_planned), [CellInfo("c")])
    return analyse(replace(table, added_rows=frame.filter(~is_planned))).reads


@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (-5.0, 20.0)])
def test_a_reward_of_two_values_is_the_success_of_added_seeds_too(low, high):
    groups = {"always": [high] * 4, "luck": [low, high] * 2, "never": [low] * 4}
    rows = [row for task, group in groups.items() for row in rows_of([group] * 12, task=task)]
    tasks = with_added_seeds(rows).tasks
    assert (tasks["always"].decision, tasks["never"].decision) == ("solved", "never-solved")
    luck = tasks["luck"].cells["c"]
    assert (luck.groups, luck.success_rate, luck.mixed_fraction) == (12, 0.5, 1)


def test_what_is_amiss_only_in_added_seeds_is_named():
    rewards = [[0.0, 1, 2, 3]] * 11 + [[0.0, 1, 2, float("nan")]]
    ticks = [[9] * 4] * 10 + [[1] * 4, [9] * 4]
    reads = with_added_seeds(rows_of(rewards, ticks=ticks, success=True))
    assert codes(reads.advice)[0] == "some-solved-at-reset"
    assert reads.advice.coded_reasons[0].figures == {"solved": [10], "starts": 12}
    assert by_code(reads.warnings)["unusable-rewards"].figures["first"][0]["start"] == 11
