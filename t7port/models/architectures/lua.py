"""The networks of the Lua program: the 3D ResNets of Hara, Kataoka and Satoh, and C3D (Tran et al.)."""

import math
from typing import Any

import torch
from torch import nn

from t7port.config.model import ModelOptions
from t7port.errors import InputError
from t7port.models.initialisation import draw_weights, redraw_as_he
from t7port.models.layers import (
    BatchNorm,
    Concat,
    Conv,
    Dropout,
    Flatten,
    Linear,
    LogSoftmax,
    Scale,
    Sum,
    output_shape,
)
from t7port.models.model import Model
from t7port.models.surgery import torch7_model
from t7port.torch7.random import Torch7RNG

ClipShape = tuple[int, int, int]
BLOCKS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
WIDTHS = (64, 128, 256, 512)
C3D_STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
C3D_HIDDEN = 4096


def resnet(depth: int, shortcut: str, n_classes: int, clip_shape: ClipShape) -> nn.Sequential:
    """The network, its weights not yet drawn."""
    network = nn.Sequential(Conv(3, 64, 7, (1, 2, 2), 3), BatchNorm(64), nn.ReLU(True), nn.MaxPool3d(3, 2, 1))
    channels = 64
    for width, count in zip(WIDTHS, BLOCKS[depth]):
        stage = nn.Sequential()
        for i in range(count):
            stride = 2 if i == 0 and width > 64 else 1
            body = (_bottleneck if depth >= 50 else _basic)(channels, width, stride)
            outputs = width * 4 if depth >= 50 else width
            stage.append(nn.Sequential(Sum([body, _shortcut(shortcut, channels, outputs, stride)]), nn.ReLU(True)))
            channels = outputs
        network.append(stage)
    _, frames, height, width = output_shape(network, (3, *clip_shape))
    head = [
        nn.AvgPool3d((frames, height, width), 1),
        Flatten(channels),
        Linear(channels, n_classes),
        LogSoftmax(),
    ]
    return network.extend(head)


def _normed(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [Conv(inputs, outputs, size, stride, size // 2), BatchNorm(outputs)]


def _basic(inputs: int, width: int, stride: int) -> nn.Sequential:
    return nn.Sequential(*_normed(inputs, width, 3, stride), nn.ReLU(True), *_normed(width, width, 3))


def _bottleneck(inputs: int, width: int, stride: int) -> nn.Sequential:
    narrow = [*_normed(inputs, width, 1), nn.ReLU(True), *_normed(width, width, 3, stride), nn.ReLU(True)]
    return nn.Sequential(*narrow, *_normed(width, width * 4, 1))


def _shortcut(kind: str, inputs: int, outputs: int, stride: int) -> nn.Module:
    if kind == "C" or (kind == "B" and inputs != outputs):
        return nn.Sequential(*_normed(inputs, outputs, 1, stride))
    if inputs == outputs:
        return nn.Identity()
    zeros = [Scale(0) for _ in range(outputs // inputs - 1)]
    return nn.Sequential(nn.AvgPool3d(1, stride), Concat([nn.Identity(), *zeros]))


def c3d(batch_norm: bool, global_pooling: bool, dropout: float, n_classes: int, clip_shape: ClipShape) -> nn.Sequential:
    """The network, its weights not yet drawn."""

    def activation(channels: int, volumetric: bool) -> list[nn.Module]:
        return [BatchNorm(channels, volumetric), nn.ReLU(True)] if batch_norm else [nn.ReLU(True)]

    features, channels = nn.Sequential(), 3
    for stage, widths in enumerate(C3D_STAGES):
        if stage > 0:
            features.append(nn.MaxPool3d((1, 2, 2) if stage == 1 else 2, ceil_mode=True))
        for width in widths:
            features.extend([Conv(channels, width, 3, 1, 1), *activation(width, True)])
            channels = width
    shape = output_shape(features, (3, *clip_shape))
    if global_pooling:
        classifier = nn.Sequential(nn.AvgPool3d((shape[1], shape[2], shape[3]), 1), Flatten(channels))
    else:
        classifier = nn.Sequential(nn.MaxPool3d(2, ceil_mode=True))
        channels = math.prod(output_shape(classifier, shape))
        classifier.append(Flatten(channels))
        for _ in range(2):
            classifier.extend([Linear(channels, C3D_HIDDEN), *activation(C3D_HIDDEN, False), Dropout(dropout)])
            channels = C3D_HIDDEN
    return nn.Sequential(features, classifier.extend([Linear(channels, n_classes), LogSoftmax()]))


def new_resnet(options: ModelOptions, clip_shape: ClipShape, dtype: torch.dtype, rng: Torch7RNG) -> Model:
    if options.resnet_depth not in BLOCKS:
        raise InputError(f"--model resnet has no --resnet_depth {options.resnet_depth}")
    network = resnet(options.resnet_depth, options.shortcut_type, options.n_classes, clip_shape).to(dtype)
    draw_weights(network, rng)
    nn.init.zeros_(network[-2].get_parameter("bias"))
    if options.weight_init:
        redraw_as_he(network, rng)
    return torch7_model(network)


def new_c3d(options: ModelOptions, clip_shape: ClipShape, dtype: torch.dtype, rng: Torch7RNG) -> Model:
    network = c3d(options.batch_norm, options.global_pooling, options.dropout_ratio, options.n_classes, clip_shape)
    draw_weights(network.to(dtype), rng)
    return torch7_model(network)


def recognise(network: nn.Module) -> dict[str, Any]:
    """The flags that build this network. A Lua run's own do not say: it ignored them when it loaded a model."""

    def count(kind: type, module: nn.Module) -> int:
        return sum(isinstance(layer, kind) for layer in module.modules())

    blocks = [module for module in network.modules() if isinstance(module, Sum) and len(module) == 2]
    if blocks:
        projections = sum(count(Conv, shortcut) for _, shortcut in blocks)
        depth = count(Conv, network) - projections + 1
        shortcut = "A" if projections == 0 else "C" if projections == len(blocks) else "B"
        if depth in BLOCKS:
            return {"model": "resnet", "resnet_depth": depth, "shortcut_type": shortcut}
    elif count(Conv, network) == sum(map(len, C3D_STAGES)):
        ratios = [layer.p for layer in network.modules() if isinstance(layer, Dropout)]
        dropout = {"dropout_ratio": ratios[0]} if ratios else {}
        variant = {"batch_norm": count(BatchNorm, network) > 0, "global_pooling": count(Linear, network) == 1}
        return {"model": "c3d", **variant, **dropout}
    return {"model": "another Torch7 network"}
