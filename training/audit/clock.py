"""How long a step of a training takes, if its log has times."""

import polars as pl

from grpo_probe.tabular.sheet import Sheet, column_key

WALL_TIME = "wall_time"
# In seconds: those since some moment, and those of one step.
_CLOCKS = (WALL_TIME, "_timestamp", "_runtime", "time/time_elapsed")
_DURATIONS = ("time/step", "timing_s/step", "perf/time_per_step")


def step_seconds(sheet: Sheet, tags: pl.Series | None, has_own_steps: bool) -> float | None:
    """The median, which leaves out a pause. `tags` name each row's metric in a long table.

    A duration is that of one of the log's own steps, and says nothing of any other count.
    """
    keys = pl.Series([None] * sheet.frame.height, dtype=pl.String) if tags is None else tags
    spellings = {column_key(name): name for name in keys.drop_nulls().unique()}
    for name in (*_CLOCKS, *_DURATIONS) if has_own_steps else _CLOCKS:
        column = sheet.first_of([name, f"train/{name}"])
        if column is None and name not in spellings:
            continue
        # A time may also be in words, which is no fault of the log.
        times = sheet.frame[column or "value"].cast(pl.Float64, strict=False)
        frame = pl.DataFrame({"tag": keys, "step": sheet.frame["step"], "time": times})
        if column is None:
            frame = frame.filter(keys == spellings[name])
        each = pl.col("time")
        if name in _CLOCKS:
            each = (each.diff() / pl.col("step").diff()).over("tag")
        seconds = frame.drop_nulls(["step", "time"]).select(each).to_series()
        seconds = seconds.filter(seconds.is_finite() & (seconds > 0))
        if len(seconds):
            return float(seconds.to_frame().median().item())
    return None
