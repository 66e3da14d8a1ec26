"""Between trees and the objects in a `.t7` file."""

from typing import Any

import numpy as np
import torch

from t7port.errors import InputError
from t7port.models.formats.tree import MAX_DEPTH, Tree
from t7port.torch7.t7_writer import TYPE_NAMES
from t7port.torch7.values import Record, Storage

STATE = ("weight", "bias", "running_mean", "running_var", "running_std")
GRADIENTS = {"weight": "gradWeight", "bias": "gradBias"}
# Tensors that a module's constructor makes and its other methods then rely on.
SCRATCH = {
    "VolumetricConvolution": ("finput", "fgradInput"),
    "VolumetricBatchNormalization": ("save_mean", "save_std"),
    "BatchNormalization": ("save_mean", "save_std"),
    "Linear": ("addBuffer",),
    "Dropout": ("noise",),
}


def tree_of_t7(value: Any) -> Tree:
    """The network that `load_t7` read. Gradients, buffers and cuDNN's descriptors are dropped."""
    converted: dict[int, Tree] = {}

    def convert(module: Any, depth: int) -> Tree:
        if depth > MAX_DEPTH:
            raise InputError(f"a network that contains itself, or of more than {MAX_DEPTH} levels")
        if not isinstance(module, Record) or not isinstance(module.fields, dict):
            raise InputError("holds something other than a network of nn modules")
        if id(module) not in converted:
            package, _, name = module.class_name.partition(".")
            tree: Tree = {key: item for key, item in module.fields.items() if isinstance(item, int | float | str)}
            tree.update(
                {
                    "class": name if package in ("nn", "cudnn") else module.class_name,
                    "name": module.class_name,
                }
            )
            for key in STATE:
                if isinstance(array := module.fields.get(key), np.ndarray) and array.size:
                    tree[key] = _tensor(array)
            if isinstance(size := module.fields.get("size"), Storage):
                tree["size"] = size[:64].tolist()
            if isinstance(children := module.fields.get("modules"), list | dict):
                tree["modules"] = [convert(child, depth + 1) for child in children]
            converted[id(module)] = tree
        return converted[id(module)]

    return convert(value, 0)


def _tensor(array: np.ndarray) -> torch.Tensor:
    reach = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides)) // array.itemsize
    if array.size > reach:  # with strides of 0, a few bytes can claim any size
        raise InputError(f"a size beyond reason (weights of {array.shape} made from {reach} values)")
    return torch.from_numpy(np.ascontiguousarray(array))


def t7_of_tree(tree: Tree, dtype: torch.dtype) -> Record:
    """A CPU network with every field that Torch7's `nn` needs to run and train it."""
    element = torch.empty(0, dtype=dtype).numpy().dtype
    name = tree["class"]
    fields: dict[str, Any] = {key: item for key, item in tree.items() if key != "class"}
    fields.update(_type=f"torch.{TYPE_NAMES[element]}Tensor", train=False)
    fields.update({key: np.empty(0, element) for key in ("output", "gradInput", *SCRATCH.get(name, ()))})
    for key in STATE:
        if key in tree:
            fields[key] = tree[key].to("cpu", dtype).numpy()
            if key in GRADIENTS:
                fields[GRADIENTS[key]] = np.broadcast_to(element.type(0), fields[key].shape)
    if "modules" in tree:
        fields["modules"] = [t7_of_tree(child, dtype) for child in tree["modules"]]
    if name == "ConcatTable":
        fields["output"] = {}
    elif name == "CAddTable":
        fields["gradInput"] = {}
    elif name == "Concat":
        fields["outputSize"] = np.empty(0, np.int64).view(Storage)
    elif name == "View":
        fields["size"] = np.array(tree["size"], np.int64).view(Storage)
    elif name == "VolumetricMaxPooling":
        fields["indices"] = np.empty(0, np.int64)
    return Record(f"nn.{name}", fields)
