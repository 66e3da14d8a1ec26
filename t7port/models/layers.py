"""The layers that `torch.nn` lacks, or that Torch7 computed differently."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from t7port.errors import InputError


class Conv(nn.Conv3d):
    def reset_parameters(self) -> None:
        """Weights come from Torch7's generator or from a file, so torch need not draw any."""


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """See `Conv`."""


class BatchNorm(nn.Module):
    """Over the channels of a volume or, if not `volumetric`, the features of a vector."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        channels: int,
        volumetric: bool = True,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        device: str | None = None,
    ) -> None:
        super().__init__()
        self.volumetric, self.eps, self.momentum = volumetric, eps, momentum
        self.weight = nn.Parameter(torch.ones(channels, device=device)) if affine else None
        self.bias = nn.Parameter(torch.zeros(channels, device=device)) if affine else None
        self.register_buffer("running_mean", torch.zeros(channels, device=device))
        self.register_buffer("running_var", torch.ones(channels, device=device))

    def forward(self, x: Tensor) -> Tensor:
        # One value per channel has no variance, so the running statistics stand in. torch's layer would raise.
        uses_batch = self.training and x.numel() > x.shape[1]
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(x, *statistics, self.weight, self.bias, uses_batch, self.momentum, self.eps)

    def extra_repr(self) -> str:
        return str(len(self.running_mean))


BATCH_NORMS = (BatchNorm, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def scale_and_shift(norm: Any, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    """Batch norm with these statistics, as a multiplication and an addition for each channel."""
    scale = (variance + norm.eps).rsqrt()
    if norm.weight is None:
        return scale, -mean * scale
    shift = -mean * scale * norm.weight
    return scale * norm.weight, shift if norm.bias is None else norm.bias + shift


@torch.no_grad()
def update_running_statistics(norm: Any, mean: Tensor, variance: Tensor, count: Tensor | int) -> None:
    """What a batch norm's `forward` does to them, for a batch with `count` values per channel."""
    if hasattr(norm, "num_batches_tracked"):
        norm.num_batches_tracked += 1
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(mean, momentum)
    norm.running_var.lerp_(variance * (count / (count - 1)), momentum)


class Dropout(nn.Module):
    """Dropout whose masks can come from Torch7's generator: `draw_mask(shape, probability of keeping)`."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self.draw_mask: Callable[[torch.Size, float], Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.draw_mask is None or not self.training or self.p == 0:
            return functional.dropout(x, self.p, self.training)
        draw = torch.compiler.disable(self.draw_mask) if torch.compiler.is_compiling() else self.draw_mask
        return x * (draw(x.shape, 1 - self.p).to(x.dtype) / (1 - self.p))


class LogSoftmax(nn.Module):
    """In Torch7's order of operations, which gives exactly 0 where torch's gives 1e-16. Never in 16 bits."""

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.float64:
            x = x.float()
        top = x.detach().amax(1, keepdim=True)
        return x - (top + (x - top).exp().sum(1, keepdim=True).log())


class Flatten(nn.Module):
    """Torch7's `View`: each sample becomes `size` features."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        if flat.shape[1] != self.size:
            raise InputError(f"the network needs {self.size} features where these clips give {flat.shape[1]}")
        return flat


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Branches(nn.ModuleList):
    """Modules that all get the same input."""

    def outputs(self, x: Tensor) -> list[Tensor]:
        return [branch(x) for branch in self]


class Sum(Branches):
    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.outputs(x)
        return sum(others, first)


class Concat(Branches):
    """Joins along the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.outputs(x), 1)


CONVOLUTIONS = (nn.Conv3d, Conv)


def is_plain(layer: nn.Module, *classes: type) -> bool:
    """Whether `layer` computes just what one of these classes does: it is no subclass, and has no hooks."""
    hooks = (getattr(layer, f"_{kind}_hooks", None) for kind in ("forward", "forward_pre", "backward", "backward_pre"))
    return type(layer) in classes and not any(hooks) and "forward" not in vars(layer)


def is_undilated(conv: Any) -> bool:
    """Whether a convolution has no dilation, and a fixed padding of zeros."""
    return conv.dilation == (1, 1, 1) and conv.padding_mode == "zeros" and not isinstance(conv.padding, str)


def is_dense_pool(pool: Any) -> bool:
    return is_plain(pool, nn.MaxPool3d) and triple(pool.dilation) == (1, 1, 1) and not pool.return_indices


def triple(value: Any) -> tuple[int, int, int]:
    return (value, value, value) if isinstance(value, int) else tuple(value)


def leaves(network: nn.Module) -> list[nn.Module]:
    """The layers of a Torch7 network in forward order, a block's body before its shortcut."""
    return [module for module in network.modules() if not isinstance(module, nn.Sequential | Branches)]


def output_shape(network: nn.Module, shape: tuple[int, ...]) -> tuple[int, ...]:
    """What `network` makes of one sample of this shape. An empty batch finds out at no cost."""
    like = next(network.parameters(), torch.empty(0))
    with torch.no_grad():
        return tuple(network(like.new_empty(0, *shape)).shape[1:])
