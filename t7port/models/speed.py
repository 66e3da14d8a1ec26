"""Rewrites that make a network faster without changing what it computes."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from t7port.models import temporal
from t7port.models.fused_pool import norm_relu_pool
from t7port.models.layers import BatchNorm, Conv
from t7port.models.tree import copy_of

PIECE_VALUES = 8 * 3 * 16 * 112 * 112


def _working_type(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype


class FastConv(Conv):
    """Fewer multiplications along time: see `temporal`."""

    def forward(self, x: Tensor) -> Tensor:
        dtype = _working_type(x)
        padding: Any = self.padding
        recipe = temporal.recipe_for(x.shape[2], self.kernel_size[0], self.stride[0], padding[0], dtype)
        if recipe is None or len(x) == 0:
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return self.by_recipe(x.to(dtype), recipe, self.stride[1:], padding[1:])

    def by_recipe(self, x: Tensor, recipe: temporal.Recipe, stride: Any, padding: Any) -> Tensor:
        return temporal.Convolution.apply(x, self.weight, self.bias, recipe, stride, padding)


class FixedConv(FastConv):
    """For weights that no longer change: their mixing is done once."""

    mixed: tuple[temporal.Recipe, list[Tensor]] | None = None

    def by_recipe(self, x: Tensor, recipe: temporal.Recipe, stride: Any, padding: Any) -> Tensor:
        if self.mixed is None or self.mixed[0] is not recipe:
            self.mixed = recipe, temporal.mix_kernel(self.weight, recipe)
        return temporal.convolve(x, self.mixed[1], self.bias, recipe, stride, padding)


class FastSequential(nn.Sequential):
    """Pools before it normalises and rectifies, which leaves far fewer values to do that to."""

    def forward(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        while layers:
            kinds = [type(layer) for layer in layers[:4]]
            if kinds == [FastConv, BatchNorm, nn.ReLU, nn.MaxPool3d] and layers[1].training and len(x) > 1:
                x, layers = norm_relu_pool(layers[0](x), layers[1], layers[3]), layers[4:]
            elif kinds[:2] == [nn.ReLU, nn.MaxPool3d]:
                x, layers = layers[1](x).relu(), layers[2:]
            else:
                x = layers.pop(0)(x)
        return x


class PieceByPiece(nn.Module):
    """Evaluates a few clips at a time, whose activations stay in the cache."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        size = max(PIECE_VALUES // math.prod(x.shape[1:]), 1)
        return torch.cat([self.network(piece) for piece in x.split(size)])


def _rewrites_pay(network: nn.Module) -> bool:
    """cuDNN has such algorithms of its own, and float64 is for matching the Lua step by step."""
    weight = next(network.parameters())
    return weight.device.type == "cpu" and weight.dtype == torch.float32


def lay_out(network: nn.Module, amp: bool) -> None:
    """Channels last is the faster order for oneDNN, and for tensor cores."""
    order = torch.channels_last_3d if amp or _rewrites_pay(network) else torch.contiguous_format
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


def for_training(network: nn.Module) -> None:
    if _rewrites_pay(network):
        rewrite(network)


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


def for_inference(network: nn.Module, amp: bool = False) -> nn.Module:
    """A network for evaluation only. It may share tensors with `network`, and never writes to them."""
    fast = copy_of(network, Tensor.detach)
    if next(fast.parameters()).dtype == torch.float32:
        fold_batch_norms(fast)
    lay_out(fast, amp)
    if _rewrites_pay(fast):
        rewrite(fast, FixedConv)
        return PieceByPiece(fast).requires_grad_(False)
    return fast.requires_grad_(False)
