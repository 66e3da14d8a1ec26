"""Torch7's `image.scale`, bit for bit: float32, along rows and then along columns.

Every output is a weighted sum of neighbours, added left to right and then divided. Both passes
therefore run across whole lines, where SIMD cannot change the order of any sum; the picture is
transposed in between so that those lines are contiguous.
"""

import threading
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.jit import kernel

ONE = np.float32(1)
BYTE_TO_UNIT = np.float32(1 / 255)
BLOCK = 8  # pixels
_local = threading.local()


class Taps(NamedTuple):
    """Output d is sum(weights[d, k] * x[first[d] + k] for k < sizes[d]) / divisor[d]."""

    first: NDArray[np.int64]
    sizes: NDArray[np.int64]
    weights: NDArray[np.float32]
    divisor: NDArray[np.float32]


@lru_cache(maxsize=256)
def taps(n: int, m: int) -> Taps:
    """How `n` values become `m`."""
    boxes = [_shrinking(n, m, d) if m < n else _growing(n, m, d) for d in range(m)]
    sizes = np.array([len(weights) for _, weights in boxes])
    table = np.zeros((m, max(sizes.max(), 3)), np.float32)
    for row, (_, weights) in zip(table, boxes):
        row[: len(weights)] = weights
    divisor = np.cumsum(table, axis=1)[:, -1].copy() if m < n else np.ones(m, np.float32)
    return Taps(np.array([first for first, _ in boxes]), sizes, table, divisor)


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
def resample(source: Any, unit: Any, how: Taps, out: Any, exact: bool) -> None:
    """Fill the lines of `out` from the lines of `source * unit`. Unless `exact`, the last bit may differ."""
    first, sizes, weights, divisor = how
    length, last = out.shape[1], len(source) - 1
    for d in range(len(out)):
        # Three lines at once are enough for most outputs; a weight of 0 changes no bit.
        a, b, c = source[first[d]], source[min(first[d] + 1, last)], source[min(first[d] + 2, last)]
        total, u, v, w = out[d], weights[d, 0], weights[d, 1], weights[d, 2]
        by = divisor[d] if sizes[d] <= 3 else ONE
        if exact:
            for i in range(length):
                total[i] = (u * (a[i] * unit) + v * (b[i] * unit) + w * (c[i] * unit)) / by
        else:
            u, v, w = u * unit / by, v * unit / by, w * unit / by
            for i in range(length):
                total[i] = u * a[i] + v * b[i] + w * c[i]
        for k in range(3, sizes[d]):
            a, u, by = source[first[d] + k], weights[d, k], divisor[d] if k == sizes[d] - 1 else ONE
            for i in range(length):
                total[i] = (total[i] + u * (a[i] * unit)) / by


@kernel()
def _transpose(source: Any, top: int, left: int, height: int, mirror: bool, out: Any) -> None:
    """Line x of `out` becomes column `left` + x. Lines are filled up with their last value."""
    width, last = len(out), top + height - 1
    for y in range(0, out.shape[1], 4):
        a, b = source[min(top + y, last)], source[min(top + y + 1, last)]
        c, d = source[min(top + y + 2, last)], source[min(top + y + 3, last)]
        at = np.uint64(y)  # unsigned indices spare Numba its test for negative ones
        for x in range(width):
            line, i = np.uint64(x), np.uint64(left + (width - 1 - x if mirror else x))
            out[line, at], out[line, at + np.uint64(1)] = a[i], b[i]
            out[line, at + np.uint64(2)], out[line, at + np.uint64(3)] = c[i], d[i]


@kernel()
def _scale_crop(
    frame: Any, box: Any, mirror: bool, across: Taps, down: Taps, mean: Any, scratch: Any, out: Any, t: int
) -> None:
    pixels = frame.view(np.uint32).reshape(frame.shape[:2])
    top, left, height, width = box
    out_height, out_width = out.shape[2:]
    exact = out.itemsize == 8
    # Lines of whole SIMD blocks leave no remainder for slow scalar code.
    tall, wide = -(-height // BLOCK) * BLOCK, -(-out_width // BLOCK) * BLOCK
    columns = scratch[0, : width * tall].view(np.uint32).reshape(width, tall)
    narrow = scratch[1, : out_width * tall * 4].reshape(out_width, tall * 4)
    rows = scratch[0, : height * wide * 4].reshape(height, wide * 4)
    small = scratch[1, : out_height * wide * 4].reshape(out_height, wide * 4)
    _transpose(pixels, top, left, height, mirror, columns)
    resample(columns.view(np.uint8), BYTE_TO_UNIT, across, narrow, exact)
    _transpose(narrow.view(np.complex128), 0, 0, out_width, False, rows.view(np.complex128))  # 16 bytes a pixel
    resample(rows, ONE, down, small, exact)
    for y in range(out_height):
        line, red, green, blue = small[y], out[0, t, y], out[1, t, y], out[2, t, y]
        full, less_red, less_green, less_blue = out.dtype.type(255), mean[0], mean[1], mean[2]
        for x in range(out_width):
            red[x] = line[4 * x] * full - less_red
            green[x] = line[4 * x + 1] * full - less_green
            blue[x] = line[4 * x + 2] * full - less_blue


class Scaler:
    """Writes a box (top, left, height, width) of RGBX frames into the steps of a 3 x T x H x W `clip`.

    The crop is mirrored, resized, brought back to 0-255 and less `mean`, in the Lua's order. A float64
    clip is the Lua's bit for bit; a float32 one is within 1e-3.
    """

    def __init__(
        self, box: tuple[int, int, int, int], mirror: bool, mean: NDArray[np.float64], clip: NDArray[np.floating]
    ) -> None:
        top, left, height, width = box
        if min(top, left, height - 1, width - 1) < 0:
            raise ValueError(f"{box} is not a box")
        self.bottom, self.right = top + height, left + width
        out_height, out_width = clip.shape[2:]
        across, down = tuple(taps(width, out_width)), tuple(taps(height, out_height))  # Numba types these sooner
        scratch = _scratch((max(height, out_height) + BLOCK) * max(width, 4 * (out_width + BLOCK)))
        self._arguments = box, mirror, across, down, mean.astype(clip.dtype), scratch, clip

    def write(self, frame: NDArray[np.uint8], t: int) -> None:
        if frame.shape[0] < self.bottom or frame.shape[1] < self.right:  # the kernel would read past the frame
            raise ValueError(f"the box is not inside a frame of {frame.shape[:2]}")
        _scale_crop(np.ascontiguousarray(frame), *self._arguments, t)


def _scratch(size: int) -> NDArray[np.float32]:
    """Two lines of `size` values. Fresh memory for each frame would cost more than the resize."""
    if getattr(_local, "size", 0) < size:
        _local.size, _local.lines = size, np.empty((2, -(-size // 16) * 16), np.float32)
    return _local.lines
