"""A film of episodes side by side."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
from PIL import Image, ImageDraw, ImageFont, ImageOps

from grpo_probe.errors import InputError
from grpo_probe.probe.plan.frozen import FrozenPlan
from grpo_probe.probe.rollout.episode import Episode
from grpo_probe.sim.filming import film
from grpo_probe.sim.simulator import Simulator
from grpo_probe.text import write_atomically

_TILE_PIXELS = (320, 240)
_CAPTION_PIXELS = 24
_MOST_TILES = 16
_FRAMES_PER_SECOND, _FRAMES_PER_SECOND_OF_A_GIF = 15, 10
_CLOSING_FRAMES = 15


class Tile(NamedTuple):
    episode: Episode  # with its trace
    caption: str


def save_video(frozen: FrozenPlan, tiles: Sequence[Tile], columns: int, path: Path) -> None:
    """An episode that has ended stays on its last frame."""
    simulator = Simulator(frozen.plan.env_config, tiles[0].episode.job.start.task)
    ticks_per_second = simulator.env_info().ticks_per_second or _FRAMES_PER_SECOND
    simulator.close()
    is_a_gif = path.suffix == ".gif"
    wanted_rate = _FRAMES_PER_SECOND_OF_A_GIF if is_a_gif else _FRAMES_PER_SECOND
    ticks_per_frame = max(1, round(ticks_per_second / wanted_rate))
    rate = Fraction(ticks_per_second / ticks_per_frame).limit_denominator(100)
    frames = _frames(frozen, tiles[:_MOST_TILES], columns, ticks_per_frame)
    first = next(frames)
    try:
        write_atomically(path, partial(_save_gif if is_a_gif else _save_mp4, first, frames, rate))
    except OSError as error:
        raise InputError(f"out: cannot write {path} ({error.strerror}); choose another.") from None


def _save_mp4(first: Image.Image, rest: Iterator[Image.Image], rate: Fraction, path: Path) -> None:
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", rate, {"preset": "veryfast"})
        stream.width, stream.height = first.size
        for frame in itertools.chain([first], rest):
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))  # type: ignore[no-untyped-call]
        container.mux(stream.encode())


def _save_gif(first: Image.Image, rest: Iterator[Image.Image], rate: Fraction, path: Path) -> None:
    """All frames share one palette, so that each stores only what has moved."""
    head = first.quantize(method=Image.Quantize.MAXCOVERAGE)
    later = (frame.quantize(palette=head, dither=Image.Dither.NONE) for frame in rest)
    head.save(path, "GIF", save_all=True, append_images=later, duration=float(1000 / rate), loop=0)


def _frames(
    frozen: FrozenPlan, tiles: Sequence[Tile], columns: int, ticks_per_frame: int
) -> Iterator[Image.Image]:
    width, height = _TILE_PIXELS[0], _TILE_PIXELS[1] + _CAPTION_PIXELS
    sheet = Image.new("RGB", (columns * width, math.ceil(len(tiles) / columns) * height))
    corners = [(n % columns * width, n // columns * height) for n in range(len(tiles))]
    films = []
    for (episode, caption), (x, y) in zip(tiles, corners, strict=True):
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
