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
from torch.nn import functional

MAX_FRAMES = 64  # the cost of mixing grows with the square of this
WORTHWHILE = 0.8  # of the plain number of products
CHUNK_BYTES = 12 << 20  # of products at a time for each of up to four threads, so that they stay in the cache
LEAST_ROWS = 1024  # but no fewer pixels than this in a 2D convolution


class Plan(NamedTuple):
    """output = combine @ [conv2d((frames @ input)[j], (slices @ kernel)[j], bias[j] * b) for each j]."""

    frames: Tensor  # J x T
    slices: Tensor  # J x k
    combine: Tensor  # T' x J
    bias: list[float]
    taps: list[tuple[int, int]]  # (frame, slice) of each product, if they are not mixed at all


def _direct(length: int, size: int, stride: int, padding: int) -> tuple[Any, ...]:
    outputs = (length + 2 * padding - size) // stride + 1
    products = [(t, t * stride + s - padding, s) for t in range(outputs) for s in range(size)]
    output, frame, tap = np.array([p for p in products if 0 <= p[1] < length]).reshape(-1, 3).T
    first = np.diff(output, prepend=-1) != 0
    return np.eye(length)[frame], np.eye(size)[tap], np.eye(outputs)[output].T, first, list(zip(frame, tap))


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


def _winograd(length: int) -> tuple[Any, ...]:
    """Three slices, padded by one: six products for every four frames, or three for two."""
    if length == 2:
        frames, slices = [[1, 1], [0, 1], [1, 0]], [[0, 1, 0], [0, -1, 1], [1, -1, 0]]
        return np.array(frames), np.array(slices), np.array([[1, 1, 0], [1, 0, 1]]), [1, 0, 0], []

    def evaluation(terms: int) -> np.ndarray:  # of a polynomial, at five points and at infinity
        return np.vstack([np.vander([1, -1, 0.5, -2, 0], terms, increasing=True), np.eye(terms)[-1]])

    tiles = range(-(-length // 4))
    mix_frames = np.vstack([np.linalg.inv(evaluation(6)).T @ np.eye(6, length, 4 * tile - 1) for tile in tiles])
    combine = np.kron(np.eye(len(tiles)), evaluation(4).T)[:length]
    return mix_frames, np.tile(evaluation(3), (len(tiles), 1)), combine, [1, 0, 0, 0, 0, 0] * len(tiles), []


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


def _as_images(rows: Tensor, like: tuple[int, ...]) -> Tensor:
    """Rows of pixels with channels last, as a batch for `conv2d`."""
    channels, height, width = like
    return rows.view(-1, height, width, channels).permute(0, 3, 1, 2)


def _by_time(volumes: Tensor) -> Tensor:
    """N x C x T x H x W as N x T x HWC. Free, if the channels are last in memory."""
    return volumes.permute(0, 2, 3, 4, 1).reshape(len(volumes), volumes.shape[2], -1)


def _as_volumes(by_time: Tensor, like: tuple[int, ...]) -> Tensor:
    channels, height, width = like
    return by_time.view(*by_time.shape[:2], height, width, channels).permute(0, 4, 1, 2, 3)


def _spread(matrix: Tensor, by_time: Tensor) -> Tensor:
    """N x T x P to J x N x P."""
    out = by_time.new_empty(len(matrix), len(by_time), by_time.shape[2])
    for n, clip in enumerate(by_time):
        torch.mm(matrix, clip, out=out[:, n])
    return out


def _put(rows: Tensor, images: Tensor) -> None:
    """Called on each result as it appears, while it is in the cache."""
    _as_images(rows, images.shape[1:]).copy_(images)


def _gather(matrix: Tensor, stacked: Tensor, out: Tensor) -> None:
    """J x N x P into `out`, N x T x P."""
    for n, clip in enumerate(out):
        torch.mm(matrix, stacked[:, n], out=clip)


def mix_kernel(weight: Tensor, plan: Plan) -> list[Tensor]:
    """The 2D kernel of each product."""
    slices = weight.permute(2, 0, 3, 4, 1)
    if plan.taps:
        kernels = {tap: slices[tap].to(plan.slices.dtype).contiguous() for tap in {tap for _, tap in plan.taps}}
        return [kernels[tap].permute(0, 3, 1, 2) for _, tap in plan.taps]
    mixed = plan.slices @ slices.to(plan.slices.dtype).reshape(len(slices), -1)
    return list(mixed.view(-1, *slices.shape[1:]).permute(0, 1, 4, 2, 3))


def packed(kernels: list[Tensor], x: Tensor, stride: Any, padding: Any) -> list[Tensor]:
    """The kernels in oneDNN's own order, which it would otherwise make anew for every call."""
    if x.dtype != torch.float32 or not torch.backends.mkldnn.is_available():  # other types depend on the CPU
        return kernels
    images = [len(x), x.shape[1], *x.shape[3:]]
    distinct = {kernel.data_ptr(): kernel for kernel in kernels}
    pack = torch.ops.mkldnn._reorder_convolution_weight
    done = {address: pack(kernel, padding, stride, [1, 1], 1, images) for address, kernel in distinct.items()}
    return [done[kernel.data_ptr()] for kernel in kernels]


def _conv2d(images: Tensor, kernel: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
    if kernel.is_mkldnn:
        return torch.mkldnn_convolution(images, kernel, bias, padding, stride, [1, 1], 1)
    return functional.conv2d(images, kernel, bias, stride, padding)


def _chunks(x: Tensor, plan: Plan, out_shape: tuple[int, ...]) -> list[slice]:
    channels, height, width = out_shape
    per_clip = len(plan.frames) * max(channels * height * width, x[0, :, 0].numel()) * x.element_size()
    room = CHUNK_BYTES * min(torch.get_num_threads(), 4)
    count = -(-len(x) // max(room // per_clip, -(-LEAST_ROWS // (height * width))))
    return [slice(len(x) * i // count, len(x) * (i + 1) // count) for i in range(count)]


def convolve(x: Tensor, kernels: list[Tensor], bias: Tensor | None, plan: Plan, stride: Any, padding: Any) -> Tensor:
    """The forward pass. `stride` and `padding` are those of height and width."""
    in_shape = x.shape[1], *x.shape[3:]
    sides = ((n + 2 * p - k) // s + 1 for n, k, s, p in zip(x.shape[3:], kernels[0].shape[2:], stride, padding))
    out_shape = len(kernels[0]), *sides
    biases = [None if bias is None or not share else (bias * share).to(x.dtype) for share in plan.bias]
    inputs = _by_time(x)
    out = x.new_empty(len(x), len(plan.combine), int(np.prod(out_shape)))
    for chunk in _chunks(x, plan, out_shape):
        mixed = _spread(plan.frames, inputs[chunk])
        products = out.new_empty(*mixed.shape[:2], out.shape[2])
        for rows, product, kernel, share in zip(mixed, products, kernels, biases):
            _put(product, _conv2d(_as_images(rows, in_shape), kernel, share, stride, padding))
        _gather(plan.combine, products, out[chunk])
    return _as_volumes(out, out_shape)


class Convolution(torch.autograd.Function):
    """`convolve` with gradients. It keeps only its input, as the plain convolution does."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, plan: Plan, stride: Any, padding: Any
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.setting = plan, stride, padding
        return convolve(x, mix_kernel(weight, plan), bias, plan, stride, padding).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), (plan, stride, padding) = ctx.saved_tensors, ctx.setting
        for_input, for_weight, for_bias = ctx.needs_input_grad[:3]
        in_shape, out_shape = (x.shape[1], *x.shape[3:]), (gradient.shape[1], *gradient.shape[3:])
        inputs, gradients, kernels = _by_time(x), _by_time(gradient), mix_kernel(weight, plan)
        to_input = inputs.new_empty(inputs.shape) if for_input else None
        to_kernels: list[Any] = [None] * len(kernels)
        to_bias = weight.new_zeros(len(weight))
        for chunk in _chunks(x, plan, out_shape):
            mixed, to_products = (
                _spread(plan.frames, inputs[chunk]),
                _spread(plan.combine.T, gradients[chunk]),
            )
            for j, kernel in enumerate(kernels):
                wanted = [for_input, for_weight, for_bias and plan.bias[j] != 0]
                images = _as_images(to_products[j], out_shape), _as_images(mixed[j], in_shape)
                parts = torch.ops.aten.convolution_backward(
                    *images, kernel, [len(weight)], stride, padding, [1, 1], False, [0, 0], 1, wanted
                )
                if for_input:
                    _put(mixed[j], parts[0])  # its own values have been used
                if for_weight:
                    to_kernels[j] = parts[1].to(weight.dtype) if to_kernels[j] is None else to_kernels[j].add_(parts[1])
                if wanted[2]:
                    to_bias.add_(parts[2], alpha=plan.bias[j])
            if to_input is not None:
                _gather(plan.frames.T, mixed, to_input[chunk])
        return (
            None if to_input is None else _as_volumes(to_input, in_shape),
            _unmix_kernel(to_kernels, weight, plan) if for_weight else None,
            to_bias if for_bias else None,
            *[None] * 3,
        )


def _unmix_kernel(to_kernels: list[Tensor], weight: Tensor, plan: Plan) -> Tensor:
    if plan.taps:
        to_weight = torch.zeros_like(weight)
        for (_, tap), part in zip(plan.taps, to_kernels):
            to_weight[:, :, tap].add_(part)
        return to_weight
    stacked = torch.stack([part.permute(0, 2, 3, 1) for part in to_kernels])
    slices = plan.slices.T.to(weight.dtype) @ stacked.view(len(stacked), -1)
    return torch.empty_like(weight).copy_(slices.view(-1, *stacked.shape[1:]).permute(1, 4, 0, 2, 3))
