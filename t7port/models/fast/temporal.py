"""A 3D convolution as fewer 2D convolutions.

Along time, a convolution multiplies each of T frames by each of k kernel slices. Mixing the frames and
the slices first, and the products afterwards, gives the same result from fewer products: by a Fourier
transform, 28 instead of 112 in the ResNet's stem; by Winograd's method, 12 instead of 24 in its first
stage. Where one frame is left, it is enough to drop the products that fall on padding. The mixing is
three small matrices, and costs little because each product is a whole 2D convolution.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_FRAMES = 64  # the cost of mixing grows with the square of this
WINOGRAD_POINTS = (1, -1, 0.5, -2, 0)  # they magnify rounding errors little; the first carries the bias
WORTHWHILE = 0.8  # of the plain number of products


class Plan(NamedTuple):
    """output = combine @ [conv2d((frames @ input)[j], (slices @ kernel)[j], bias[j] * b) for each j]."""

    frames: Tensor  # J x T
    slices: Tensor  # J x k
    combine: Tensor  # T' x J
    bias: list[float]
    taps: list[int]  # the slice of each product, if they are not mixed at all


def _direct(length: int, size: int, stride: int, padding: int) -> tuple[Any, ...]:
    outputs = (length + 2 * padding - size) // stride + 1
    products = [(t, t * stride + s - padding, s) for t in range(outputs) for s in range(size)]
    output, frame, tap = np.array([p for p in products if 0 <= p[1] < length]).reshape(-1, 3).T
    first = np.diff(output, prepend=-1) != 0
    return np.eye(length)[frame], np.eye(size)[tap], np.eye(outputs)[output].T, first, tap.tolist()


def _fourier(length: int, size: int, padding: int) -> tuple[Any, ...]:
    """A cyclic convolution, just long enough that it wraps only into the padding."""
    period = length + padding
    frames, taps = np.arange(length), np.arange(size) - padding
    rows = []
    for frequency in range(period // 2 + 1):
        angle = 2 * np.pi * frequency / period
        a, b = np.cos(angle * frames), np.sin(angle * frames)
        c, d = np.cos(angle * taps), -np.sin(angle * taps)
        if 2 * frequency % period == 0:
            rows.append((a, c, a / period))
        else:  # (a + ib)(c + id) from three real products
            rows += [
                (a + b, c, (a + b) * 2 / period),
                (a, d - c, b * 2 / period),
                (b, c + d, -a * 2 / period),
            ]
    mix_frames, mix_slices, combine = map(np.array, zip(*rows))
    return mix_frames, mix_slices, combine.T, np.eye(len(rows))[0] * period, []


def winograd_matrices() -> tuple[np.ndarray, ...]:
    """Four outputs of a convolution by three taps, from six products.

    outputs = to_outputs @ ((from_inputs @ six inputs) * (from_taps @ three taps) + bias * b)
    """

    def evaluation(terms: int) -> np.ndarray:  # of a polynomial, at five points and at infinity
        return np.vstack([np.vander(WINOGRAD_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4).T, np.eye(6)[0]


def _winograd(length: int) -> tuple[Any, ...]:
    """Three slices, padded by one: six products for every four frames, or three for two."""
    if length == 2:
        frames, slices = [[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]]
        return np.array(frames), np.array(slices), np.array([[1, 1, 0], [1, 0, 1]]), [1, 0, 0], []
    from_inputs, from_taps, to_outputs, bias = winograd_matrices()
    tiles = range(-(-length // 4))
    mix_frames = np.vstack([from_inputs @ np.eye(6, length, 4 * tile - 1) for tile in tiles])
    combine = np.kron(np.eye(len(tiles)), to_outputs)[:length]
    return mix_frames, np.tile(from_taps, (len(tiles), 1)), combine, np.tile(bias, len(tiles)), []


# For a kernel that is one frame deep: every frame is a clip of its own, and nothing is mixed.
FRAME_BY_FRAME = Plan(torch.ones(1, 1), torch.ones(1, 1), torch.ones(1, 1), [1.0], [0])


@lru_cache(maxsize=256)
def plan_for(length: int, size: int, stride: int, padding: int, dtype: torch.dtype) -> Plan | None:
    """The cheapest way, or None where the plain convolution is as good."""
    if size == 1 or length > MAX_FRAMES or padding >= size or length + 2 * padding < size:
        return None
    ways = [_direct(length, size, stride, padding)]
    if stride == 1 and size == 2 * padding + 1:
        ways.append(_fourier(length, size, padding))
        if size == 3 and dtype.itemsize >= 4:  # it magnifies rounding errors, too much for 16 bits
            ways.append(_winograd(length))
    frames, slices, combine, bias, taps = min(ways, key=lambda way: len(way[0]))
    if len(frames) > WORTHWHILE * len(combine) * size:
        return None
    with torch.inference_mode(False):
        matrices = [torch.tensor(matrix, dtype=dtype) for matrix in (frames, slices, combine)]
    return Plan(matrices[0], matrices[1], matrices[2], [float(b) for b in bias], taps)


def mix_kernel(weight: Tensor, plan: Plan) -> Tensor:
    """The 2D kernel of each product: J x outputs x height x width x inputs."""
    slices = weight.permute(2, 0, 3, 4, 1).to(plan.slices.dtype)
    if plan.taps:  # no need to touch the slices that fall on padding
        return torch.stack([slices[tap] for tap in plan.taps])
    return (plan.slices @ slices.reshape(len(slices), -1)).view(-1, *slices.shape[1:])


def unmix_kernel(to_kernels: Tensor, weight: Tensor, plan: Plan) -> Tensor:
    """The gradient of `mix_kernel`."""
    if plan.taps:
        to_weight = torch.zeros_like(weight)
        for tap, part in zip(plan.taps, to_kernels):
            to_weight[:, :, tap].add_(part.permute(0, 3, 1, 2))
        return to_weight
    slices = plan.slices.T.to(weight.dtype) @ to_kernels.view(len(to_kernels), -1)
    return torch.empty_like(weight).copy_(slices.view(-1, *to_kernels.shape[1:]).permute(1, 4, 0, 2, 3))
