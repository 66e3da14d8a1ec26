"""The networks of 3D-ResNets-PyTorch, the Lua program's successor, by the flags that name them."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import nn

from t7port.config.model import ModelOptions
from t7port.errors import InputError
from t7port.models.architectures import lua
from t7port.models.architectures.blocks import Triple, awaiting_weights
from t7port.models.architectures.densenet import DenseNet
from t7port.models.architectures.resnet_family import ResNetFamily
from t7port.models.initialisation import draw_layer
from t7port.models.model import Model, weights_of, with_weights
from t7port.torch7.random import Torch7RNG

Architecture = ResNetFamily | DenseNet
KINDS: dict[str, type[Architecture]] = {ResNetFamily.kind: ResNetFamily, DenseNet.kind: DenseNet}
DENSE_BLOCKS = {121: (6, 12, 24, 16), 169: (6, 12, 32, 32), 201: (6, 12, 48, 32), 264: (6, 12, 64, 48)}
DEPTHS = {
    **dict.fromkeys(("resnet", "resnet2p1d", "preresnet"), tuple(lua.BLOCKS)),
    **dict.fromkeys(("wideresnet", "resnext"), tuple(depth for depth in lua.BLOCKS if depth >= 50)),
    "densenet": tuple(DENSE_BLOCKS),
}


def new_successor(options: ModelOptions, clip_shape: Triple, dtype: torch.dtype, rng: Torch7RNG) -> Model:
    architecture = from_flags(options)
    network = architecture.build(options.n_classes)
    for layer in network.modules():
        if isinstance(layer, nn.Conv3d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    draw_layer(network[-1], rng)
    return Model(network.to(dtype), describe(architecture), options.n_classes)


def new_resnet(options: ModelOptions, clip_shape: Triple, dtype: torch.dtype, rng: Torch7RNG) -> Model:
    """The Lua's own, unless a flag asks for a stem or width that only the successor has."""
    flags = ("conv1_t_size", "conv1_t_stride", "no_max_pool", "resnet_widen_factor")
    is_lua = all(getattr(options, name) == getattr(ModelOptions, name) for name in flags)
    return (lua.new_resnet if is_lua else new_successor)(options, clip_shape, dtype, rng)


def from_flags(options: ModelOptions) -> Architecture:
    family, depth = options.model, options.resnet_depth
    if depth not in DEPTHS[family]:
        depths = ", ".join(map(str, DEPTHS[family]))
        raise InputError(f"--model {family} needs a --resnet_depth of {depths}, not {depth}")
    stem: dict[str, Any] = {
        "conv1_t_size": options.conv1_t_size,
        "conv1_t_stride": options.conv1_t_stride,
        "max_pool": not options.no_max_pool,
    }
    if family == "densenet":
        return DenseNet(DENSE_BLOCKS[depth], **stem)
    usual = [int(width * options.resnet_widen_factor) for width in lua.WIDTHS]
    widths, outputs, groups = usual, [width * 4 for width in usual] if depth >= 50 else usual, 1
    if family == "wideresnet":
        widths = [width * options.wide_resnet_k for width in usual]
        outputs = [width * 2 for width in widths]
    elif family == "resnext":
        groups = options.resnext_cardinality
        widths = [groups * max(width // 16, 1) for width in usual]  # 4 channels a group in the first stage
    return ResNetFamily(
        lua.BLOCKS[depth],
        widths,
        outputs,
        bottleneck=depth >= 50,
        stem_width=usual[0],
        groups=groups,
        factorised=family == "resnet2p1d",
        preactivation=family == "preresnet",
        shortcut=options.shortcut_type,
        **stem,
    )


def flags_of(architecture: Architecture) -> dict[str, Any]:
    """The flags that name an architecture, as far as any do."""
    flags: dict[str, Any] = {
        "conv1_t_size": architecture.conv1_t_size,
        "conv1_t_stride": architecture.conv1_t_stride,
        "no_max_pool": not architecture.max_pool,
    }
    blocks = tuple(architecture.blocks)
    if isinstance(architecture, DenseNet):
        depth = next((depth for depth in DENSE_BLOCKS if DENSE_BLOCKS[depth] == blocks), 2 * sum(blocks) + 5)
        return {"model": "densenet", "resnet_depth": depth, **flags}
    if architecture.factorised:
        family = "resnet2p1d"
    elif architecture.preactivation:
        family = "preresnet"
    elif architecture.groups > 1:
        family, flags["resnext_cardinality"] = "resnext", architecture.groups
    elif architecture.bottleneck and architecture.outputs[0] == 2 * architecture.widths[0]:
        family, flags["wide_resnet_k"] = "wideresnet", max(architecture.widths[0] // 64, 1)
    else:
        family = "resnet"
    depth = sum(blocks) * (3 if architecture.bottleneck else 2) + 2
    return {"model": family, "resnet_depth": depth, "shortcut_type": architecture.shortcut, **flags}


def describe(architecture: Architecture) -> dict[str, Any]:
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(architecture).items()}
    return {"kind": architecture.kind, **values}


def build(description: dict[str, Any], n_classes: int) -> nn.Sequential:
    values = dict(description)
    with awaiting_weights():
        return KINDS[values.pop("kind")](**values).build(n_classes)


def with_stem(model: Model, flags: dict[str, Any]) -> Model:
    """The model with the `conv1_t_stride` and `no_max_pool` in `flags`, which its weights say nothing about."""
    stem = {name: flags[name] for name in ("conv1_t_stride", "no_max_pool") if name in flags}
    if model.kind not in KINDS or not stem:
        return model
    options = model.options | stem
    description = model.architecture | {
        "conv1_t_stride": options["conv1_t_stride"],
        "max_pool": not options["no_max_pool"],
    }
    network = with_weights(build(description, model.n_classes), weights_of(model.network)).eval()
    return replace(model, network=network, architecture=description, options=options)
