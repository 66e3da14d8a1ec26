"""The compiled loops of the resize. They lean on Numba's internals, so `resizer` can do without them.

Mixing neighbouring rows suits vectors, and mixing neighbouring columns does not. So the output is made in strips
of sixteen rows: mix the source's rows, transpose, mix what were its columns, and transpose back. Colours are
converted in between, at the small size.
"""

from typing import Any

import numpy as np

from t7port.video.jit import kernel
from t7port.video.vectors import clamp, load, repeat, store, transpose
from t7port.video.weights import LANES, TILE


@kernel()
def _mix_rows(plane: Any, first: Any, shares: Any, y: int, begin: int, end: int, tile: Any, columns: Any) -> None:
    """columns[x, i] = row y + i of the resized plane at x, for x from `begin` to `end`."""
    width = plane.shape[1]
    for x in range(begin, end, 2 * LANES):
        x = min(x, width - 2 * LANES)  # the last block may overlap the one before
        for i in range(LANES):
            place, share = first[y + i] * width + x, repeat(shares[y + i, 0])
            left, right = share * load(plane, place), share * load(plane, place + LANES)
            for k in range(1, shares.shape[1]):
                place, share = place + width, repeat(shares[y + i, k])
                left, right = left + share * load(plane, place), right + share * load(plane, place + LANES)
            store(tile, 2 * i * LANES, left)
            store(tile, (2 * i + 1) * LANES, right)
        for j in range(0, 2 * LANES, TILE):
            for i in range(0, LANES, TILE):
                transpose(tile, 2 * i * LANES + j, 2 * LANES, columns, (x + j) * LANES + i, LANES)


@kernel()
def _write_strip(strip: Any, out: Any, t: int, top: int, left: int) -> None:
    """out[c, t, top + i, left + x] = strip[c, x, i]"""
    _, steps, height, width = out.shape
    count = strip.shape[1]
    for c in range(3):
        for i in range(0, LANES, TILE):
            row = ((c * steps + t) * height + top + i) * width + left
            for x in range(0, count, TILE):
                x = min(x, count - TILE)
                transpose(strip, (c * count + x) * LANES + i, LANES, out, row + x, width)


@kernel()
def resize_rgb(
    rows: Any, down: Any, down_shares: Any, across: Any, shares: Any, mean: Any, out: Any, t: int, top: int, left: int
) -> None:
    """`rows` has four bytes a pixel."""
    count = len(across)
    tile, columns = np.empty(2 * LANES * LANES, np.float32), np.empty((rows.shape[1], LANES), np.float32)
    strip = np.empty((3, count, LANES), np.float32)
    begin, end = 4 * across.min(), 4 * (across.max() + shares.shape[1])
    for y in range(0, len(down), LANES):
        y = min(y, len(down) - LANES)
        _mix_rows(rows, down, down_shares, y, begin, end, tile, columns)
        for x in range(count):
            red, green, blue = repeat(-mean[0]), repeat(-mean[1]), repeat(-mean[2])
            for k in range(shares.shape[1]):
                place, share = 4 * (across[x] + k) * LANES, repeat(shares[x, k])
                red = red + share * load(columns, place)
                green = green + share * load(columns, place + LANES)
                blue = blue + share * load(columns, place + 2 * LANES)
            store(strip, x * LANES, red)
            store(strip, (count + x) * LANES, green)
            store(strip, (2 * count + x) * LANES, blue)
        _write_strip(strip, out, t, top + y, left)


@kernel()
def resize_yuv(
    y_rows: Any, u_rows: Any, v_rows: Any, down: Any, down_shares: Any, across: Any, shares: Any,
    uv_down: Any, uv_down_shares: Any, uv_across: Any, uv_shares: Any,
    matrix: Any, out: Any, t: int, top: int, left: int,
) -> None:  # fmt: skip
    """Each row of `matrix` gives a colour: the shares of Y, U and V, a constant, and the least and largest value."""
    count = len(across)
    tile, y_columns = np.empty(2 * LANES * LANES, np.float32), np.empty((y_rows.shape[1], LANES), np.float32)
    u_columns, v_columns = (
        np.empty((u_rows.shape[1], LANES), np.float32),
        np.empty((v_rows.shape[1], LANES), np.float32),
    )
    strip = np.empty((3, count, LANES), np.float32)
    begin, end = across.min(), across.max() + shares.shape[1]
    uv_begin, uv_end = uv_across.min(), uv_across.max() + uv_shares.shape[1]
    for y in range(0, len(down), LANES):
        y = min(y, len(down) - LANES)
        _mix_rows(y_rows, down, down_shares, y, begin, end, tile, y_columns)
        _mix_rows(u_rows, uv_down, uv_down_shares, y, uv_begin, uv_end, tile, u_columns)
        _mix_rows(v_rows, uv_down, uv_down_shares, y, uv_begin, uv_end, tile, v_columns)
        for x in range(count):
            luma = u = v = repeat(0)
            for k in range(shares.shape[1]):
                luma = luma + repeat(shares[x, k]) * load(y_columns, (across[x] + k) * LANES)
            for k in range(uv_shares.shape[1]):
                place, share = (uv_across[x] + k) * LANES, repeat(uv_shares[x, k])
                u, v = u + share * load(u_columns, place), v + share * load(v_columns, place)
            for c in range(3):
                colour = repeat(matrix[c, 3]) + repeat(matrix[c, 0]) * luma
                colour = colour + repeat(matrix[c, 1]) * u + repeat(matrix[c, 2]) * v
                store(strip, (c * count + x) * LANES, clamp(colour, repeat(matrix[c, 4]), repeat(matrix[c, 5])))
        _write_strip(strip, out, t, top + y, left)
