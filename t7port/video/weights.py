"""The weights of Torch7's resize, laid out for the compiled loops."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.torch7.resize import taps

LANES = 16  # rows or columns that are computed together
BLOCK = 2 * LANES  # bytes of a row that are read at once
TILE = 8  # the side of the squares in which pictures are transposed


class Weights(NamedTuple):
    """Output d is sum(shares[d, k] * x[first[d] + k]). Every output has the same number of terms."""

    first: NDArray[np.int64]
    shares: NDArray[np.float32]


@lru_cache(maxsize=1024)
def weights(start: int, count: int, outputs: int, mirror: bool = False, subsampling: int = 1) -> Weights:
    """How `count` pixels from `start` become `outputs`, in a plane that has a value for every `subsampling` pixels."""
    first, _, shares, divisor = taps(count, outputs)
    pixels = np.minimum(first[:, None] + np.arange(shares.shape[1]), count - 1)
    values = (start + (count - 1 - pixels if mirror else pixels)) // subsampling
    values = np.where(shares > 0, values, values[:, :1])  # a term of weight 0 must not widen the table
    terms = int((values.max(axis=1) - values.min(axis=1)).max()) + 1
    first = np.minimum(values.min(axis=1), values.max() + 1 - terms)  # never past the last value
    table = np.zeros((outputs, terms), np.float32)
    np.add.at(table, (np.arange(outputs)[:, None], values - first[:, None]), shares / divisor[:, None])
    return Weights(first, table)
