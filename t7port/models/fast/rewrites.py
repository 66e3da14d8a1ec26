"""Rewrites that make a network faster without changing what it computes."""

from typing import Any

import torch
from torch import Tensor, nn

from t7port.models.fast import stacked, temporal
from t7port.models.fast.fused_pool import conv_norm_relu_pool
from t7port.models.fast.lanes import InLanes
from t7port.models.formats.tree import copy_of
from t7port.models.layers import BatchNorm, Conv


def _working_type(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


class FastConv(Conv):
    """Fewer multiplications along time on a CPU (see `temporal`), and fuller tensor cores on a GPU (`stacked`)."""

    def forward(self, x: Tensor) -> Tensor:
        return self.convolve(x, self.weight, self.bias)

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        dtype = _working_type(x)
        padding: Any = self.padding
        if x.is_cuda:
            if stacked.applies(x, weight):
                return stacked.convolve(x.to(dtype), weight, bias, self.stride, padding)
        elif len(x) and (recipe := temporal.recipe_for(x.shape[2], weight.shape[2], self.stride[0], padding[0], dtype)):
            with torch.autocast("cpu", enabled=False):
                return self.by_recipe(x.to(dtype), weight, bias, recipe, self.stride[1:], padding[1:])
        return self._conv_forward(x, weight, bias)

    def by_recipe(self, x: Tensor, weight: Tensor, bias: Tensor | None, recipe: temporal.Recipe, *steps: Any) -> Tensor:
        return temporal.Convolution.apply(x, weight, bias, recipe, *steps)


class FixedConv(FastConv):
    """For weights that no longer change: their mixing is done once."""

    mixed: tuple[temporal.Recipe, list[Tensor]] | None = None

    def by_recipe(self, x: Tensor, weight: Tensor, bias: Tensor | None, recipe: temporal.Recipe, *steps: Any) -> Tensor:
        if self.mixed is None or self.mixed[0] is not recipe:
            self.mixed = recipe, temporal.packed(temporal.mix_kernel(weight, recipe), x, *steps)
        return temporal.convolve(x, self.mixed[1], bias, recipe, *steps)


class FastSequential(nn.Sequential):
    """Pools before it normalises and rectifies, which leaves far fewer values to do that to."""

    def forward(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        while layers:
            kinds = [type(layer) for layer in layers[:4]]
            if kinds == [FastConv, BatchNorm, nn.ReLU, nn.MaxPool3d] and layers[1].training and len(x) > 1:
                x, layers = conv_norm_relu_pool(x, layers[0], layers[1], layers[3]), layers[4:]
            elif kinds[:2] == [nn.ReLU, nn.MaxPool3d]:
                x, layers = layers[1](x).relu(), layers[2:]
            else:
                x = layers.pop(0)(x)
        return x


def _is_single(network: nn.Module) -> bool:
    """float64 is left as it is: it is for matching the Lua step by step."""
    return next(network.parameters()).dtype == torch.float32


def lay_out(network: nn.Module) -> None:
    """Channels last is the faster order for oneDNN, and for tensor cores."""
    order = torch.channels_last_3d if _is_single(network) else torch.contiguous_format
    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.weight.data = layer.weight.data.contiguous(memory_format=order)


def rewrite(network: nn.Module, conv: type[FastConv] = FastConv) -> None:
    """Swap layers for fast ones in place. Parameters, their names and the saved form stay the same."""
    for module in network.modules():
        if type(module) is Conv:
            module.__class__ = conv
        elif type(module) is nn.Sequential:
            module.__class__ = FastSequential


def for_training(network: nn.Module, compiled: bool) -> None:
    if not _is_single(network):
        return
    if not compiled:
        rewrite(network)
    elif next(network.parameters()).is_cuda:  # the compiler fuses layers by itself, but leaves convolutions to cuDNN
        next(layer for layer in network.modules() if isinstance(layer, Conv)).__class__ = FastConv


@torch.no_grad()
def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm's running statistics into the convolution before it."""
    for sequence in [module for module in network.modules() if isinstance(module, nn.Sequential)]:
        for i in reversed(range(1, len(sequence))):
            conv, norm = sequence[i - 1], sequence[i]
            if isinstance(conv, Conv) and isinstance(norm, BatchNorm):
                scale, shift = norm.as_affine(norm.running_mean, norm.running_var)
                conv.weight = nn.Parameter(conv.weight * scale.view(-1, 1, 1, 1, 1))
                conv.bias = nn.Parameter(shift if conv.bias is None else conv.bias * scale + shift)
                del sequence[i]


def for_inference(network: nn.Module) -> nn.Module:
    """A network for evaluation only. It may share tensors with `network`, and never writes to them."""
    fast = copy_of(network, Tensor.detach)
    if _is_single(fast):
        fold_batch_norms(fast)
        rewrite(fast, FixedConv)
    lay_out(fast)
    in_lanes = _is_single(fast) and not next(fast.parameters()).is_cuda
    return (InLanes(fast) if in_lanes else fast).requires_grad_(False)
