"""Models in Torch7's `.t7` files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from t7port.config.clips import MODEL_INPUT_FLAGS
from t7port.config.options import as_flags
from t7port.config.records import lua_record_beside
from t7port.console import notify
from t7port.errors import InputError, naming
from t7port.files import PathLike
from t7port.models.architectures.lua import recognise
from t7port.models.formats.tree import MAX_DEPTH, Tree, from_tree, to_tree
from t7port.models.model import TORCH7, Model
from t7port.models.surgery import torch7_model, with_log_softmax
from t7port.torch7.t7_reader import load_t7
from t7port.torch7.t7_writer import TYPE_NAMES, save_t7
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
# Torch7 changes fields when it reads an older version of these. It would turn a pool's `ceil_mode` off.
CLASS_VERSIONS = {"VolumetricMaxPooling": 2, "BatchNormalization": 2}
# The model's description goes in this field of the classifier. The Lua ignores it, and drops it when it fine-tunes.
NOTE = "t7port"


def read_t7(path: Path) -> Model:
    value = load_t7(path)
    with naming(path):
        tree = tree_of_t7(value)
        model = torch7_model(from_tree(tree))
        try:
            note = json.loads(_last_linear(tree).get(NOTE, "{}"))
            model.labels, model.options = list(map(str, note.get("labels", []))), dict(note.get("options", {}))
            model.epoch, model.extras = note.get("epoch"), dict(note.get("extras", {}))
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise InputError(f"the {NOTE} field of its classifier is damaged") from None
    if not model.options and (record := lua_record_beside(path)):
        model.options = {name: record[name] for name in MODEL_INPUT_FLAGS if name in record}
        notify(f"{path} was trained with {as_flags(model.options)}, by the opts.json beside it")
    model.options |= recognise(model.network)
    return model


def write_t7(path: PathLike, model: Model) -> None:
    """Raises `NotInTorch7`, and writes nothing, if Torch7 lacks one of the layers."""
    # Torch7 networks stay as they are, so that converting one changes nothing but its format.
    tree = to_tree(model.network if model.kind == TORCH7 else with_log_softmax(model.network))
    options = {name: model.options[name] for name in MODEL_INPUT_FLAGS if name in model.options}
    if model.labels or options:
        note = {"labels": model.labels, "options": options, "epoch": model.epoch, "extras": model.extras}
        _last_linear(tree)[NOTE] = json.dumps(note)
    save_t7(path, t7_of_tree(tree, next(model.network.parameters()).dtype))


def _last_linear(tree: Tree) -> Tree:
    if tree["class"] == "Linear":
        return tree
    return next(filter(None, map(_last_linear, reversed(tree.get("modules", ())))), {})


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
    return Record(f"nn.{name}", fields, CLASS_VERSIONS.get(name, 1))
