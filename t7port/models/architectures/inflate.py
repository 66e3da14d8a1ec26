"""A 3D ResNet that starts as an ImageNet one, applied to single frames."""

import os
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from t7port.config.model import is_hub_name
from t7port.errors import InputError, first_line
from t7port.files import read_json_object
from t7port.models.architectures.lua import BLOCKS
from t7port.models.layers import BatchNorm, Conv, leaves
from t7port.models.model import Weights

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ResNet2d(NamedTuple):
    name: str
    weights: Weights  # named as in torchvision and timm
    mean: Tensor  # of its input, on the scale from 0 to 255
    std: Tensor


def read_2d(name: str, flag: str = "pretrained_2d") -> ResNet2d:
    """From a file or the Hugging Face hub. timm's `config.json` gives the normalisation, or else it is ImageNet's."""
    if os.path.isfile(name):
        path, config_path = name, str(Path(name).with_name("config.json"))
    elif not is_hub_name(name):
        raise InputError(f"{name}: no such file, nor a hub name like timm/resnet18.a1_in1k (--{flag})")
    else:
        path, config_path = _download(name, "model.safetensors"), _download(name, "config.json")
    try:
        weights = load_file(path) if path.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError):
        raise InputError(f"{name}: neither safetensors nor a PyTorch file of plain weights") from None
    if not isinstance(weights, dict) or "layer1.0.conv1.weight" not in weights:
        raise InputError(f"{name}: not a ResNet with torchvision's or timm's layer names")
    return ResNet2d(name, weights, *_normalisation(config_path))


def _download(name: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, file)
    except Exception as error:  # the hub's client has many kinds, and all mean the same here
        raise InputError(f"{name}: {file} could not be downloaded: {first_line(error)}") from None


def _normalisation(config_path: str) -> tuple[Tensor, Tensor]:
    config = read_json_object(config_path) if os.path.isfile(config_path) else {}
    try:
        inputs = config.get("pretrained_cfg", config)
        values = [inputs.get("mean", IMAGENET_MEAN), inputs.get("std", IMAGENET_STD)]
        mean, std = torch.tensor(values, dtype=torch.float64).view(2, 3) * 255
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise InputError(f"{config_path}: 'mean' and 'std' must be three numbers each") from None
    if not (std > 0).all():
        raise InputError(f"{config_path}: 'std' must be above 0")
    return mean, std


def depth_of(source: ResNet2d) -> int:
    name, weights = source.name, source.weights
    blocks = tuple(sum(f"layer{stage}.{i}.conv1.weight" in weights for i in range(100)) for stage in (1, 2, 3, 4))
    for depth, counts in BLOCKS.items():
        if counts == blocks and (depth >= 50) == ("layer1.0.conv3.weight" in weights):
            return depth
    raise InputError(f"{name}: its stages have {blocks} blocks, which is none of the known ResNets")


def _names(weights: Weights, depth: int) -> Iterator[str]:
    """Of the convolutions and batch norms, in the 3D network's order."""
    yield from ("conv1", "bn1")
    for stage, count in enumerate(BLOCKS[depth], 1):
        for block in (f"layer{stage}.{i}" for i in range(count)):
            for n in (1, 2, 3) if depth >= 50 else (1, 2):
                yield from (f"{block}.conv{n}", f"{block}.bn{n}")
            if f"{block}.downsample.0.weight" in weights:
                yield from (f"{block}.downsample.0", f"{block}.downsample.1")


@torch.no_grad()
def inflate(network: nn.Sequential, source: ResNet2d, mean: Tensor, motion: bool = False) -> None:
    """Fill a ResNet with shortcuts B whose inputs are on the 0-255 scale less `mean`.

    Each 2D kernel becomes the middle time step, and the others start at 0. Unlike spreading it over time,
    that stays exact where a clip is shorter than the kernel, which it soon is after the strides.
    With `motion` the stem sees the next frame less this one. A still background cancels, so that a few
    videos of a class are not learnt by their scenery.
    """
    layers = [layer for layer in leaves(network) if isinstance(layer, Conv | BatchNorm)]
    name, weights = source.name, source.weights
    prefixes = list(_names(weights, depth_of(source)))
    for key in weights:
        layer_name, _, tensor_name = key.rpartition(".")
        is_convolution_bias = tensor_name == "bias" and f"{layer_name}.running_mean" not in weights
        if layer_name != "fc" and (layer_name not in prefixes or is_convolution_bias):
            raise InputError(f"{name}: not a plain ResNet; it has {key}, for which the 3D one has no place")
    try:
        for layer, prefix in zip(layers, prefixes, strict=True):
            if isinstance(layer, Conv):
                layer.bias = None
                middle = layer.weight.zero_()[:, :, layer.kernel_size[0] // 2]
                middle.copy_(weights[f"{prefix}.weight"].view_as(middle))
            else:
                layer.load_state_dict({key: weights[f"{prefix}.{key}"] for key in layer.state_dict()})
    except (KeyError, RuntimeError, ValueError):
        raise InputError(f"{name}: not a plain ResNet (wide, grouped and deep-stem variants do not fit)") from None
    stem, norm = layers[:2]
    assert isinstance(stem, Conv) and isinstance(norm, BatchNorm)
    # The other scale of the pixels goes into the batch norm, so the stem's weights keep the usual size
    # and one learning rate suits every layer.
    gain = float(source.std.mean())
    stem.weight *= (gain / source.std).view(1, 3, 1, 1, 1)
    norm.running_mean *= gain
    if motion:
        now = stem.kernel_size[0] // 2
        stem.weight[:, :, now + 1] = stem.weight[:, :, now]
        stem.weight[:, :, now].neg_()
    norm.running_mean += stem.weight.sum((2, 3, 4)).double() @ (source.mean - mean)
    norm.running_var *= gain**2
    norm.eps *= gain**2
