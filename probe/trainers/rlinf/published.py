"""Published trainings of full-size VLAs in RLinf, on which its pace is fitted.

The values are model-read from the plots that RLinf's authors publish under Apache-2.0, to about
2 points, and each line of the file names its plot. They are of training batches.
"""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from grpo_probe.arrays import Array


class PublishedCurve(NamedTuple):
    name: str
    suite: str
    batch: int
    iterations: Array  # (points,), from 0
    success: Array

    @property
    def episodes(self) -> Array:
        return self.batch * self.iterations


@cache
def published_curves() -> list[PublishedCurve]:
    text = Path(__file__).with_name("published_curves.jsonl").read_text("utf-8")
    return [
        PublishedCurve(
            f"{line['model']}, {line['suite']}, {line['algorithm']}",
            line["suite"],
            line["batch"],
            np.array(line["iterations"]),
            np.array(line["success"]),
        )
        for line in map(json.loads, text.splitlines())
    ]
