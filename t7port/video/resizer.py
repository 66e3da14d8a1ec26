"""Cropping, mirroring, resizing and centring a frame in one pass.

The kernel for float32 has the weights of Torch7's resize, but shrinks the height first, on whole rows of
bytes, and then the width, several pixels at a time.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from t7port.torch7.resize import scale, taps
from t7port.video.jit import kernel

BYTE_TO_UNIT = np.float32(1 / 255)
FUSED = 3  # rows that are always mixed in one pass; most outputs need no more
BLOCK = 8  # pixels that are computed together


@lru_cache(maxsize=256)
def _divided_taps(n: int, m: int) -> tuple[Any, ...]:
    """For each output: its first input, how many it takes, and their weights."""
    first, sizes, weights, divisor = taps(n, m)
    return first, sizes, np.pad(weights / divisor[:, None], ((0, 0), (0, max(FUSED - weights.shape[1], 0))))


@lru_cache(maxsize=256)
def _across(n: int, m: int, mirror: bool) -> tuple[Any, ...]:
    """For each block: its first output, its taps, its pixels' first values in a line, and each tap's weights."""
    first, sizes, weights = _divided_taps(n, m)
    blocks = np.minimum(np.arange(0, m, BLOCK), m - BLOCK)[:, None] + np.arange(BLOCK)  # the last may overlap
    margin = weights.shape[1]  # pixels around the line, for taps of weight 0 to land on
    starts = 4 * (margin + (n - 1 - first if mirror else first))
    by_value = weights[blocks].transpose(0, 2, 1).repeat(4, axis=2)
    return blocks[:, 0].copy(), sizes[blocks].max(axis=1), starts[blocks], np.ascontiguousarray(by_value)


@intrinsic
def _write_block(typing: Any, arrays: Any, numbers: Any) -> Any:
    """out[c, t, y, x + j] = sum(weights[i, k, 4j + c] * line[starts[i, j] + k * step + c] for k < n_taps) - mean[c]

    Spelt out in LLVM's portable vectors, as Numba does not see that a pixel's four values make one.
    """

    def generate(context: Any, build: Any, signature: Any, arguments: Any) -> None:
        line, starts, weights, mean, out = zip(arrays, cgutils.unpack_tuple(build, arguments[0]))
        i, step, n_taps, t, y, x = cgutils.unpack_tuple(build, arguments[1])

        def address(array: Any, *index: Any) -> Any:
            places = [i.type(place) if isinstance(place, int) else place for place in index]
            view = context.make_array(array[0])(context, build, array[1])
            return cgutils.get_item_pointer(context, build, array[0], view, places)

        def floats(count: int) -> Any:
            return ir.VectorType(ir.FloatType(), count)

        def load(count: int, array: Any, *index: Any) -> Any:
            return build.load(build.bitcast(address(array, *index), floats(count).as_pointer()), align=4)

        def pick(a: Any, b: Any, lanes: Any) -> Any:
            return build.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))

        firsts = [build.load(address(starts, i, j)) for j in range(BLOCK)]
        means, total = load(4, mean, 0), cgutils.alloca_once(build, floats(4 * BLOCK))
        build.store(build.fneg(pick(means, means, [0, 1, 2, 3] * BLOCK)), total)
        with cgutils.for_range(build, n_taps) as tap:
            pixels = [load(4, line, build.add(first, build.mul(tap.index, step))) for first in firsts]
            while len(pixels) > 1:
                pixels = [pick(a, b, range(2 * a.type.count)) for a, b in zip(pixels[::2], pixels[1::2])]
            product = build.fmul(pixels[0], load(4 * BLOCK, weights, i, tap.index, 0), flags=["contract"])
            build.store(build.fadd(build.load(total), product, flags=["contract"]), total)
        sums = build.load(total)
        for c in range(3):
            target = build.bitcast(address(out, c, t, y, x), floats(BLOCK).as_pointer())
            build.store(pick(sums, sums, range(c, 4 * BLOCK, 4)), target, align=4)

    return types.void(arrays, numbers), generate


@kernel(fastmath={"contract"})
def _scale_quickly(frame: Any, box: Any, mirror: bool, across: Any, down: Any, mean: Any, out: Any, t: int) -> None:
    top, left, height, width = box
    rows, last = frame.reshape(len(frame), -1), top + height - 1
    places, n_taps, starts, weights = across
    margin = 4 * weights.shape[1]
    padded = np.zeros(4 * width + 2 * margin, np.float32)
    line = padded[margin:]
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
        for i in range(len(places)):
            _write_block((padded, starts, weights, mean, out), (i, -4 if mirror else 4, n_taps[i], t, y, places[i]))


class Resizer:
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
        self._arguments: tuple[Any, ...] = ()
        if clip.dtype == np.float32 and clip.flags.c_contiguous and clip.shape[3] >= BLOCK:
            across, down = _across(width, clip.shape[3], mirror), _divided_taps(height, clip.shape[2])
            self._arguments = box, mirror, across, down, np.array([*mean, 0], np.float32), clip

    def write(self, frame: NDArray[np.uint8], t: int) -> None:
        if frame.shape[0] < self.rows.stop or frame.shape[1] < self.columns.stop:  # the kernel would read past it
            raise ValueError(f"the box is not inside a frame of {frame.shape[:2]}")
        if self._arguments:
            _scale_quickly(np.ascontiguousarray(frame), *self._arguments, t)
            return
        crop = frame[self.rows, self.columns, :3][:, :: -1 if self.mirror else 1]
        small = scale(crop.astype(np.float32) * BYTE_TO_UNIT, *self.clip.shape[2:])
        self.clip[:, t] = (small.astype(np.float64) * 255 - self.mean).transpose(2, 0, 1)
