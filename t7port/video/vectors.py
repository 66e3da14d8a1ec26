"""Vectors of sixteen floats for Numba kernels, in LLVM's portable form.

Numba vectorises only long, simple loops, and a resize has short ones. Places are counted in elements from
an array's start, whatever its shape, and nothing checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from t7port.video.weights import LANES, TILE

FLOATS = ir.VectorType(ir.FloatType(), LANES)
FAST = ["contract"]  # a multiplication and an addition may be fused


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(f"t7port.float32x{LANES}")


VECTOR = _Vector()


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def _define(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda typing: lambda a, b: VECTOR if a == b == VECTOR else None)
    lower_builtin(operation, _Vector, _Vector)(
        lambda context, build, signature, values: getattr(build, instruction)(*values, flags=FAST)
    )


_define(operator.add, "fadd")
_define(operator.mul, "fmul")


def _address(context: Any, build: Any, kind: Any, array: Any, place: Any, count: int) -> Any:
    first = build.gep(context.make_array(kind)(context, build, array).data, [place])
    return build.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), count).as_pointer())


def _shuffle(build: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return build.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@intrinsic
def load(typing: Any, array: Any, place: Any) -> Any:
    """Sixteen bytes or floats, as floats."""

    def generate(context: Any, build: Any, signature: Any, values: Any) -> Any:
        loaded = build.load(_address(context, build, array, values[0], values[1], LANES), align=1)
        return build.uitofp(loaded, FLOATS) if array.dtype == types.uint8 else loaded

    return VECTOR(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, place: Any, vector: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        build.store(values[2], _address(context, build, array, values[0], values[1], LANES), align=4)

    return types.void(array, types.intp, VECTOR), generate


@intrinsic
def repeat(typing: Any, array: Any, place: Any) -> Any:
    """One float, sixteen times."""

    def generate(context: Any, build: Any, signature: Any, values: Any) -> Any:
        one = build.load(_address(context, build, array, values[0], values[1], 1), align=4)
        return _shuffle(build, one, one, [0] * LANES)

    return VECTOR(array, types.intp), generate


@intrinsic
def zeros(typing: Any) -> Any:
    return VECTOR(), lambda context, build, signature, values: ir.Constant(FLOATS, None)


@intrinsic
def clamp(typing: Any, vector: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, build: Any, signature: Any, values: Any) -> Any:
        value, least, most = values
        value = build.select(build.fcmp_ordered(">", value, least), value, least)
        return build.select(build.fcmp_ordered("<", value, most), value, most)

    return VECTOR(VECTOR, VECTOR, VECTOR), generate


@intrinsic
def transpose(typing: Any, source: Any, start: Any, step: Any, target: Any, place: Any, stride: Any) -> Any:
    """Copy a tile of 8 x 8 floats, whose rows are `step` apart, to its columns in rows `stride` apart."""

    def generate(context: Any, build: Any, signature: Any, values: Any) -> None:
        def row(kind: Any, array: Any, first: Any, apart: Any, i: int, count: int = TILE) -> Any:
            return _address(context, build, kind, array, build.add(first, build.mul(apart, apart.type(i))), count)

        def halves(i: int, column: int) -> Any:
            array, first, apart = values[:3]
            first = build.add(first, first.type(column))
            upper, lower = (build.load(row(source, array, first, apart, k, 4), align=4) for k in (i, i + 4))
            return _shuffle(build, upper, lower, list(range(TILE)))

        # Each vector holds four floats of a row and of the row four below it. Interleaving twice turns both
        # 4 x 4 squares at once, with shuffles that every processor has.
        for column in (0, 4):
            a, b, c, d = (halves(i, column) for i in range(4))
            for half, lanes in enumerate(([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15])):
                ab, cd = _shuffle(build, a, b, lanes), _shuffle(build, c, d, lanes)
                for k, pairs in enumerate(([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15])):
                    build.store(
                        _shuffle(build, ab, cd, pairs),
                        row(target, values[3], values[4], values[5], column + 2 * half + k),
                        align=4,
                    )

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate
