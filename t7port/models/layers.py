"""The layers that `torch.nn` lacks, or that Torch7 computed differently."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from t7port.errors import InputError


class Conv(nn.Conv3d):
    def reset_parameters(self) -> None:
        """Weights come from Torch7's stream or from a file, so torch need not draw any."""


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
    ) -> None:
        super().__init__()
        self.volumetric, self.eps, self.momentum = volumetric, eps, momentum
        self.weight = nn.Parameter(torch.ones(channels)) if affine else None
        self.bias = nn.Parameter(torch.zeros(channels)) if affine else None
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))

    def uses_batch(self, x: Tensor) -> bool:
        """One value per channel has no variance; the running statistics stand in."""
        return self.training and x.numel() > x.shape[1]

    def as_affine(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The scale and shift of each channel that normalising by these statistics comes to."""
        scale = (variance + self.eps).rsqrt()
        if self.weight is None or self.bias is None:
            return scale, -mean * scale
        return scale * self.weight, self.bias - mean * scale * self.weight

    @torch.no_grad()
    def observe(self, mean: Tensor, variance: Tensor, count: Tensor | int) -> None:
        """Move the running statistics towards those of a batch with `count` values per channel."""
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * (count / (count - 1)), self.momentum)

    def forward(self, x: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return functional.batch_norm(
            x, *statistics, self.weight, self.bias, self.uses_batch(x), self.momentum, self.eps
        )

    def extra_repr(self) -> str:
        return str(len(self.running_mean))


class Dropout(nn.Module):
    """Dropout whose masks can come from elsewhere than torch: `keep(shape, probability)`."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p
        self.keep: Callable[[torch.Size, float], Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.keep is None or not self.training or self.p == 0:
            return functional.dropout(x, self.p, self.training)
        return x * (self.keep(x.shape, 1 - self.p).to(x.dtype) / (1 - self.p))


class LogSoftmax(nn.Module):
    """In Torch7's order of operations, which gives exactly 0 where torch's gives 1e-16."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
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


def leaves(network: nn.Module) -> list[nn.Module]:
    """The layers in forward order, a block's body before its shortcut."""
    return [module for module in network.modules() if not isinstance(module, nn.Sequential | Branches)]


def output_shape(network: nn.Module, shape: tuple[int, ...]) -> tuple[int, ...]:
    """What `network` makes of one sample of this shape. An empty batch finds out at no cost."""
    like = next(network.parameters(), torch.empty(0))
    with torch.no_grad():
        return tuple(network(like.new_empty(0, *shape)).shape[1:])
