"""The compiled loops of the resize. They lean on Numba's internals, so `resizer` can do without them."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from t7port.video.jit import kernel
from t7port.video.weights import BLOCK, FUSED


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
def resize_rgb(frame: Any, box: Any, mirror: bool, across: Any, down: Any, mean: Any, out: Any, corner: Any) -> None:
    top, left, height, width = box
    t, out_top, out_left = corner
    rows, last = frame.reshape(len(frame), -1), top + height - 1
    places, n_taps, starts, weights = across
    margin = 4 * weights.shape[1]
    padded = np.zeros(4 * width + 2 * margin, np.float32)
    line = padded[margin:]
    for y in range(len(down[0])):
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
            numbers = (i, -4 if mirror else 4, n_taps[i], t, out_top + y, out_left + places[i])
            _write_block((padded, starts, weights, mean, out), numbers)
