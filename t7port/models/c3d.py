"""C3D (Tran et al.), with the variants of 3D-ResNets."""

import math

from torch import nn

from t7port.models.layers import BatchNorm, Conv, Dropout, Flatten, Linear, LogSoftmax, output_shape

STAGES = ((64,), (128,), (256, 256), (512, 512), (512, 512))
HIDDEN = 4096


def c3d(
    batch_norm: bool, global_pooling: bool, dropout: float, n_classes: int, clip_shape: tuple[int, int, int]
) -> nn.Sequential:
    """The network, its weights not yet drawn."""

    def activation(channels: int, volumetric: bool) -> list[nn.Module]:
        return [BatchNorm(channels, volumetric), nn.ReLU(True)] if batch_norm else [nn.ReLU(True)]

    features, channels = nn.Sequential(), 3
    for stage, widths in enumerate(STAGES):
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
            classifier.extend([Linear(channels, HIDDEN), *activation(HIDDEN, False), Dropout(dropout)])
            channels = HIDDEN
    return nn.Sequential(features, classifier.extend([Linear(channels, n_classes), LogSoftmax()]))
