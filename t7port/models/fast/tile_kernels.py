"""The compiled loops of `spatial`: images to transformed tiles, and back. Channels go sixteen at a time.

Images are N x H x W x C. Tiles are 36 x (N x rows x columns) x C, and begin every four pixels from `-padding`.
"""

from typing import Any

import numba
import numpy as np

from t7port.video.kernels import kernel
from t7port.video.vectors import load, repeat, store, zeros
from t7port.video.weights import LANES

STEP, SIDE = 4, 6


@numba.njit(inline="always")
def _transform(
    matrix: Any, count: int, source: Any, start: int, step: int, target: Any, place: int, stride: int
) -> None:
    """`count` rows of `matrix` times six vectors that lie `step` apart. The results lie `stride` apart."""
    a, b, c = load(source, start), load(source, start + step), load(source, start + 2 * step)
    d, e, f = load(source, start + 3 * step), load(source, start + 4 * step), load(source, start + 5 * step)
    for i in range(count):
        row = i * SIDE
        first = repeat(matrix, row) * a + repeat(matrix, row + 1) * b + repeat(matrix, row + 2) * c
        second = repeat(matrix, row + 3) * d + repeat(matrix, row + 4) * e + repeat(matrix, row + 5) * f
        store(target, place + i * stride, first + second)


@kernel
def to_tiles(images: Any, matrix: Any, side: int, padding: int, tiles: Any) -> None:
    """tile = matrix @ patch @ matrix.T for each patch of `side` x `side` pixels. Outside the image all is 0."""
    count, height, width, channels = images.shape
    patch, half = np.zeros(SIDE * SIDE * LANES, np.float32), np.zeros(SIDE * SIDE * LANES, np.float32)
    row, plane, tile = SIDE * LANES, tiles.shape[1] * channels, 0
    for n in range(count):
        for top in range(-padding, height - padding, STEP):
            for left in range(-padding, width - padding, STEP):
                for block in range(0, channels, LANES):
                    c = min(block, channels - LANES)  # the last block may overlap the one before
                    for y in range(side):
                        for x in range(side):
                            inside = 0 <= top + y < height and 0 <= left + x < width
                            pixel = ((n * height + top + y) * width + left + x) * channels + c
                            store(patch, y * row + x * LANES, load(images, pixel) if inside else zeros())
                    for x in range(side):
                        _transform(matrix, SIDE, patch, x * LANES, row, half, x * LANES, row)
                    for y in range(SIDE):
                        _transform(
                            matrix, SIDE, half, y * row, LANES, tiles, y * SIDE * plane + tile * channels + c, plane
                        )
                tile += 1


@kernel
def add_from_tiles(tiles: Any, matrix: Any, side: int, padding: int, images: Any) -> None:
    """patch += matrix @ tile @ matrix.T, which with the transposed matrix is the gradient of `to_tiles`."""
    count, height, width, channels = images.shape
    patch, half = np.zeros(SIDE * SIDE * LANES, np.float32), np.zeros(SIDE * SIDE * LANES, np.float32)
    row, plane, tile = SIDE * LANES, tiles.shape[1] * channels, 0
    zeros_then_ones = (np.arange(2 * LANES) >= LANES).astype(np.float32)
    for n in range(count):
        for top in range(-padding, height - padding, STEP):
            for left in range(-padding, width - padding, STEP):
                for block in range(0, channels, LANES):
                    c = min(block, channels - LANES)
                    not_added_yet = load(zeros_then_ones, LANES - (block - c))
                    for y in range(SIDE):
                        _transform(
                            matrix, side, tiles, y * SIDE * plane + tile * channels + c, plane, half, y * row, LANES
                        )
                    for x in range(side):
                        _transform(matrix, side, half, x * LANES, row, patch, x * LANES, row)
                    for y in range(max(-top, 0), min(side, height - top)):
                        for x in range(max(-left, 0), min(side, width - left)):
                            pixel = ((n * height + top + y) * width + left + x) * channels + c
                            store(images, pixel, load(images, pixel) + not_added_yet * load(patch, y * row + x * LANES))
                tile += 1
