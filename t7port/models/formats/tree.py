"""A network as plain data, in Torch7's vocabulary, and back.

A tree is a dict with a Torch7 `class`, that class's fields, and `modules` in containers. A `.t7` file
stores it with the fields that Torch7's bookkeeping needs. A checkpoint stores its outline, without tensors.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from t7port.errors import InputError
from t7port.models.layers import (
    CONVOLUTIONS,
    BatchNorm,
    Concat,
    Conv,
    Dropout,
    Flatten,
    Linear,
    LogSoftmax,
    Scale,
    Sum,
    is_dense_pool,
    is_plain,
    is_undilated,
    triple,
)

Tree = dict[str, Any]
KERNEL, STRIDE, PADDING = ("kT", "kH", "kW"), ("dT", "dH", "dW"), ("padT", "padH", "padW")
TENSORS = ("weight", "bias", "running_mean", "running_var")
MAX_LAYERS = 20_000
MAX_DEPTH = 50
MAX_WINDOW = 1024


class NotInTorch7(InputError):
    """A network has a layer that Torch7 lacks."""


def to_tree(module: Any, value_of: Callable[[Tensor], Any] = Tensor.detach) -> Tree:
    """Describe a network. Each parameter and buffer is stored as `value_of(tensor)`."""
    if is_plain(module, Sum):
        branches = [to_tree(branch, value_of) for branch in module]
        # Adding in place overwrites the first branch's output, which must then not be the input itself.
        in_place = any(True for _ in module[0].parameters())
        table = {"class": "ConcatTable", "modules": branches}
        return {"class": "Sequential", "modules": [table, {"class": "CAddTable", "inplace": in_place}]}
    if is_plain(module, nn.Sequential):
        modules: list[Tree] = []
        for child in _with_sized_flattens(module):
            tree = to_tree(child, value_of)
            modules += tree["modules"] if isinstance(child, Sum) else [tree]
        return {"class": "Sequential", "modules": modules}
    if is_plain(module, Concat):
        return {"class": "Concat", "dimension": 2, "modules": [to_tree(part, value_of) for part in module]}
    fields = _fields(module)
    tensors = {name: getattr(module, name, None) for name in TENSORS}
    return fields | {name: value_of(tensor) for name, tensor in tensors.items() if tensor is not None}


def _with_sized_flattens(sequence: Any) -> list[nn.Module]:
    """Torch7's `View` must know how many features it makes. The next linear layer tells."""
    layers = list(sequence)
    for i, layer in enumerate(layers):
        following = [later for later in layers[i + 1 :] if not isinstance(later, nn.Dropout | nn.ReLU)]
        flattens_samples = is_plain(layer, nn.Flatten) and (layer.start_dim, layer.end_dim) == (1, -1)
        if flattens_samples and following and isinstance(following[0], nn.Linear):
            layers[i] = Flatten(following[0].in_features)
    return layers


def _fields(layer: Any) -> Tree:
    if is_plain(layer, *CONVOLUTIONS) and is_undilated(layer) and layer.groups == 1:
        planes = {"nInputPlane": layer.in_channels, "nOutputPlane": layer.out_channels}
        return {"class": "VolumetricConvolution", **planes, **_window(layer)}
    if is_dense_pool(layer):
        return {"class": "VolumetricMaxPooling", "ceil_mode": layer.ceil_mode, **_window(layer)}
    if is_plain(layer, nn.AvgPool3d) and layer.divisor_override is None:
        modes = {"ceil_mode": layer.ceil_mode, "count_include_pad": layer.count_include_pad}
        return {"class": "VolumetricAveragePooling", **modes, **_window(layer)}
    if is_plain(layer, BatchNorm, nn.BatchNorm1d, nn.BatchNorm3d) and _is_usual_norm(layer):
        volumetric = layer.volumetric if isinstance(layer, BatchNorm) else isinstance(layer, nn.BatchNorm3d)
        name = "VolumetricBatchNormalization" if volumetric else "BatchNormalization"
        return {"class": name, "eps": layer.eps, "momentum": layer.momentum, "affine": layer.weight is not None}
    if is_plain(layer, nn.ReLU):
        return {"class": "ReLU", "inplace": layer.inplace, "threshold": 0, "val": 0}
    if is_plain(layer, Dropout, nn.Dropout):
        return {"class": "Dropout", "p": layer.p, "v2": True, "stochastic_inference": False}
    if is_plain(layer, Flatten):
        return {"class": "View", "size": [layer.size], "numElements": layer.size, "numInputDims": 4}
    if is_plain(layer, Scale):
        return {"class": "MulConstant", "constant_scalar": layer.factor, "inplace": False}
    if is_plain(layer, Linear, nn.Linear):
        return {"class": "Linear"}
    if is_plain(layer, LogSoftmax):
        return {"class": "LogSoftMax"}
    if is_plain(layer, nn.LogSoftmax, nn.Softmax) and layer.dim == 1:
        return {"class": "SoftMax" if isinstance(layer, nn.Softmax) else "LogSoftMax"}
    if is_plain(layer, nn.Identity):
        return {"class": "Identity"}
    raise NotInTorch7(f"Torch7 has no layer like {type(layer).__name__}({layer.extra_repr()})")


def _is_usual_norm(norm: Any) -> bool:
    has_both_or_neither = (norm.weight is None) == (norm.bias is None)
    return norm.running_mean is not None and norm.momentum is not None and has_both_or_neither


def _window(layer: nn.Conv3d | nn.MaxPool3d | nn.AvgPool3d) -> dict[str, int]:
    sizes = (*triple(layer.kernel_size), *triple(layer.stride), *triple(layer.padding))
    return dict(zip((*KERNEL, *STRIDE, *PADDING), sizes))


def from_tree(tree: Tree) -> nn.Sequential:
    """Build a network on the tree's own tensors, without copying them."""
    network = _Builder().build(tree, 0)
    return network if isinstance(network, nn.Sequential) else nn.Sequential(network)


def outline(network: nn.Module) -> Tree:
    """The tree with a shape in the place of each tensor. `from_tree` makes a network without weights of it."""
    return to_tree(network, lambda tensor: list(tensor.shape))


class _Builder:
    def __init__(self) -> None:
        self.count = 0

    def build(self, tree: Tree, depth: int) -> nn.Module:
        self.count += 1
        if self.count > MAX_LAYERS or depth > MAX_DEPTH:
            raise InputError(f"a network beyond reason (over {MAX_LAYERS:,} layers or {MAX_DEPTH} levels)")
        name = tree.get("class") if isinstance(tree, dict) else None
        if not isinstance(name, str):
            raise InputError("holds something other than a network of nn modules")
        try:
            if name == "Sequential":
                return self.sequence(tree["modules"], depth)
            if name == "DataParallelTable":  # its modules are copies of one network, one for each GPU
                return self.build(tree["modules"][0], depth + 1)
            if name == "Concat" and tree["dimension"] == 2:
                return Concat(self.branches(tree, depth))
            return _layer(name, tree)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
            raise InputError(f"a damaged {tree.get('name', name)} layer: {cause}") from None

    def branches(self, tree: Tree, depth: int) -> list[nn.Module]:
        return [self.build(child, depth + 1) for child in tree["modules"]]

    def sequence(self, children: list[Tree], depth: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        names = [None, *(child["class"] for child in children), None]
        for before, child, after in zip(names, children, names[2:]):
            if (child["class"], after) == ("ConcatTable", "CAddTable"):
                layers.append(Sum(self.branches(child, depth)))
            elif (before, child["class"]) != ("ConcatTable", "CAddTable"):
                layers.append(self.build(child, depth + 1))
        return nn.Sequential(*layers)


def _sizes(tree: Tree, names: tuple[str, ...], least: int) -> Any:
    sizes = tuple(int(tree.get(name, 0)) for name in names)
    if not least <= min(sizes) <= max(sizes) <= MAX_WINDOW:
        raise ValueError(f"{', '.join(names)} are {sizes}")
    return sizes


def _layer(name: str, tree: Tree) -> nn.Module:
    blanks = {key: torch.empty(tree[key], device="meta") for key in TENSORS if isinstance(tree.get(key), list)}
    tree = tree | blanks
    if name in ("VolumetricConvolution", "VolumetricMaxPooling", "VolumetricAveragePooling"):
        window = _sizes(tree, KERNEL, 1), _sizes(tree, STRIDE, 1), _sizes(tree, PADDING, 0)
        ceil_mode = bool(tree.get("ceil_mode"))
        if name == "VolumetricMaxPooling":
            return nn.MaxPool3d(*window, ceil_mode=ceil_mode)
        if name == "VolumetricAveragePooling":
            with_padding = tree.get("count_include_pad", "EXCLUDE" not in str(tree.get("mode")))
            return nn.AvgPool3d(*window, ceil_mode=ceil_mode, count_include_pad=bool(with_padding))
        if tree.get("groups", 1) == 1:
            planes = int(tree["nInputPlane"]), int(tree["nOutputPlane"])
            return _filled(Conv(*planes, *window, bias="bias" in tree, device="meta"), tree)
    if name == "Linear":
        outputs, inputs = tree["weight"].shape
        return _filled(Linear(inputs, outputs, bias="bias" in tree, device="meta"), tree)
    if name in ("VolumetricBatchNormalization", "BatchNormalization"):
        eps, momentum = float(tree.get("eps", 1e-5)), float(tree.get("momentum", 0.1))
        if "running_var" not in tree:  # older versions kept 1 / sqrt(variance + eps)
            tree = {**tree, "running_var": (tree["running_std"].pow(-2) - eps).clamp(min=0)}
        channels = tree["running_mean"].numel()
        norm = BatchNorm(channels, name != "BatchNormalization", eps, momentum, "weight" in tree, device="meta")
        return _filled(norm, tree)
    if name == "ReLU" or (name == "Threshold" and tree["threshold"] == tree["val"] == 0):
        return nn.ReLU(bool(tree.get("inplace")))
    if name == "Dropout":
        p = float(tree["p"])
        if not 0 <= p < 1:
            raise ValueError(f"p is {p}")
        # The first version scaled during evaluation instead of training.
        return Dropout(p) if tree.get("v2") else nn.Sequential(Dropout(p), Scale(1 - p))
    if name in ("View", "Reshape") and len(sizes := [int(size) for size in tree["size"] if size > 1]) <= 1:
        return Flatten(math.prod(sizes))
    if name == "MulConstant":
        return Scale(float(tree["constant_scalar"]))
    if name == "LogSoftMax":
        return LogSoftmax()
    if name == "SoftMax":
        return nn.Softmax(1)
    if name in ("Identity", "Copy", "Contiguous"):
        return nn.Identity()
    raise InputError(f"unsupported layer {tree.get('name', name)}")


def _filled(layer: nn.Module, tree: Tree) -> nn.Module:
    for name, blank in (*layer.named_parameters(), *layer.named_buffers()):
        tensor = tree[name].reshape(blank.shape)
        if not tensor.is_floating_point():
            raise ValueError(f"its {name} holds {tensor.dtype}")
        setattr(layer, name, nn.Parameter(tensor) if isinstance(blank, nn.Parameter) else tensor)
    return layer
