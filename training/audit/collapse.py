"""Say where a run left its stable range: its score fell far below its best, and stayed there."""

from collections.abc import Iterator, Sequence

import numpy as np

from grpo_probe.training.audit import metrics
from grpo_probe.training.audit.outcomes import AuditRemark
from grpo_probe.training.audit.runs import Run, Series

_SHORTEST_WINDOW, _STANDARD_ERRORS = 3, 8


def collapses(runs: Sequence[Run]) -> Iterator[AuditRemark]:
    for run in runs:
        names = *run.evaluations, run.first_of(metrics.REWARD)[0]
        falls = (_fall(name, run.metrics.get(name, {})) for name in names)
        if text := next(filter(None, falls), None):
            yield AuditRemark(name="collapse", arms=[run.name], detail=text)


def _fall(name: str, series: Series) -> str | None:
    steps, scores = list(series), np.array(list(series.values()))
    width = max(_SHORTEST_WINDOW, len(scores) // 10)
    if len(scores) < 3 * width:
        return None
    means = np.convolve(scores, np.ones(width) / width, "valid")
    at = int(means.argmax())
    best, last = means[at], means[-1]
    scale = max(abs(best), best - means.min())
    # The jumps between steps measure the noise, whatever the trend. √π/2 turns them into an SD.
    noise = np.abs(np.diff(scores)).mean() * np.sqrt(np.pi) / 2
    if best - last <= max(scale / 2, _STANDARD_ERRORS * noise / np.sqrt(width)):
        return None
    return (
        f"{name} falls from a mean of {best:.3g} over steps {steps[at]}-{steps[at + width - 1]} to "
        f"{last:.3g} over steps {steps[-width]}-{steps[-1]}. Rule out the harness before you "
        "blame the method."
    )
