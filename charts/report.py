"""report.html: one page that needs nothing else, not even a network."""

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from grpo_probe.charts import evidence_figure, figures, headline, summary, task_figure
from grpo_probe.charts.glossary import Glossary
from grpo_probe.errors import InputError
from grpo_probe.probe.analysis.hand_off_text import hand_off_in_words
from grpo_probe.probe.analysis.kept_groups import BATCH_GROUPS
from grpo_probe.probe.analysis.reads import Analysis
from grpo_probe.probe.run_folder.reading import group_rows
from grpo_probe.settings import flag_spelling
from grpo_probe.text import printable, write_atomically

_WIDTH_INCHES = 8.5


class _Chart(NamedTuple):
    name: str
    caption: str
    height_inches: float
    draw: Callable[[Figure], None]


def save_report(analysis: Analysis, path: Path, figures_folder: Path | None = None) -> None:
    """Write the page and, given a folder, each of its figures as PNG and SVG."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report: {path} must end in .html, so that it replaces no other file.")
    reads, frozen = analysis.reads, analysis.table.frozen
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    plan = {} if frozen is None else frozen.plan.model_dump(mode="json", exclude_none=True)
    folder = analysis.table.folders[0] if len(analysis.table.folders) == 1 else None
    page = template.render(
        reads=reads,
        summary=summary,
        headline=headline,
        glossary=Glossary(),
        probed=headline.what_was_probed(analysis.table, reads),
        cost=headline.cost_of_the_probe(analysis.table),
        warnings=reads.warnings,
        hand_off=hand_off_in_words(reads),
        header=frozen.header() if frozen else "",
        command=reads.advice and headline.next_command(reads.advice, folder),
        batch_groups=BATCH_GROUPS,
        charts=[(chart, _save(chart, figures_folder)) for chart in _charts(analysis)],
        trainer_cells=figures.advised_cells(reads) or figures.cells_to_draw(reads),
        plan=_pairs({flag_spelling(key): value for key, value in plan.items()}),
        provenance=_pairs(frozen.provenance if frozen else {}),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page)


def _pairs(values: dict[str, Any]) -> dict[str, str]:
    return {
        key: ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in values.items()
        if value not in ([], {})
    }


def _charts(analysis: Analysis) -> Iterator[_Chart]:
    if not (names := figures.cells_to_draw(analysis.reads)):
        return
    reads = analysis.reads
    read = {
        name for name, each in reads.learnability.items() if any(r.seeds for r in each.values())
    }
    if tested := [name for name in names if name in read]:
        yield _Chart(
            "learnability-evidence",
            evidence_figure.CAPTION,
            evidence_figure.height_inches(tested),
            partial(evidence_figure.reads_against_null, analysis=analysis, cells=tested),
        )
    if reads.tasks:
        yield _Chart(
            "tasks-against-cells",
            task_figure.caption(reads),
            task_figure.height_inches(reads),
            partial(task_figure.tasks_against_cells, reads=reads, cells=names),
        )
    yield _Chart(
        "draws-by-seed",
        "Each seed's draws. GRPO learns from the differences within a column.",
        1.2 + 1.3 * len(names),
        partial(figures.draws_by_seed, analysis=analysis),
    )
    yield _Chart(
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
            yield _Chart(
                trace.name,
                "The draws of the group with the median spread.",
                3.4,
                partial(figures.traces, trace=trace, title=title, rows=rows),
            )
    if varied := figures.cells_with_variance(analysis.reads):
        yield _Chart(
            "variance-sources",
            "Where the reward's variance comes from. It does not say which part can be learned.",
            1.3 + 0.4 * len(varied),
            partial(figures.variance_sources, analysis=analysis),
        )


def _save(chart: _Chart, folder: Path | None) -> str:
    """Draw a chart, and return its SVG in base 64."""
    with figures.figure_style():
        figure = Figure(figsize=(_WIDTH_INCHES, chart.height_inches), layout="constrained")
        chart.draw(figure)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        if folder is not None:
            folder.mkdir(exist_ok=True)
            (folder / f"{chart.name}.svg").write_bytes(svg.getvalue())
            figure.set_layout_engine(None)  # it is laid out already, which is most of the work
            figure.savefig(folder / f"{chart.name}.png", dpi=120)
    return base64.b64encode(svg.getvalue()).decode()
