"""The weights of Torch7's resize, laid out for the compiled loops."""

from functools import lru_cache
from typing import Any

import numpy as np

from t7port.torch7.resize import taps

FUSED = 3  # rows that are always mixed in one pass; most outputs need no more
BLOCK = 8  # pixels that are computed together


@lru_cache(maxsize=256)
def divided_taps(n: int, m: int) -> tuple[Any, ...]:
    """For each output: its first input, how many it takes, and their weights."""
    first, sizes, weights, divisor = taps(n, m)
    return first, sizes, np.pad(weights / divisor[:, None], ((0, 0), (0, max(FUSED - weights.shape[1], 0))))


@lru_cache(maxsize=256)
def blocked_taps(n: int, m: int, mirror: bool) -> tuple[Any, ...]:
    """For each block: its first output, its taps, its pixels' first values in a line, and each tap's weights."""
    first, sizes, weights = divided_taps(n, m)
    blocks = np.minimum(np.arange(0, m, BLOCK), m - BLOCK)[:, None] + np.arange(BLOCK)  # the last may overlap
    margin = weights.shape[1]  # pixels around the line, for taps of weight 0 to land on
    starts = 4 * (margin + (n - 1 - first if mirror else first))
    by_value = weights[blocks].transpose(0, 2, 1).repeat(4, axis=2)
    return blocks[:, 0].copy(), sizes[blocks].max(axis=1), starts[blocks], np.ascontiguousarray(by_value)
