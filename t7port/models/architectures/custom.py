"""A network of the user's own: `--model FILE.py:FUNCTION`, or `model=` in Python."""

import copy
from typing import Any

import torch
from torch import nn

from t7port.config.code import describe_code, load_code
from t7port.errors import InputError, naming
from t7port.models.model import CUSTOM, Model
from t7port.models.surgery import count_outputs


def build_custom(source: Any, n_classes: int, options: dict[str, Any]) -> Model:
    """`source` is a module, a function from the number of classes to one, or that function's name.

    A module is copied. `options` give the clip shape with which the network is tried.
    """
    name = describe_code(source)
    network = copy.deepcopy(source) if isinstance(source, nn.Module) else load_code(source, "model")(n_classes)
    with naming(name):
        if not isinstance(network, nn.Module):
            raise InputError(f"must return a torch.nn.Module, not a {type(network).__name__}")
        if not list(network.parameters()):
            raise InputError("has no parameters")
        if any(parameter.dtype != torch.float64 for parameter in network.parameters()):
            network.float()
        # The name is for messages only. What a file says is never run.
        model = Model(network.cpu(), {"kind": CUSTOM, "name": name}, n_classes, options=options)
        model.n_classes = count_outputs(model)
    return model
