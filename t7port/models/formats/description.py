"""A model as its description, which is plain data, and its weights; and back."""

from typing import Any

from torch import Tensor

from t7port.errors import InputError, first_line
from t7port.models.architectures import BUILDERS
from t7port.models.architectures.custom import build_custom
from t7port.models.formats.tree import outline
from t7port.models.model import CUSTOM, TORCH7, Model, Weights, with_weights
from t7port.models.surgery import with_new_classifier
from t7port.torch7.random import Torch7RNG

Description = dict[str, Any]
FIELDS = {"architecture": dict, "n_classes": int, "labels": list, "options": dict, "is_ema": bool, "extras": dict}


def describe(model: Model) -> Description:
    description = {name: getattr(model, name) for name in (*FIELDS, "epoch")}
    if model.kind == TORCH7:
        description["architecture"] = {"kind": TORCH7, "layers": outline(model.network)}
    return description


def model_from(description: Description, weights: Weights, own_model: Any = None) -> Model:
    """`own_model` is what the user gave as `--model` or `model=`. Only that is ever run."""
    if not isinstance(description, dict) or not isinstance(weights, dict):
        raise InputError("holds no model")
    for name, kind in FIELDS.items():
        if not isinstance(description.get(name), kind):
            raise InputError(f"its description has no valid {name!r}")
    fields: dict[str, Any] = {name: description.get(name) for name in (*FIELDS, "epoch")}
    architecture, n_classes = description["architecture"], description["n_classes"]
    kind = architecture.get("kind")
    if kind == CUSTOM:
        network = _custom_network(description, own_model)
    elif isinstance(kind, str) and kind in BUILDERS:
        try:
            network = BUILDERS[kind](architecture, n_classes)
        except (LookupError, TypeError) as error:
            raise InputError(f"its description of the network is damaged ({first_line(error)})") from None
    else:
        raise InputError(f"its architecture {kind!r} needs a newer t7port than this one")
    # Training may have left them channels last, which not every caller expects.
    usual = {name: value.contiguous() if isinstance(value, Tensor) else value for name, value in weights.items()}
    return Model(with_weights(network, usual).eval(), **fields)


def _custom_network(description: Description, own_model: Any) -> Any:
    if own_model is None:
        raise InputError(
            f"holds the weights of a network of your own ({description['architecture'].get('name')}), and a file "
            "never runs code. Give that network again, as --model FILE.py:FUNCTION or model="
        )
    model = build_custom(own_model, description["n_classes"], description["options"])
    if model.n_classes != description["n_classes"]:  # a module that was made for the classes of a new job
        model = with_new_classifier(model, description["n_classes"], Torch7RNG())
    return model.network
