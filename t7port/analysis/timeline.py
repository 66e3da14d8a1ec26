"""Events as bands of colour along time."""

import colorsys
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from t7port.analysis.events import Event

Colour = tuple[int, int, int]
UNLABELLED, GREY = (255, 255, 255), (217, 221, 227)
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


def band(
    events: Sequence[Event], start: float, end: float, colours: dict[str, Colour], width: int
) -> NDArray[np.uint8]:
    """One row of `width` RGB pixels. Short events are drawn last, and a pixel wide at least, so that they show."""
    row = np.full((1, width, 3), UNLABELLED, np.uint8)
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
