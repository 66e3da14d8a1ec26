"""Frames shrunk to a few pixels, by which copies of a video are found."""

import numpy as np
from numpy.typing import NDArray

from t7port.video.decoded import Decoded

SIDE = 3
ROWS_A_BLOCK = 12  # that are looked at; more would only take longer


def thumbnail(picture: Decoded | NDArray[np.uint8]) -> str:
    """`SIDE` x `SIDE` RGB pixels, in hexadecimal."""
    return np.rint(shrunk(picture, SIDE)).clip(0, 255).astype(np.uint8).tobytes().hex()


def shrunk(picture: Decoded | NDArray[np.uint8], side: int) -> NDArray[np.float64]:
    """The mean colour of each of `side` x `side` blocks."""
    if not isinstance(picture, Decoded):
        return _block_means(picture, side)[..., :3]
    if not picture.is_plain_yuv:
        return shrunk(picture.rgb(), side)
    # Converting a few means costs far less than converting the frame.
    widths = (plane.width for plane in picture.frame.planes)
    y, u, v = (_block_means(rows[:, :width, None], side)[..., 0] for rows, width in zip(picture.planes, widths))
    red_share, blue_share, is_full_range = picture.colours
    y, scale = (y, 1.0) if is_full_range else ((y - 16) * 255 / 219, 255 / 224)
    red, blue = y + (v - 128) * scale * 2 * (1 - red_share), y + (u - 128) * scale * 2 * (1 - blue_share)
    green = (y - red_share * red - blue_share * blue) / (1 - red_share - blue_share)
    return np.stack([red, green, blue], axis=2)


def _block_means(values: NDArray[np.uint8], side: int) -> NDArray[np.float64]:
    height, width, channels = values.shape
    n_rows = side * ROWS_A_BLOCK
    rows = values[(2 * np.arange(n_rows) + 1) * height // (2 * n_rows)]
    bands = rows.reshape(side, ROWS_A_BLOCK, width, channels).sum(axis=1, dtype=np.uint32)
    edges = np.arange(side + 1) * width // side
    return np.add.reduceat(bands, edges[:-1], axis=1) / (ROWS_A_BLOCK * np.maximum(np.diff(edges), 1))[:, None]
