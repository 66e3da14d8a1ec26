"""The DenseNet of Huang et al., "Densely Connected Convolutional Networks" (2017), in three dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from t7port.models.architectures.blocks import Layers, Normalize, Stem, classifier_head, conv, cube, sequence


class DenseLayer(nn.Module):
    """Adds `growth` new channels to those that it is given."""

    def __init__(self, inputs: int, width: int, growth: int) -> None:
        super().__init__()
        self.body = sequence(_norm_relu_conv("1", inputs, width, 1) | _norm_relu_conv("2", width, growth, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], 1)


class Halve(nn.Module):
    """Average pooling by two. It leaves alone a side that is down to one value, so that short clips pass."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.avg_pool3d(x, [min(side, 2) for side in x.shape[2:]])


@dataclass(frozen=True)
class DenseNet(Stem):
    kind: ClassVar[str] = "densenet"

    blocks: Sequence[int]  # layers in each dense block
    growth: int = 32
    width: int = 128  # channels inside a layer

    def build(self, n_classes: int) -> nn.Sequential:
        channels = self.stem_width
        layers: Layers = {
            "normalize": Normalize(self.mean, self.std),
            "conv1": conv(3, channels, (self.conv1_t_size, 7, 7), (self.conv1_t_stride, 2, 2)),
            "norm1": nn.BatchNorm3d(channels),
            "relu1": nn.ReLU(inplace=True),
        }
        if self.max_pool:
            layers["pool1"] = nn.MaxPool3d(3, 2, 1)
        for number, count in enumerate(self.blocks, 1):
            block: Layers = {}
            for n in range(1, count + 1):
                block[f"denselayer{n}"] = DenseLayer(channels, self.width, self.growth)
                channels += self.growth
            layers[f"denseblock{number}"] = sequence(block)
            if number < len(self.blocks):
                transition = _norm_relu_conv("", channels, channels // 2, 1) | {"pool": Halve()}
                layers[f"transition{number}"] = sequence(transition)
                channels //= 2
        layers |= {"norm5": nn.BatchNorm3d(channels), "relu5": nn.ReLU(inplace=True)}
        return sequence(layers | classifier_head(channels, n_classes, "classifier"))


def _norm_relu_conv(suffix: str, inputs: int, outputs: int, size: int) -> Layers:
    return {
        f"norm{suffix}": nn.BatchNorm3d(inputs),
        f"relu{suffix}": nn.ReLU(inplace=True),
        f"conv{suffix}": conv(inputs, outputs, cube(size)),
    }
