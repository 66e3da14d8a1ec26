"""The compiled loop of `matmul`, in the usual form of a fast matrix multiplication.

A block of the right-hand matrix is first copied into narrow panels, which stay in the cache. Six rows of the result
are then summed at a time in registers, two vectors a row.
"""

from functools import partial
from typing import Any

import numba
import numpy as np

from t7port.models.fast.matmul import COLUMNS
from t7port.video.kernels import kernel
from t7port.video.vectors import load, repeat, store, zeros
from t7port.video.weights import LANES

ROWS = 6
MOST_TERMS, BLOCK_VALUES = 512, 1 << 16  # the height of a block, and its size
ROWS_A_PASS = 8 * ROWS  # of the left-hand matrix, which stay in the cache while they meet each panel
ANY_STRIDES = "void(float32[:, :, :], float32[:, :, :], float32[:, :, :])"


@numba.njit(inline="always")
def _six_places(first: int, step: int, count: int) -> Any:
    """Where fewer than six rows are left, the last one stands in for the others."""
    last = first + (count - 1) * step
    second, third = min(first + step, last), min(first + 2 * step, last)
    return first, second, third, min(first + 3 * step, last), min(first + 4 * step, last), min(first + 5 * step, last)


@numba.njit(inline="always")
def _load_row(array: Any, place: int) -> Any:
    return load(array, place), load(array, place + LANES)


@numba.njit(inline="always")
def _store_row(array: Any, place: int, row: Any) -> None:
    store(array, place, row[0])
    store(array, place + LANES, row[1])


@numba.njit(inline="always")
def _add_multiple(total: Any, factor: Any, row: Any) -> Any:
    return total[0] + factor * row[0], total[1] + factor * row[1]


@numba.njit(inline="always")
def _six_rows(a: Any, rows: Any, step: int, block: Any, panel: Any, out: Any, places: Any, adds: bool) -> None:
    """out[places] = a[rows] @ block[panel], or += if it `adds`. The terms of a row lie `step` apart.

    `panel` is its place in the block, and its number of rows.
    """
    p = q = r = s = t = u = zeros(), zeros()
    if adds:
        p, q, r = _load_row(out, places[0]), _load_row(out, places[1]), _load_row(out, places[2])
        s, t, u = _load_row(out, places[3]), _load_row(out, places[4]), _load_row(out, places[5])
    for k in range(panel[1]):
        row, term = _load_row(block, panel[0] + k * COLUMNS), k * step
        p = _add_multiple(p, repeat(a, rows[0] + term), row)
        q = _add_multiple(q, repeat(a, rows[1] + term), row)
        r = _add_multiple(r, repeat(a, rows[2] + term), row)
        s = _add_multiple(s, repeat(a, rows[3] + term), row)
        t = _add_multiple(t, repeat(a, rows[4] + term), row)
        u = _add_multiple(u, repeat(a, rows[5] + term), row)
    _store_row(out, places[0], p)
    _store_row(out, places[1], q)
    _store_row(out, places[2], r)
    _store_row(out, places[3], s)
    _store_row(out, places[4], t)
    _store_row(out, places[5], u)


@numba.njit(inline="always")
def _steps(array: Any) -> Any:
    return array.strides[0] // 4, array.strides[1] // 4, array.strides[2] // 4


@partial(kernel, signature=ANY_STRIDES)
def multiply(a: Any, b: Any, out: Any) -> None:
    """out[n] = a[n] @ b[n]. The rows of `b` and `out` are contiguous, and at least `COLUMNS` long."""
    (count, height, terms), width = a.shape, b.shape[2]
    (a_matrix, a_row, a_term), (b_matrix, b_row, _), (out_matrix, out_row, _) = _steps(a), _steps(b), _steps(out)
    most_panels = BLOCK_VALUES // (min(terms, MOST_TERMS) * COLUMNS)
    block = np.empty(BLOCK_VALUES + LANES, np.float32)
    block = block[-np.intp(block.ctypes.data // 4) % LANES :]  # so that no vector straddles two lines of the cache
    for n in range(count):
        left = 0
        while left < width:
            left = min(left, width - COLUMNS)  # the last panel may overlap the one before, and writes it anew
            panels = min((width - left) // COLUMNS, most_panels)
            for first in range(0, terms, MOST_TERMS):
                depth = min(terms - first, MOST_TERMS)
                for k in range(depth):
                    for j in range(panels):
                        row = _load_row(b, n * b_matrix + (first + k) * b_row + left + j * COLUMNS)
                        _store_row(block, (j * depth + k) * COLUMNS, row)
                for top in range(0, height, ROWS_A_PASS):
                    for j in range(panels):
                        for i in range(top, min(top + ROWS_A_PASS, height), ROWS):
                            rows = _six_places(n * a_matrix + i * a_row + first * a_term, a_row, height - i)
                            places = _six_places(n * out_matrix + i * out_row + left + j * COLUMNS, out_row, height - i)
                            _six_rows(a, rows, a_term, block, (j * depth * COLUMNS, depth), out, places, first > 0)
            left += panels * COLUMNS
