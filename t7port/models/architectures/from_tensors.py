"""Reading a ResNet's or DenseNet's architecture off the names and shapes of its tensors."""

from itertools import count, takewhile

import torch
from torch import nn

from t7port.errors import InputError
from t7port.models.architectures.blocks import awaiting_weights
from t7port.models.architectures.densenet import DenseNet
from t7port.models.architectures.resnet_family import ResNetFamily
from t7port.models.architectures.successors import Architecture
from t7port.models.model import Weights, weights_of, with_weights


def architecture_of(weights: Weights) -> Architecture:
    try:
        if "denseblock1.denselayer1.conv1.weight" in weights:
            return _densenet_of(weights)
        return _resnet_of(weights)
    except KeyError as error:
        raise InputError(f"it has no {error.args[0]}") from None


def _shape(weights: Weights, layer: str, dimensions: int = 5) -> torch.Size:
    shape = weights[f"{layer}.weight"].shape
    if len(shape) != dimensions or 0 in shape:
        raise InputError(f"{layer}.weight has the shape {list(shape)}")
    return shape


def _count(weights: Weights, pattern: str, start: int) -> int:
    """How many consecutive numbers from `start` make `pattern` the name of a tensor."""
    return sum(1 for _ in takewhile(lambda n: pattern.format(n) in weights, count(start)))


def _resnet_of(weights: Weights) -> ResNetFamily:
    factorised = "conv1_s.weight" in weights
    # Of a (2+1)D pair, the convolution over time gives the output.
    last = "_t" if factorised else ""
    stem = _shape(weights, f"conv1{last}")
    bottleneck = "layer1.0.conv3.weight" in weights
    conv2 = [_shape(weights, f"layer{stage}.0.conv2{last}") for stage in (1, 2, 3, 4)]
    outputs = [_shape(weights, f"layer{stage}.0.conv3") for stage in (1, 2, 3, 4)] if bottleneck else conv2
    # Where a block changes the width, a batch norm's size shows on which side of its convolution it stands.
    widening = "3" if bottleneck else f"1{last}"
    preactivation = _shape(weights, f"layer2.0.bn{widening}", 1)[0] != outputs[1][0]
    return ResNetFamily(
        blocks=[_count(weights, f"layer{stage}.{{}}.conv2{last}.weight", 0) for stage in (1, 2, 3, 4)],
        widths=[shape[0] for shape in conv2],
        outputs=[shape[0] for shape in outputs],
        bottleneck=bottleneck,
        stem_width=stem[0],
        groups=1 if factorised else conv2[0][0] // conv2[0][1],
        factorised=factorised,
        preactivation=preactivation,
        shortcut="B" if "layer2.0.downsample.0.weight" in weights else "A",
        conv1_t_size=stem[2],
        framewise=conv2[0][2] == 1,
    )


def _densenet_of(weights: Weights) -> DenseNet:
    stem = _shape(weights, "conv1")
    growth, width, *_ = _shape(weights, "denseblock1.denselayer1.conv2")
    numbers = range(1, 1 + _count(weights, "denseblock{}.denselayer1.conv1.weight", 1))
    return DenseNet(
        blocks=[_count(weights, f"denseblock{n}.denselayer{{}}.conv1.weight", 1) for n in numbers],
        growth=growth,
        width=width,
        stem_width=stem[0],
        conv1_t_size=stem[2],
    )


def count_classes(weights: Weights) -> int:
    return _shape(weights, "classifier" if "classifier.weight" in weights else "fc", 2)[0]


def filled(architecture: Architecture, weights: Weights) -> nn.Module:
    """The network with these weights. Each tensor must have a place, and each place a tensor."""
    try:
        with awaiting_weights():
            network = architecture.build(count_classes(weights))
    except KeyError as error:
        raise InputError(f"it has no {error.args[0]}") from None
    except ValueError as error:
        raise InputError(f"its tensors make no network: {error}") from None
    places = weights_of(network)
    names = {name.replace(".body.", "."): name for name in places}
    found = {names.get(name, name): tensor.float().contiguous() for name, tensor in weights.items()}
    # A batch norm's count of batches is absent from older files, and changes no result.
    found |= {name: tensor for name, tensor in places.items() if name.endswith("num_batches_tracked")}
    return with_weights(network, found)
