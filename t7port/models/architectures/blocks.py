"""The parts that the networks beyond the Lua's share.

Layers are named as in the checkpoints of 3D-ResNets-PyTorch, and stand in `nn.Sequential`s, where the CPU rewrites
can see which follows which.
"""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from t7port.errors import InputError
from t7port.models.layers import Conv, Linear
from t7port.video.crops import MEAN

Layers = dict[str, nn.Module]
Triple = tuple[int, int, int]
LUA_MEAN = tuple(MEAN.tolist())
MOST_TENSORS = 20_000  # ResNet-200 has 600


@dataclass(frozen=True, kw_only=True)
class Stem:
    """The settings that every family has, for the layers up to its first block."""

    stem_width: int = 64
    conv1_t_size: int = 7
    conv1_t_stride: int = 1
    max_pool: bool = True
    mean: Sequence[float] = LUA_MEAN
    std: Sequence[float] = (1.0, 1.0, 1.0)


class Normalize(nn.Module):
    """From the loader's clips (0 to 255, less the Lua's mean) to `(pixels - mean) / std`, both on that scale."""

    lua_mean: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        for name, values in (("lua_mean", LUA_MEAN), ("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32).view(1, 3, 1, 1, 1), persistent=False)

    def forward(self, clips: Tensor) -> Tensor:
        pixels = clips + self.lua_mean
        return (pixels - self.mean) / self.std


def sequence(layers: Layers) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def conv(inputs: int, outputs: int, size: Triple, stride: Triple = (1, 1, 1), groups: int = 1) -> nn.Conv3d:
    """Padded so that only the stride shrinks the volume. A batch norm is always near, so it has no bias."""
    padding = (size[0] // 2, size[1] // 2, size[2] // 2)
    return Conv(inputs, outputs, size, stride, padding, groups=groups, bias=False)


def cube(side: int) -> Triple:
    return side, side, side


def classifier_head(features: int, n_classes: int, name: str) -> Layers:
    return {"avgpool": nn.AdaptiveAvgPool3d(1), "flatten": nn.Flatten(), name: Linear(features, n_classes)}


@contextmanager
def awaiting_weights() -> Iterator[None]:
    """Parameters that are made within take no memory, and no time to draw. Constant tensors stay real."""
    numbers = count(1)

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        if next(numbers) > MOST_TENSORS:
            raise InputError(f"describes a network of more than {MOST_TENSORS:,} tensors")
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        yield
