"""Torch7's `image.scale`, bit for bit. Every output is a weighted sum of its neighbours."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

ONE = np.float32(1)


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
    table = np.zeros((m, sizes.max()), np.float32)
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
