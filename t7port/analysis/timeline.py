"""Events as bands of colour along time."""

import colorsys
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from t7port.analysis.events import Event, Recording, completed
from t7port.video.lettering import Colour, draw_text
from t7port.video.pictures import with_caption

Pixels = NDArray[np.uint8]
WHITE, GREY, INK = (255, 255, 255), (217, 221, 227), (28, 35, 48)
WIDTH, MARGIN, LINE, FONT, LEGEND_COLUMNS = 1200, 60, 24, 14, 5  # of the sheet, in pixels
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400)  # seconds
# Tableau's ten colours, less the grey, which is the background's.
PALETTE = (
    *((31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40), (148, 103, 189)),
    *((140, 86, 75), (227, 119, 194), (188, 189, 34), (23, 190, 207)),
)
GOLDEN_ANGLE = 0.381966  # of a full turn: steps of this size spread hues evenly


def label_colours(labels: Iterable[str], background: str) -> dict[str, Colour]:
    colours: dict[str, Colour] = {}
    for i, label in enumerate(sorted(set(labels) - {background})):
        if i < len(PALETTE):
            colours[label] = PALETTE[i]
        else:
            red, green, blue = colorsys.hls_to_rgb(i * GOLDEN_ANGLE % 1, (0.25, 0.72, 0.45)[i % 3], 0.7)
            colours[label] = round(255 * red), round(255 * green), round(255 * blue)
    if background:
        colours[background] = GREY
    return colours


def band(events: Sequence[Event], start: float, end: float, colours: dict[str, Colour], width: int) -> Pixels:
    """One row of `width` RGB pixels. Short events are drawn last, and a pixel wide at least, so that they show."""
    row = np.full((1, width, 3), WHITE, np.uint8)
    for event in sorted(events, key=lambda event: -event.duration):
        left, right = (round((time - start) / (end - start) * width) for time in (event.start, event.end))
        left = min(left, width - 1)
        row[0, left : max(right, left + 1)] = colours[event.label]
    return row


def clock(seconds: float) -> str:
    """`7.5 s` within a minute, and beyond it `1:07` or `1:01:07`."""
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02d}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"


class Timelines:
    """Draws recordings, with one colour a label. Where the truth is known, it is a band above the found events."""

    def __init__(self, recordings: Sequence[Recording], background: str) -> None:
        self.background = background
        labels = (event.label for recording in recordings for event in [*recording.found, *(recording.truth or ())])
        self.colours = label_colours(labels, background)

    def bands(self, recording: Recording, width: int) -> dict[str, Pixels]:
        start, end = recording.start, recording.end
        sides = {"found": recording.found}
        if recording.truth is not None:
            sides = {"true": completed(recording.truth, start, end, self.background), **sides}
        return {side: band(events, start, end, self.colours, width) for side, events in sides.items()}

    def sheet(self, recordings: Sequence[Recording]) -> Image.Image:
        """A legend, and under it each recording's name, bands and time axis."""
        width = WIDTH - 2 * MARGIN
        legend_lines = -(-len(self.colours) // LEGEND_COLUMNS)
        lines = 1 + legend_lines + sum(4 if recording.truth is None else 5 for recording in recordings)
        sheet = Image.new("RGB", (WIDTH, lines * LINE), WHITE)
        for i, (label, colour) in enumerate(self.colours.items()):
            row, column = divmod(i, LEGEND_COLUMNS)
            x, y = MARGIN + column * width // LEGEND_COLUMNS, LINE // 2 + row * LINE
            sheet.paste(colour, (x, y + 2, x + FONT, y + 2 + FONT))
            draw_text(sheet, (x + FONT + 6, y), label if len(label) <= 24 else label[:23] + "…", INK, FONT)
        y = (1 + legend_lines) * LINE
        for recording in recordings:
            draw_text(sheet, (MARGIN, y + 2), recording.path[-120:], INK, FONT)
            for side, row_of_pixels in self.bands(recording, width).items():
                y += LINE
                draw_text(sheet, (10, y + 2), side, INK, FONT)
                sheet.paste(Image.fromarray(row_of_pixels.repeat(LINE - 2, 0)), (MARGIN, y))
            y += LINE
            duration = recording.end - recording.start
            tick = next((tick for tick in TICKS if duration <= 12 * tick), duration / 12)
            for time in np.arange(np.ceil(recording.start / tick), recording.end // tick + 1) * tick:
                x = MARGIN + round((time - recording.start) / duration * width)
                sheet.paste(INK, (x, y - 2, x + 1, y + FONT))
                draw_text(sheet, (x + 4, y), clock(time), INK, FONT)
            y += 2 * LINE
        return sheet

    def under_video(self, recording: Recording) -> Callable[[Pixels, int, float], Pixels]:
        """Gives a function that captions a frame, and puts the bands under it with a mark at its time."""
        starts = [event.start for event in recording.found]

        @cache
        def panel(height: int, width: int) -> Pixels:
            thickness, parts = max(height // 32 * 2, 8), []
            for side, row in self.bands(recording, width).items():
                part = Image.fromarray(row.repeat(thickness, 0))
                if recording.truth is not None:
                    draw_text(part, (2, 0), side, INK, thickness * 3 // 4)
                parts += [np.zeros((2, width, 3), np.uint8), np.asarray(part)]
            return np.concatenate(parts)

        def decorate(frame: Pixels, position: int, time: float) -> Pixels:
            height, width = frame.shape[:2]
            event = recording.found[max(bisect_right(starts, time) - 1, 0)]
            picture = np.concatenate([with_caption(frame, event.label), panel(height, width)])
            x = int((time - recording.start) / (recording.end - recording.start) * width)
            picture[height:, max(x - 1, 0) : x + 1 + width // 400] = 0
            return picture

        return decorate
