"""What the reports share: a page that needs nothing else, not even a network."""

import base64
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from grpo_probe.charts import figures
from grpo_probe.errors import InputError
from grpo_probe.settings import flag_spelling
from grpo_probe.text import printable, write_atomically


class Chart(NamedTuple):
    name: str
    caption: str
    height_inches: float
    draw: Callable[[Figure], None]
    width_inches: float = 8.5


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
)


def save_page(template: str, path: Path, **values: Any) -> None:
    page = _TEMPLATES.get_template(template).render(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page)


def save_asked_page(template: str, path: Path, **values: Any) -> None:
    """Write it where --report says."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report: {path} must end in .html, so that it replaces no other file.")
    try:
        save_page(template, path, **values)
    except OSError as error:
        raise InputError(f"report: cannot write {path} ({error.strerror}).") from None


def as_pairs(values: dict[str, Any]) -> dict[str, str]:
    return {
        flag_spelling(key): ", ".join(map(str, value)) if isinstance(value, list) else str(value)
        for key, value in values.items()
        if value not in ([], {})
    }


def drawn(chart: Chart, folder: Path | None = None) -> str:
    """Draw a chart, and return its SVG in base 64. Given a folder, save it there too."""
    with figures.figure_style():
        figure = Figure(figsize=(chart.width_inches, chart.height_inches), layout="constrained")
        chart.draw(figure)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        if folder is not None:
            folder.mkdir(exist_ok=True)
            (folder / f"{chart.name}.svg").write_bytes(svg.getvalue())
            figure.set_layout_engine(None)  # it is laid out already, which is most of the work
            figure.savefig(folder / f"{chart.name}.png", dpi=120)
    return base64.b64encode(svg.getvalue()).decode()
