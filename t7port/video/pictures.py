"""Sheets of clips, and videos with captions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from t7port.files import PathLike, replacing
from t7port.video.lettering import Colour, draw_text, text_width

Pictures = NDArray[np.uint8]  # T x H x W x 3
CELL, GAP, CAPTION = 112, 4, 20
FRAMES_SHOWN = 4
BACKGROUND, WHITE, GREEN, RED = (24, 24, 28), (240, 240, 240), (120, 220, 130), (255, 125, 115)


def _strip(frames: Sequence[Pictures], caption: str, colour: Colour, width: int = 0) -> Image.Image:
    """Frames side by side under a caption."""
    cell_width = min(max(round(CELL * frames[0].shape[1] / frames[0].shape[0]), 1), 4 * CELL)
    strip = Image.new("RGB", (max(cell_width * len(frames), width), CAPTION + CELL), BACKGROUND)
    for i, frame in enumerate(frames):
        strip.paste(Image.fromarray(frame).resize((cell_width, CELL)), (i * cell_width, CAPTION))
    draw_text(strip, (2, 2), caption, colour, 12)
    return strip


def _grid(strips: list[Image.Image], columns: int) -> Image.Image:
    width, height = strips[0].width + GAP, strips[0].height + GAP
    rows = -(-len(strips) // columns)
    grid = Image.new("RGB", (width * min(columns, len(strips)) + GAP, height * rows + GAP), BACKGROUND)
    for i, strip in enumerate(strips):
        grid.paste(strip, (GAP + i % columns * width, GAP + i // columns * height))
    return grid


def write_sheet(path: PathLike, clips: list[tuple[Pictures, str, Colour]]) -> None:
    """A PNG with a few frames of each clip under its caption."""
    strips = []
    for clip, caption, colour in clips:
        steps = np.linspace(0, len(clip) - 1, FRAMES_SHOWN).round().astype(int)
        strips.append(_strip(list(clip[steps]), caption, colour))
    with replacing(path) as file:
        _grid(strips, 2).save(file, "PNG", compress_level=1)  # more is slow, and gains little on footage


def write_moving_sheet(path: PathLike, clips: list[tuple[Pictures, str, Colour]]) -> None:
    """An MP4 in which the clips play side by side."""
    with video_writer(path, 8) as write:
        for t in range(len(clips[0][0])):
            write(np.asarray(_grid([_strip([clip[t]], text, colour, 3 * CELL) for clip, text, colour in clips], 3)))


def with_caption(frame: Pictures, caption: str) -> Pictures:
    picture = Image.fromarray(frame)
    size = max(picture.height // 16, 10)
    ImageDraw.Draw(picture).rectangle((0, 0, text_width(caption, size) + 12, size * 5 // 4 + 8), BACKGROUND)
    draw_text(picture, (6, 4), caption, WHITE, size)
    return np.asarray(picture)


@contextmanager
def video_writer(path: PathLike, fps: float) -> Iterator[Callable[..., None]]:
    """Gives `write(frame, seconds=None)`, which adds an RGB frame to an H.264 file."""
    tick = Fraction(1, 90_000)
    with replacing(path) as file, av.open(file, "w", "mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), {"preset": "veryfast"})
        codec = stream.codec_context
        codec.time_base = tick
        stamps = [0, -1]  # frames written, and the last timestamp

        def write(pixels: Pictures, seconds: float | None = None) -> None:
            if stamps[0] == 0:  # players need even sides
                codec.height, codec.width = (side + side % 2 for side in pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            stamp = round((stamps[0] / fps if seconds is None else seconds) / tick)
            stamps[:] = stamps[0] + 1, max(stamp, stamps[1] + 1)
            frame.pts, frame.time_base = stamps[1], tick
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
