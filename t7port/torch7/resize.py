"""Torch7's `image.scale`, bit for bit: float32, along rows and then along columns.

Every output is a weighted sum of neighbours, added left to right and then divided. Both passes
therefore run across whole lines, where SIMD cannot change the order of any sum; the picture is
transposed in between so that those lines are contiguous.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.jit import kernel

ONE = np.float32(1)
BYTE_TO_UNIT = np.float32(1 / 255)


class Taps(NamedTuple):
    """Output d is sum(weights[d, k] * x[first[d] + k] for k < count[d]) / divisor[d]."""

    first: NDArray[np.int64]
    count: NDArray[np.int64]
    weights: NDArray[np.float32]
    divisor: NDArray[np.float32]


@lru_cache(maxsize=256)
def taps(n: int, m: int) -> Taps:
    """How `n` values become `m`."""
    boxes = [_shrinking(n, m, d) if m < n else _growing(n, m, d) for d in range(m)]
    count = np.array([len(weights) for _, weights in boxes])
    table = np.zeros((m, count.max()), np.float32)
    for row, (_, weights) in zip(table, boxes):
        row[: len(weights)] = weights
    divisor = np.cumsum(table, axis=1)[:, -1].copy() if m < n else np.ones(m, np.float32)
    return Taps(np.array([first for first, _ in boxes]), count, table, divisor)


def _growing(n: int, m: int, d: int) -> tuple[int, list[np.float32]]:
    if n == 1 or d == m - 1:
        return n - 1, [ONE]
    place = np.float32(d) * (np.float32(n - 1) / np.float32(m - 1))
    part = place - np.floor(place)
    return int(place), [ONE - part, part]


def _shrinking(n: int, m: int, d: int) -> tuple[int, list[np.float32]]:
    ratio = np.float32(n) / np.float32(m)
    start, end = np.float32(d) * ratio, np.float32(d + 1) * ratio
    weights = [ONE - (start - np.floor(start))] + [ONE] * (int(end) - int(start) - 1)
    if int(end) < n:
        weights.append(end - np.floor(end))
    return int(start), weights


@kernel()
def resample(source: Any, unit: np.float32, how: Taps, out: Any) -> None:
    """Fill the lines of `out` from the lines of `source * unit`."""
    first, count, weights, divisor = how
    length = out.shape[1]
    for d in range(out.shape[0]):
        total, line, weight = out[d], source[first[d]], weights[d, 0]
        for i in range(length):
            total[i] = weight * (np.float32(line[i]) * unit)
        for k in range(1, count[d]):
            line, weight = source[first[d] + k], weights[d, k]
            for i in range(length):
                total[i] += weight * (np.float32(line[i]) * unit)
        by = divisor[d]
        for i in range(length):
            total[i] /= by


@kernel()
def _scale_crop(pixels: Any, box: Any, mirror: bool, across: Taps, down: Taps, mean: Any, out: Any, t: int) -> None:
    top, left, height, width = box
    out_height, out_width = out.shape[2:]
    columns = np.empty((width, height), np.uint32)
    for x in range(width):
        column, source = columns[x], pixels[top : top + height, left + (width - 1 - x if mirror else x)]
        for y in range(height):
            column[y] = source[y]
    narrow = np.empty((out_width, height * 4), np.float32)
    resample(columns.view(np.uint8), BYTE_TO_UNIT, across, narrow)

    rows = np.empty((height, 3 * out_width), np.float32)
    for y in range(height):
        row = rows[y]
        red, green, blue = row[:out_width], row[out_width:], row[2 * out_width :]
        source_pixels = narrow[:, 4 * y : 4 * y + 3]
        for x in range(out_width):
            red[x], green[x], blue[x] = source_pixels[x, 0], source_pixels[x, 1], source_pixels[x, 2]
    small = np.empty((out_height, 3 * out_width), np.float32)
    resample(rows, ONE, down, small)

    for c in range(3):
        offset = mean[c]
        for y in range(out_height):
            target, values = out[c, t, y], small[y, c * out_width :]
            for x in range(out_width):
                target[x] = np.float64(values[x]) * 255.0 - offset


def scale_crop(
    frame: NDArray[np.uint8],
    box: tuple[int, int, int, int],
    mirror: bool,
    mean: NDArray[np.float64],
    clip: NDArray[np.floating],
    t: int,
) -> None:
    """Write `box` (top, left, height, width) of an H x W x 4 RGBX `frame` into `clip[:, t]`.

    The crop is mirrored, resized, brought back to 0-255 and less `mean`, in the Lua's order.
    """
    top, left, height, width = box
    if min(top, left, frame.shape[0] - top - height, frame.shape[1] - left - width) < 0:
        raise ValueError(f"the box {box} is not inside a frame of {frame.shape[:2]}")  # the kernel cannot tell
    pixels = np.ascontiguousarray(frame).view(np.uint32).reshape(frame.shape[:2])
    _scale_crop(pixels, box, mirror, taps(width, clip.shape[3]), taps(height, clip.shape[2]), mean, clip, t)
