"""Torch7's `image.scale`. Every output is a weighted sum of its neighbours.

`scale` adds them up in the Lua's order, and so matches it bit for bit. The kernel for float32 clips uses
the same weights but shrinks the height first, on whole rows of bytes, which suits SIMD.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.jit import kernel

ONE = np.float32(1)
BYTE_TO_UNIT = np.float32(1 / 255)
FUSED = 3  # taps that the kernel always takes; most outputs have no more
MARGIN = 4 * FUSED  # values around a line of RGBX pixels, for taps of weight 0 to land on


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
    table = np.zeros((m, max(sizes.max(), FUSED)), np.float32)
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


def _along_first_axis(values: NDArray[np.float32], m: int) -> NDArray[np.float32]:
    first, _, weights, divisor = taps(len(values), m)
    shape = (m,) + (1,) * (values.ndim - 1)
    total = np.zeros((m, *values.shape[1:]), np.float32)
    for k, column in enumerate(weights.T):
        total += column.reshape(shape) * values.take(first + k, 0, mode="clip")
    return total / divisor.reshape(shape)


def scale(picture: NDArray[np.float32], height: int, width: int) -> NDArray[np.float32]:
    """An H x W (x C) picture, resized along rows and then along columns."""
    return _along_first_axis(_along_first_axis(picture.swapaxes(0, 1), width).swapaxes(0, 1), height)


@lru_cache(maxsize=256)
def _divided_taps(n: int, m: int) -> tuple[Any, ...]:
    first, sizes, weights, divisor = taps(n, m)
    return first, sizes, weights / divisor[:, None]


@kernel(fastmath={"contract"})
def _scale_quickly(frame: Any, box: Any, mirror: bool, across: Any, down: Any, mean: Any, out: Any, t: int) -> None:
    top, left, height, width = box
    rows, last = frame.reshape(len(frame), -1), top + height - 1
    padded = np.zeros(4 * width + 2 * MARGIN, np.float32)
    line = padded[MARGIN:]
    first, sizes, weights = across
    # Unsigned indices spare Numba its test for negative ones. A step of -4 wraps round, as it should.
    starts = (MARGIN + 4 * (width - 1 - first if mirror else first)).astype(np.uint64)
    step, one, two = np.uint64(-4 if mirror else 4), np.uint64(1), np.uint64(2)
    less_red, less_green, less_blue = mean[0], mean[1], mean[2]
    for y in range(out.shape[2]):
        row, shares = top + down[0][y], down[2][y]
        a, b, c = rows[row, 4 * left :], rows[min(row + 1, last), 4 * left :], rows[min(row + 2, last), 4 * left :]
        u, v, w = shares[0], shares[1], shares[2]
        for n in range(4 * width):
            line[n] = u * a[n] + v * b[n] + w * c[n]
        for k in range(FUSED, down[1][y]):
            a, u = rows[row + k, 4 * left :], shares[k]
            for n in range(4 * width):
                line[n] += u * a[n]
        reds, greens, blues = out[0, t, y], out[1, t, y], out[2, t, y]
        for x in range(out.shape[3]):
            h, i, j = starts[x], starts[x] + step, starts[x] + step + step
            u, v, w = weights[x, 0], weights[x, 1], weights[x, 2]
            red = u * padded[h] - less_red + v * padded[i] + w * padded[j]
            green = u * padded[h + one] - less_green + v * padded[i + one] + w * padded[j + one]
            blue = u * padded[h + two] - less_blue + v * padded[i + two] + w * padded[j + two]
            for k in range(FUSED, sizes[x]):
                j, u = j + step, weights[x, k]
                red, green, blue = red + u * padded[j], green + u * padded[j + one], blue + u * padded[j + two]
            reds[x], greens[x], blues[x] = red, green, blue


class Scaler:
    """Writes a box (top, left, height, width) of RGBX frames into the steps of a 3 x T x H x W `clip`.

    The crop is mirrored, resized, brought back to 0-255 and less `mean`. A float64 clip is the Lua's bit
    for bit; a float32 one is within 1e-3.
    """

    def __init__(
        self, box: tuple[int, int, int, int], mirror: bool, mean: NDArray[np.float64], clip: NDArray[np.floating]
    ) -> None:
        top, left, height, width = box
        if min(top, left, height - 1, width - 1) < 0:
            raise ValueError(f"{box} is not a box")
        self.rows, self.columns = slice(top, top + height), slice(left, left + width)
        self.mirror, self.mean, self.clip = mirror, mean, clip
        across, down = _divided_taps(width, clip.shape[3]), _divided_taps(height, clip.shape[2])
        self._arguments = box, mirror, across, down, mean.astype(np.float32), clip

    def write(self, frame: NDArray[np.uint8], t: int) -> None:
        if frame.shape[0] < self.rows.stop or frame.shape[1] < self.columns.stop:  # the kernel would read past it
            raise ValueError(f"the box is not inside a frame of {frame.shape[:2]}")
        if self.clip.dtype == np.float32:
            _scale_quickly(np.ascontiguousarray(frame), *self._arguments, t)
            return
        crop = frame[self.rows, self.columns, :3][:, :: -1 if self.mirror else 1]
        small = scale(crop.astype(np.float32) * BYTE_TO_UNIT, *self.clip.shape[2:])
        self.clip[:, t] = (small.astype(np.float64) * 255 - self.mean).transpose(2, 0, 1)
