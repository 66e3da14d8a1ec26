"""Initial weights, drawn as Torch7 drew them."""

import math

import torch
from torch import Tensor, nn

from t7port.models.layers import BatchNorm, Conv, Linear, leaves
from t7port.torch7.random import Torch7RNG

DRAWS_AT_A_TIME = 1 << 16  # few enough to stay in the processor's cache


def _uniform(tensor: Tensor, low: float, high: float, rng: Torch7RNG) -> None:
    values = tensor.detach().view(-1).numpy()
    for start in range(0, len(values), DRAWS_AT_A_TIME):
        part = values[start : start + DRAWS_AT_A_TIME]
        part[:] = rng.uniform(low, high, len(part))


def draw_layer(layer: nn.Module, rng: Torch7RNG) -> None:
    """A convolution's or linear layer's weight, then its bias."""
    bound = 1 / math.sqrt(layer.get_parameter("weight")[0].numel())
    for parameter in layer.parameters():
        _uniform(parameter, -bound, bound, rng)


def draw_weights(network: nn.Module, rng: Torch7RNG) -> None:
    """What each layer's constructor draws, in forward order."""
    for layer in leaves(network):
        if isinstance(layer, Conv | Linear):
            draw_layer(layer, rng)
        elif isinstance(layer, BatchNorm) and layer.weight is not None:
            _uniform(layer.weight, 0, 1, rng)


@torch.no_grad()
def redraw_as_he(network: nn.Module, rng: Torch7RNG) -> None:
    """He initialisation, as the Lua's `--weight_init` does it."""
    for layer in leaves(network):
        if isinstance(layer, Conv):
            deviation = math.sqrt(2 / (layer.kernel_size[1] * layer.kernel_size[2] * layer.out_channels))
            layer.weight.copy_(torch.from_numpy(rng.normal(0, deviation, layer.weight.numel())).view_as(layer.weight))
            layer.bias = None
        elif isinstance(layer, BatchNorm) and layer.weight is not None:
            layer.weight.fill_(1)
