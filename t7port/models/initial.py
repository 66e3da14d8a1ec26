"""Initial weights, drawn as Torch7 drew them."""

import math

import torch
from torch import Tensor, nn

from t7port.models.layers import BatchNorm, Conv, Linear, leaves
from t7port.torch7.random import Torch7RNG

CHUNK = 1 << 16  # draws that stay in the cache


def _uniform(tensor: Tensor, low: float, high: float, stream: Torch7RNG) -> None:
    values = tensor.detach().view(-1).numpy()
    for start in range(0, len(values), CHUNK):
        part = values[start : start + CHUNK]
        part[:] = stream.uniform(low, high, len(part))


def draw_weights(network: nn.Module, stream: Torch7RNG) -> None:
    """What each layer's constructor draws, in forward order."""
    for layer in leaves(network):
        if isinstance(layer, Conv | Linear):
            bound = 1 / math.sqrt(layer.weight[0].numel())
            for parameter in layer.parameters():
                _uniform(parameter, -bound, bound, stream)
        elif isinstance(layer, BatchNorm) and layer.weight is not None:
            _uniform(layer.weight, 0, 1, stream)


@torch.no_grad()
def redraw_as_he(network: nn.Module, stream: Torch7RNG) -> None:
    """`--weight_init`."""
    for layer in leaves(network):
        if isinstance(layer, Conv):
            deviation = math.sqrt(2 / (layer.kernel_size[1] * layer.kernel_size[2] * layer.out_channels))
            layer.weight.copy_(
                torch.from_numpy(stream.normal(0, deviation, layer.weight.numel())).view_as(layer.weight)
            )
            layer.bias = None
        elif isinstance(layer, BatchNorm) and layer.weight is not None:
            layer.weight.fill_(1)
