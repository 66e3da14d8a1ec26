"""Multiplying stacks of matrices, which is most of what the fast convolutions do.

torch leaves that to Intel's MKL, which does not use AVX-512 on AMD's processors. There a compiled loop is faster.
"""

from functools import cache

import torch
from torch import Tensor

from t7port.models.fast.trial import cpu_features, works
from t7port.video.weights import LANES

COLUMNS = 2 * LANES  # that the compiled loop computes at a time


def matmul(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """`torch.bmm` without gradients. The matrices of `out` need not lie next to each other."""
    if out is None:
        out = a.new_empty(len(a), a.shape[1], b.shape[2])
    if _suits_the_loop(b, out) and mkl_is_slow_here() and works(_compiled_multiplication):
        _by_the_loop(a, b, out)
    elif out.is_contiguous() and a.stride(0) != 0:
        torch.bmm(a, b, out=out)
    else:  # `bmm` would make copies
        for left, right, product in zip(a, b, out):
            torch.mm(left, right, out=product)
    return out


@cache
def mkl_is_slow_here() -> bool:
    has = cpu_features()
    return bool(has.get("sse4a") and has.get("avx512_f"))  # only AMD has the first


def _suits_the_loop(b: Tensor, out: Tensor) -> bool:
    has_whole_rows = b.stride(2) == out.stride(2) == 1 and b.shape[2] >= COLUMNS
    return has_whole_rows and b.dtype == torch.float32 and torch.get_num_threads() == 1  # it runs on one core


def _by_the_loop(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    from t7port.models.fast import matmul_kernel  # late, since a release of Numba may fail to build it

    if a.shape != (*out.shape[:2], b.shape[1]) or b.shape[::2] != out.shape[::2]:  # the loop checks no bounds
        raise ValueError(f"cannot multiply {a.shape} by {b.shape} into {out.shape}")
    matmul_kernel.multiply(a.numpy(), b.numpy(), out.numpy())
    return out


def _compiled_multiplication() -> tuple[Tensor, Tensor]:
    a, b = torch.arange(70.0).sin().view(2, 7, 5), torch.arange(400.0).cos().view(2, 5, 40)
    return _by_the_loop(a, b, torch.empty(2, 7, 40)), a @ b
