"""The 3D ResNets of Hara, Kataoka and Satoh."""

from torch import nn

from t7port.models.layers import (
    BatchNorm,
    Concat,
    Conv,
    Flatten,
    Linear,
    LogSoftmax,
    Scale,
    Sum,
    output_shape,
)

BLOCKS = {
    10: (1, 1, 1, 1),
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
WIDTHS = (64, 128, 256, 512)


def resnet(depth: int, shortcut: str, n_classes: int, clip_shape: tuple[int, int, int]) -> nn.Sequential:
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
