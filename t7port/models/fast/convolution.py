"""A 3D convolution on a CPU: frames are mixed as `temporal` plans, then convolved in 2D as `spatial` does it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from t7port.models.fast import lanes, temporal
from t7port.models.fast.matmul import matmul
from t7port.models.fast.spatial import Direct, Kernels, Pair, Pointwise, Tiled

CHUNK_BYTES = 12 << 20  # of products at a time for each thread, so that they stay in the cache
LEAST_PIXELS = 1024  # but no fewer than this in a 2D convolution


class Method(NamedTuple):
    """How a layer is computed for inputs of one shape. Sizes are those of height and width."""

    plan: temporal.Plan
    tiled: bool
    size: Pair
    stride: Pair
    padding: Pair
    groups: int

    @property
    def is_pointwise(self) -> bool:
        return (self.size, self.stride, self.padding, self.groups) == ((1, 1), (1, 1), (0, 0), 1)

    def prepare(self, weight: Tensor, dtype: torch.dtype, for_backward: bool = False) -> Kernels:
        kernels = temporal.mix_kernel(weight.detach(), self.plan).to(dtype)
        if self.is_pointwise:
            return Pointwise(kernels)
        if self.tiled:
            return Tiled(kernels, for_backward)
        return Direct(kernels, self.stride, self.padding, self.groups)

    def output_sides(self, height: int, width: int) -> list[int]:
        sides = zip((height, width), self.size, self.stride, self.padding)
        return [(side + 2 * padding - size) // stride + 1 for side, size, stride, padding in sides]


def _channels_last(volumes: Tensor, plan: temporal.Plan) -> Tensor:
    """N x C x T x H x W as N x T x H x W x C. Free, if the channels are last in memory."""
    clips = volumes.detach().permute(0, 2, 3, 4, 1).contiguous()
    return clips.flatten(0, 1)[:, None] if plan is temporal.FRAME_BY_FRAME else clips


def _channels_first(clips: Tensor, count: int) -> Tensor:
    return clips.view(count, -1, *clips.shape[2:]).permute(0, 4, 1, 2, 3)


def _mix_frames(matrix: Tensor, clips: Tensor, out: Tensor) -> None:
    """Each frame of `out` becomes a weighted sum of the frames of its clip. Both are N x T x H x W x C."""
    matmul(matrix.expand(len(clips), *matrix.shape), clips.flatten(2), out.flatten(2))


def _mix(matrix: Tensor, clips: Tensor) -> Tensor:
    """N x T x H x W x C to J x N x H x W x C."""
    mixed = _room_for_products(matrix.T, clips)
    if matrix.numel() > 1:
        _mix_frames(matrix, clips, mixed.transpose(0, 1))
    return mixed


def _room_for_products(matrix: Tensor, out: Tensor) -> Tensor:
    if matrix.numel() == 1:  # one frame is one product
        return out.transpose(0, 1)
    return out.new_empty(matrix.shape[1], len(out), *out.shape[2:])


def _combine(matrix: Tensor, products: Tensor, out: Tensor) -> None:
    """J x N x H x W x C, in `_room_for_products`, into `out`."""
    if matrix.numel() > 1:
        _mix_frames(matrix, products.transpose(0, 1), out)


def _chunks(clips: range, method: Method, inputs: Tensor, outputs: Tensor) -> Iterator[tuple[slice, ...]]:
    """A few clips at a time. Where a pixel needs no neighbours, a large clip is cut into bands of rows too."""
    n_products, (height, width) = len(method.plan.bias), outputs.shape[2:4]
    per_clip = n_products * max(inputs[0, 0].numel(), outputs[0, 0].numel()) * inputs.element_size()
    room = CHUNK_BYTES * min(torch.get_num_threads(), 4) / (4 if n_products == 1 or method.is_pointwise else 1)
    count = math.ceil(len(clips) / max(int(room / per_clip), math.ceil(LEAST_PIXELS / (height * width))))
    for part in lanes.split(clips, count):
        some = slice(part.start, part.stop)
        if method.is_pointwise and len(part) == 1:
            for rows in lanes.split(range(height), min(math.ceil(per_clip / room), height)):
                yield some, slice(None), slice(rows.start, rows.stop)
        else:
            yield (some,)


def convolve(x: Tensor, kernels: Kernels, bias: Tensor | None, channels: int, method: Method) -> Tensor:
    """The forward pass, to this many `channels`."""
    plan = method.plan
    biases = [None if bias is None or not share else (bias.detach() * share).to(x.dtype) for share in plan.bias]
    inputs = _channels_last(x, plan)
    out = inputs.new_empty(len(inputs), len(plan.combine), *method.output_sides(*x.shape[3:]), channels)

    def forward(clips: range) -> None:
        for chunk in _chunks(clips, method, inputs, out):
            mixed, products = _mix(plan.frames, inputs[chunk]), _room_for_products(plan.combine, out[chunk])
            kernels.forward(mixed, biases, products)
            _combine(plan.combine, products, out[chunk])

    lanes.share_out(forward, len(inputs))
    return _channels_first(out, len(x))


class Convolution(torch.autograd.Function):
    """`convolve` with gradients. Of the activations it keeps only its input, as the plain convolution does."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, method: Method) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.method = method
        return convolve(x, method.prepare(weight, x.dtype), bias, len(weight), method).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (x, weight), plan = ctx.saved_tensors, ctx.method.plan
        for_input, for_weight, for_bias = ctx.needs_input_grad[:3]
        inputs, gradients = _channels_last(x, plan), _channels_last(gradient, plan)
        kernels = ctx.method.prepare(weight, x.dtype, for_backward=True)
        to_input = torch.empty_like(inputs) if for_input else None

        def backward(clips: range) -> Tensor:
            to_stack = torch.zeros_like(kernels.stack, dtype=weight.dtype) if for_weight else weight.new_zeros(())
            for chunk in _chunks(clips, ctx.method, inputs, gradients):
                mixed, to_products = _mix(plan.frames, inputs[chunk]), _mix(plan.combine.T, gradients[chunk])
                to_mixed = None if to_input is None else _room_for_products(plan.frames.T, to_input[chunk])
                kernels.backward(mixed, to_products, to_mixed, to_stack if for_weight else None)
                if to_input is not None and to_mixed is not None:
                    _combine(plan.frames.T, to_mixed, to_input[chunk])
            return to_stack

        to_stack, *others = lanes.share_out(backward, len(inputs))
        for other in others:
            to_stack += other
        return (
            None if to_input is None else _channels_first(to_input, len(x)),
            temporal.unmix_kernel(to_stack, weight, plan) if for_weight else None,
            gradients.flatten(0, 3).sum(0, dtype=weight.dtype) if for_bias else None,
            None,
        )
