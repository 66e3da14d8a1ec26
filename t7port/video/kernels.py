"""The compiled loops. They lean on Numba's internals, so they are reached through `compiled.fast_kernels`.

Mixing neighbouring rows suits vectors, and mixing neighbouring columns does not. So a resized picture is made in
strips of sixteen rows: mix the source's rows, transpose, mix what were its columns, and transpose back. Colours
are converted in between, at the small size.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from t7port.video.vectors import clamp, load, repeat, store, transpose
from t7port.video.weights import BLOCK, LANES, TILE, weights


def kernel(function: Callable[..., Any], signature: str | None = None) -> Any:
    """Compile a function once per machine: for the `signature`, or else for each kind of arguments that it gets."""
    try:
        return numba.njit(signature, cache=True, nogil=True, error_model="numpy")(function)
    except RuntimeError:  # neither the package's folder nor the user's cache is writable
        return numba.njit(signature, nogil=True, error_model="numpy")(function)


@kernel
def _mix_rows(plane: Any, first: Any, shares: Any, y: int, begin: int, end: int, columns: Any, tile: Any) -> None:
    """columns[x, i] = row y + i of the resized plane at x, for x from `begin` to `end`."""
    width, terms = plane.shape[1], shares.shape[1]
    for x in range(begin, end, BLOCK):
        x = min(x, width - BLOCK)  # the last block may overlap the one before
        for i in range(LANES):
            place, term = first[np.uintp(y + i)] * width + x, (y + i) * terms
            share = repeat(shares, term)
            left, right = share * load(plane, place), share * load(plane, place + LANES)
            for k in range(1, terms):
                place, share = place + width, repeat(shares, term + k)
                left, right = left + share * load(plane, place), right + share * load(plane, place + LANES)
            store(tile, i * BLOCK, left)
            store(tile, i * BLOCK + LANES, right)
        for j in range(0, BLOCK, TILE):
            for i in range(0, LANES, TILE):
                transpose(tile, i * BLOCK + j, BLOCK, columns, (x + j) * LANES + i, LANES)


@kernel
def _mixed(columns: Any, place: int, step: int, shares: Any, x: int) -> Any:
    """Output column `x`, from the source's columns at `place`, `place + step` and so on."""
    terms = shares.shape[1]
    total = repeat(shares, x * terms) * load(columns, place * LANES)
    for k in range(1, terms):
        total = total + repeat(shares, x * terms + k) * load(columns, (place + k * step) * LANES)
    return total


@kernel
def _write_strip(strip: Any, count: int, out: Any, t: int, top: int, left: int) -> None:
    """out[c, t, top + i, left + x] = strip[c * count + x, i]"""
    _, steps, height, width = out.shape
    for c in range(3):
        for i in range(0, LANES, TILE):
            row = ((c * steps + t) * height + top + i) * width + left
            for x in range(0, count, TILE):
                x = min(x, count - TILE)
                transpose(strip, (c * count + x) * LANES + i, LANES, out, row + x, width)


@kernel
def _columns(count: int) -> Any:
    return np.empty((count, LANES), np.float32)


@kernel
def resize_rgb(
    rows: Any, t: int, out: Any, top: int, left: int, offsets: Any,
    down: Any, down_shares: Any, across: Any, shares: Any,
) -> None:  # fmt: skip
    """`rows` has four bytes a pixel. The `offsets` are added to the colours."""
    count = len(across)
    tile, columns, strip = _columns(BLOCK), _columns(rows.shape[1]), _columns(3 * count)
    begin, end = 4 * across.min(), 4 * (across.max() + shares.shape[1])
    for y in range(0, len(down), LANES):
        y = min(y, len(down) - LANES)
        _mix_rows(rows, down, down_shares, y, begin, end, columns, tile)
        for x in range(count):
            for c in range(3):
                store(
                    strip,
                    (c * count + x) * LANES,
                    _mixed(columns, 4 * across[x] + c, 4, shares, x) + repeat(offsets, c),
                )
        _write_strip(strip, count, out, t, top + y, left)


@kernel
def resize_yuv(
    y_rows: Any, u_rows: Any, v_rows: Any, t: int, out: Any, top: int, left: int, matrix: Any,
    down: Any, down_shares: Any, across: Any, shares: Any,
    uv_down: Any, uv_down_shares: Any, uv_across: Any, uv_shares: Any,
) -> None:  # fmt: skip
    """Each row of `matrix` gives a colour: the shares of Y, U and V, a constant, and the least and largest value."""
    count = len(across)
    tile, strip = _columns(BLOCK), _columns(3 * count)
    y_columns, u_columns, v_columns = _columns(y_rows.shape[1]), _columns(u_rows.shape[1]), _columns(v_rows.shape[1])
    begin, end = across.min(), across.max() + shares.shape[1]
    uv_begin, uv_end = uv_across.min(), uv_across.max() + uv_shares.shape[1]
    for y in range(0, len(down), LANES):
        y = min(y, len(down) - LANES)
        _mix_rows(y_rows, down, down_shares, y, begin, end, y_columns, tile)
        _mix_rows(u_rows, uv_down, uv_down_shares, y, uv_begin, uv_end, u_columns, tile)
        _mix_rows(v_rows, uv_down, uv_down_shares, y, uv_begin, uv_end, v_columns, tile)
        for x in range(count):
            luma = _mixed(y_columns, across[x], 1, shares, x)
            u, v = _mixed(u_columns, uv_across[x], 1, uv_shares, x), _mixed(v_columns, uv_across[x], 1, uv_shares, x)
            for c in range(3):
                row = 6 * c
                colour = repeat(matrix, row + 3) + repeat(matrix, row) * luma
                colour = colour + repeat(matrix, row + 1) * u + repeat(matrix, row + 2) * v
                store(strip, (c * count + x) * LANES, clamp(colour, repeat(matrix, row + 4), repeat(matrix, row + 5)))
        _write_strip(strip, count, out, t, top + y, left)


@kernel
def plane_sum(rows: Any, used: int) -> Any:
    """The same as `decoded.plane_sum`, for rows of whole 64-bit words."""
    words, total = rows.view(np.uint64), np.uint64(0)
    for y in range(len(rows)):
        row_sum = np.uint64(0)
        for x in range(used // 8):
            row_sum += words[y, x]
        for x in range(used // 8 * 8, used):
            row_sum += rows[y, x]
        total += row_sum * np.uint64(2 * y + 1)
    return total


def compile_all() -> None:
    rows, clip = np.zeros((1, BLOCK), np.uint8), np.empty((3, 1, LANES, LANES), np.float32)
    table = weights(0, 1, LANES)
    resize_rgb(rows, 0, clip, 0, 0, np.zeros(3, np.float32), *table * 2)
    resize_yuv(rows, rows, rows, 0, clip, 0, 0, np.zeros((3, 6), np.float32), *table * 4)
    plane_sum(rows, 1)
