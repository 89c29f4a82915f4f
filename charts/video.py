"""A video of a group's draws side by side."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
from PIL import Image, ImageDraw, ImageFont, ImageOps

from grpo_probe.errors import InputError
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.probe.table import diagnostics_of
from grpo_probe.sim.filming import film
from grpo_probe.sim.simulator import Simulator
from grpo_probe.text import amount

_TILE_PIXELS = (320, 240)
_CAPTION_PIXELS = 24
_MOST_TILES = 16
_FRAMES_PER_SECOND = 15
_CLOSING_FRAMES = 15


def save_video(frozen: FrozenPlan, episodes: Sequence[Episode], path: Path) -> None:
    """Film episodes that kept their traces. One that has ended stays on its last frame."""
    simulator = Simulator(frozen.plan.env_config, episodes[0].job.start.task)
    ticks_per_second = simulator.env_info().ticks_per_second or _FRAMES_PER_SECOND
    simulator.close()
    ticks_per_frame = max(1, round(ticks_per_second / _FRAMES_PER_SECOND))
    rate = Fraction(ticks_per_second / ticks_per_frame).limit_denominator(100)
    frames = _frames(frozen, episodes[:_MOST_TILES], ticks_per_frame)
    first, partial = next(frames), path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file, av.open(file, "w", format="mp4") as container:
            stream = container.add_stream("h264", rate, {"preset": "veryfast"})
            stream.width, stream.height = first.size
            for frame in itertools.chain([first], frames):
                container.mux(stream.encode(av.VideoFrame.from_image(frame)))  # type: ignore[no-untyped-call]
            container.mux(stream.encode())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"out: cannot write {path} ({error.strerror}); choose another.") from None
    finally:
        partial.unlink(missing_ok=True)


def _frames(
    frozen: FrozenPlan, episodes: Sequence[Episode], ticks_per_frame: int
) -> Iterator[Image.Image]:
    columns = len(episodes) if len(episodes) <= 3 else 4 if len(episodes) != 9 else 3
    width, height = _TILE_PIXELS[0], _TILE_PIXELS[1] + _CAPTION_PIXELS
    sheet = Image.new("RGB", (columns * width, math.ceil(len(episodes) / columns) * height))
    corners = [(n % columns * width, n // columns * height) for n in range(len(episodes))]
    films = []
    for episode, (x, y) in zip(episodes, corners, strict=True):
        caption = _caption(episode, diagnostics_of(frozen).unit_of(frozen.plan.reward))
        ImageDraw.Draw(sheet).text((x + 6, y + 3), caption, "white", ImageFont.load_default(15))
        chunks = [(chunk.actions, not chunk.decoded) for chunk in episode.chunks]
        films.append(film(frozen.plan.env_config, episode.job.start, chunks, ticks_per_frame))
    for pictures in itertools.zip_longest(*films):
        for picture, (x, y) in zip(pictures, corners, strict=True):
            if picture is not None:
                tile = ImageOps.pad(Image.fromarray(picture), _TILE_PIXELS)
                sheet.paste(tile, (x, y + _CAPTION_PIXELS))
        yield sheet
    yield from itertools.repeat(sheet, _CLOSING_FRAMES)


def _caption(episode: Episode, unit: str) -> str:
    row, job = episode.row(), episode.job
    name = "anchor" if job.cell.anchor == job.cell.name and job.draw == 0 else f"draw {job.draw}"
    result = row["failure"] or f"reward {amount(row['reward'], unit, '+')}"
    return f"{name}: {result}{', success' if row['success'] else ''}"
