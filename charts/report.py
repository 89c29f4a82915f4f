"""A run's report.html."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from grpo_probe.charts import evidence_figure, figures, forecast_figure, summary, task_figure
from grpo_probe.charts.page import Chart, as_pairs, drawn, save_page
from grpo_probe.charts.words import headline
from grpo_probe.charts.words.cautions import by_topic
from grpo_probe.charts.words.glossary import Glossary
from grpo_probe.charts.words.hand_off import hand_off_in_words
from grpo_probe.charts.words.probe_screen import probe_screen
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.analyse import Analysis
from grpo_probe.probe.analysis.measure.kept_groups import BATCH_GROUPS
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.plan.settings import SAMPLER_KEYS
from grpo_probe.probe.store.reading import group_rows


def save_report(analysis: Analysis, path: Path, figures_folder: Path | None = None) -> None:
    """Write the page and, given a folder, each of its figures as PNG and SVG."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report: {path} must end in .html, so that it replaces no other file.")
    reads, frozen = analysis.reads, analysis.table.frozen
    save_page(
        "report.html",
        path,
        reads=reads,
        screen=probe_screen(reads, analysis.table.folders),
        summary=summary,
        headline=headline,
        glossary=Glossary(),
        probed=headline.what_was_probed(analysis.table, reads),
        budget=headline.budget(reads, analysis.table.folders),
        cost=headline.cost_of_the_probe(analysis.table),
        cautions=by_topic(reads.advice.cautions),
        about_the_verdict=by_topic(reads.advice.cautions, about_the_verdict=True),
        hand_off=hand_off_in_words(reads),
        header=frozen.header() if frozen else "",
        leading_cell=reads.advice.leading.cell if reads.advice.leading else None,
        batch_groups=BATCH_GROUPS,
        charts=[(chart, drawn(chart, figures_folder)) for chart in _charts(analysis)],
        trainer_cells=figures.advised_cells(reads) or figures.cells_to_draw(reads),
        plan=as_pairs(_settings_that_apply(frozen) if frozen else {}),
        provenance=as_pairs(frozen.provenance if frozen else {}),
    )


def _settings_that_apply(frozen: FrozenPlan) -> dict[str, Any]:
    in_use = {cell.family for cell in frozen.cells}
    idle = {key for family, keys in SAMPLER_KEYS.items() if family not in in_use for key in keys}
    return frozen.plan.model_dump(mode="json", exclude_none=True, exclude=idle)


def _charts(analysis: Analysis) -> Iterator[Chart]:
    if not (names := figures.cells_to_draw(analysis.reads)):
        return
    reads = analysis.reads
    outlook = headline.outlook(reads)
    if outlook and headline.pull_on_the_goal(reads) != "against":
        yield forecast_figure.chart(outlook, headline.episode_seconds(analysis.table.folders))
    read = {
        name
        for name, each in reads.advised.learnability.items()
        if any(r.seeds for r in each.values())
    }
    if tested := [name for name in names if name in read]:
        yield Chart(
            "learnability-evidence",
            evidence_figure.CAPTION,
            evidence_figure.height_inches(tested),
            partial(evidence_figure.reads_against_null, analysis=analysis, cells=tested),
        )
    if reads.tasks:
        yield Chart(
            "tasks-against-cells",
            task_figure.caption(reads),
            task_figure.height_inches(reads),
            partial(task_figure.tasks_against_cells, reads=reads, cells=names),
        )
    yield Chart(
        "draws-by-seed",
        "Each seed's draws. GRPO learns from the differences within a column.",
        1.2 + 1.3 * len(names),
        partial(figures.draws_by_seed, analysis=analysis),
    )
    yield Chart(
        "spread-against-cost",
        "A cell clears above the bar. Left of the cost floor, sampling loses more reward than "
        "the plan allows. The lines are 95% intervals.",
        4.2 + 0.1 * len(names),
        partial(figures.spread_against_cost, analysis=analysis),
    )
    if (trace := analysis.table.diagnostics.trace) and analysis.table.folders:
        name = (*figures.advised_cells(reads), *reads.verdict.order, *names)[0]
        start = analysis.groups[name].start_with_median_spread()
        rows = [row for folder in analysis.table.folders for row in group_rows(folder, name, start)]
        if analysis.reads.cells[name].anchor == name:
            rows = rows[1:]
        if rows and all({trace.column, trace.last} <= row.keys() for row in rows):
            title = f"{figures.label(name)}, {start}"
            yield Chart(
                trace.name,
                "The draws of the group with the median spread.",
                3.4,
                partial(figures.traces, trace=trace, title=title, rows=rows),
            )
    if varied := figures.cells_with_variance(analysis.reads):
        yield Chart(
            "variance-sources",
            "Where the reward's variance comes from. It does not say which part can be learned.",
            1.3 + 0.4 * len(varied),
            partial(figures.variance_sources, analysis=analysis),
        )
