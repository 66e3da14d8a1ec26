"""Batch norm over all ranks' clips. torch's own layer refuses the CPU."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from t7port.models.layers import BatchNorm


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.apply(gradient)


class SyncBatchNorm(BatchNorm):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        dtype, x = x.dtype, x.to(self.running_mean.dtype)
        others, shape = [0, *range(2, x.dim())], [1, -1] + [1] * (x.dim() - 2)
        sums = _SumOverRanks.apply(torch.cat([x.sum(others), x.new_full([1], x.numel() // x.shape[1])]))
        count = sums[-1].detach()
        mean = sums[:-1] / count.clamp(min=1)
        variance = _SumOverRanks.apply((x - mean.view(shape)).square().sum(others)) / count.clamp(min=1)
        # As in `uses_batch`, but decided on the device.
        mean, variance = mean.where(count > 1, self.running_mean), variance.where(count > 1, self.running_var)
        scale, shift = self.as_affine(mean, variance)
        self.observe(mean, variance, count.where(count > 1, 1e30))
        return torch.addcmul(shift.view(shape), x, scale.view(shape)).to(dtype)


def synchronise(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, BatchNorm):
            layer.__class__ = SyncBatchNorm
