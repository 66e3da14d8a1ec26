"""The 3D ResNets that followed the Lua's: plain, (2+1)D, pre-activation, wide, and ResNeXt.

See Hara et al., "Can Spatiotemporal 3D CNNs Retrace the History of 2D CNNs and ImageNet?" (2018), and Tran et al.,
"A Closer Look at Spatiotemporal Convolutions for Action Recognition" (2018).
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from t7port.models.architectures.blocks import (
    Layers,
    Normalize,
    Stem,
    Triple,
    classifier_head,
    conv,
    cube,
    sequence,
)


class Block(nn.Module):
    def __init__(self, body: nn.Sequential, downsample: nn.Module, activation: nn.Module) -> None:
        super().__init__()
        self.body, self.downsample, self.activation = body, downsample, activation

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.body(x) + self.downsample(x))


class PaddedShortcut(nn.Module):
    """Shortcut A: every `stride`th value, and zeros for the new channels. As in the Lua, it passes gradients."""

    def __init__(self, new_channels: int, stride: int) -> None:
        super().__init__()
        self.new_channels, self.stride = new_channels, stride

    def forward(self, x: Tensor) -> Tensor:
        kept = x[:, :, :: self.stride, :: self.stride, :: self.stride]
        return functional.pad(kept, (0, 0, 0, 0, 0, 0, 0, self.new_channels))


@dataclass(frozen=True)
class ResNetFamily(Stem):
    kind: ClassVar[str] = "resnet_family"

    blocks: Sequence[int]  # for each stage
    widths: Sequence[int]  # for each stage, the channels inside a block
    outputs: Sequence[int]  # and those between blocks
    bottleneck: bool
    _: KW_ONLY
    groups: int = 1  # ResNeXt's cardinality
    factorised: bool = False  # (2+1)D: a convolution over space, then one over time
    preactivation: bool = False
    framewise: bool = False  # a 2D ResNet, applied to each frame by itself
    shortcut: str = "B"

    def build(self, n_classes: int) -> nn.Sequential:
        layers: Layers = {"normalize": Normalize(self.mean, self.std)}
        layers |= self._conv_bn(1, 3, self.stem_width, (self.conv1_t_size, 7, 7), (self.conv1_t_stride, 2, 2))
        layers["relu"] = nn.ReLU(inplace=True)
        if self.max_pool:
            layers["maxpool"] = nn.MaxPool3d(self._cube(3), self._cube(2), (0 if self.framewise else 1, 1, 1))
        channels = self.stem_width
        for number, (count, width, outputs) in enumerate(zip(self.blocks, self.widths, self.outputs, strict=True), 1):
            stage = nn.Sequential(self._block(channels, width, outputs, stride=1 if number == 1 else 2))
            stage.extend(self._block(outputs, width, outputs, stride=1) for _ in range(count - 1))
            layers[f"layer{number}"] = stage
            channels = outputs
        return sequence(layers | classifier_head(channels, n_classes, "fc"))

    def _cube(self, side: int) -> Triple:
        return (1, side, side) if self.framewise else cube(side)

    def _block(self, inputs: int, width: int, outputs: int, stride: int) -> Block:
        # Each convolution's inputs, outputs, size, stride and groups.
        if self.bottleneck:
            convs = [(inputs, width, 1, 1, 1), (width, width, 3, stride, self.groups), (width, outputs, 1, 1, 1)]
        else:
            convs = [(inputs, width, 3, stride, 1), (width, outputs, 3, 1, 1)]
        body: Layers = {}
        for n, (before, after, size, step, groups) in enumerate(convs, 1):
            if self.preactivation:
                body[f"bn{n}"] = nn.BatchNorm3d(before)
                body[f"relu{n}"] = nn.ReLU(inplace=True)
                body[f"conv{n}"] = conv(before, after, self._cube(size), self._cube(step), groups)
            else:
                body |= self._conv_bn(n, before, after, self._cube(size), self._cube(step), groups)
                if n < len(convs):
                    body[f"relu{n}"] = nn.ReLU(inplace=True)
        activation = nn.Identity() if self.preactivation else nn.ReLU(inplace=True)
        return Block(sequence(body), self._shortcut(inputs, outputs, stride), activation)

    def _conv_bn(self, n: int, inputs: int, outputs: int, size: Triple, stride: Triple, groups: int = 1) -> Layers:
        if not self.factorised or size == cube(1):
            return {f"conv{n}": conv(inputs, outputs, size, stride, groups), f"bn{n}": nn.BatchNorm3d(outputs)}
        # The width between the two keeps the number of weights of the 3D convolution that they replace.
        frames, area = size[0], size[1] * size[2]
        middle = inputs * outputs * frames * area // (inputs * area + outputs * frames)
        return {
            f"conv{n}_s": conv(inputs, middle, (1, size[1], size[2]), (1, stride[1], stride[2])),
            f"bn{n}_s": nn.BatchNorm3d(middle),
            f"relu{n}_s": nn.ReLU(inplace=True),
            f"conv{n}_t": conv(middle, outputs, (frames, 1, 1), (stride[0], 1, 1)),
            f"bn{n}_t": nn.BatchNorm3d(outputs),
        }

    def _shortcut(self, inputs: int, outputs: int, stride: int) -> nn.Module:
        if self.shortcut != "C" and inputs == outputs and stride == 1:
            return nn.Identity()
        if self.shortcut == "A":
            return PaddedShortcut(outputs - inputs, stride)
        return nn.Sequential(conv(inputs, outputs, cube(1), self._cube(stride)), nn.BatchNorm3d(outputs))
