"""Batch norm, ReLU and max pool in the cheaper order: pool first.

Within a channel the norm and the ReLU keep the order of values (or, with a negative scale, reverse it),
so they can be applied to the eighth of them that the pool keeps. Only the statistics need them all.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from t7port.models.layers import BatchNorm


def _per_channel(values: Tensor) -> Tensor:
    return values.view(1, -1, 1, 1, 1)


def _by_position(volumes: Tensor) -> Tensor:
    return volumes.permute(0, 2, 3, 4, 1).reshape(len(volumes), -1, volumes.shape[1])


class _PoolAndMeasure(torch.autograd.Function):
    """The pooled values, and each channel's mean and variance. It also moves the running statistics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: BatchNorm, pool: nn.MaxPool3d) -> tuple[Tensor, Tensor, Tensor]:
        mean, variance = torch.batch_norm_update_stats(x, norm.running_mean, norm.running_var, norm.momentum)
        window: Any = pool.kernel_size, pool.stride, pool.padding, 1, pool.ceil_mode
        if norm.weight is not None and (norm.weight < 0).any():
            signs = _per_channel(torch.where(norm.weight < 0, -1, 1).to(x.dtype))
            pieces = (functional.max_pool3d_with_indices(clip * signs, *window) for clip in x.split(1))
            pooled, places = map(torch.cat, zip(*pieces))
            pooled *= signs
        else:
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
        for start in range(len(x)):
            clip = to_x[start : start + 1]
            clip.copy_(functional.batch_norm(clip, mean, torch.ones_like(mean), slope, offset, eps=1e-30))
        _by_position(to_x).scatter_add_(1, _by_position(places), _by_position(to_pooled))
        return to_x, None, None


def norm_relu_pool(x: Tensor, norm: BatchNorm, pool: nn.MaxPool3d) -> Tensor:
    """`pool(relu(norm(x)))` while training. Its backward pass overwrites `x`, a convolution's output."""
    pooled, mean, variance = _PoolAndMeasure.apply(x, norm, pool)
    scale, shift = norm.as_affine(mean, variance)
    return torch.addcmul(_per_channel(shift), pooled, _per_channel(scale)).relu_().to(x.dtype)
