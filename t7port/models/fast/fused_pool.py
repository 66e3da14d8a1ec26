"""Convolution, batch norm, ReLU and max pool in the cheaper order: pool first.

Within a channel the norm and the ReLU keep the order of values, so they can be applied to the eighth of
them that the pool keeps. Only the statistics need them all. A negative scale reverses the order, so
such a channel is computed negated.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from t7port.models.layers import scale_and_shift, update_running_statistics


def _per_channel(values: Tensor) -> Tensor:
    return values.view(1, -1, 1, 1, 1)


def _by_position(volumes: Tensor) -> Tensor:
    return volumes.permute(0, 2, 3, 4, 1).reshape(len(volumes), -1, volumes.shape[1])


class _PoolAndMeasure(torch.autograd.Function):
    """The pooled values, and each channel's mean and variance. The backward pass overwrites the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pool: nn.MaxPool3d, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # Running statistics to throw away: without them, those of 16-bit values would have 16 bits too.
        rows, unused = _by_position(x).flatten(0, 1), like.new_zeros(2, len(like))
        mean, variance = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0)
        window: Any = pool.kernel_size, pool.stride, pool.padding, 1, pool.ceil_mode
        pooled, places = functional.max_pool3d_with_indices(x, *window)
        ctx.save_for_backward(x, mean, places)
        return pooled, mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (x, mean, places), (to_pooled, to_mean, to_variance) = ctx.saved_tensors, gradients
        count = x.numel() // x.shape[1]
        slope, offset = to_variance * (2 / count), to_mean / count
        # (x - mean) * slope + offset, written over x: it is the largest tensor of all, and nothing needs it now.
        to_x = x.detach().contiguous(memory_format=torch.channels_last_3d)
        for clips in _by_position(to_x).split(len(x) if x.is_cuda else 1):
            rows = clips.flatten(0, 1)
            rows.copy_(functional.batch_norm(rows, mean, torch.ones_like(mean), slope, offset, eps=1e-30))
        _by_position(to_x).scatter_add_(1, _by_position(places), _by_position(to_pooled))
        return to_x, None, None


def conv_norm_relu_pool(x: Tensor, conv: Any, norm: Any, pool: nn.MaxPool3d) -> Tensor:
    """`pool(relu(norm(conv(x))))` while training. The bias only moves the mean, so it is added to that."""
    signs = torch.ones_like(norm.running_mean)
    signs = signs if norm.weight is None else signs.copysign(norm.weight.detach())
    bias = 0 if conv.bias is None else conv.bias
    x = conv.convolve(x, conv.weight * signs.view(-1, 1, 1, 1, 1), None)
    pooled, mean, variance = _PoolAndMeasure.apply(x, pool, signs)
    mean = mean * signs + bias
    update_running_statistics(norm, mean, variance, x.numel() // x.shape[1])
    scale, shift = scale_and_shift(norm, mean, variance)
    return torch.addcmul(_per_channel(shift + bias * scale), pooled, _per_channel(scale * signs)).relu_().to(x.dtype)
