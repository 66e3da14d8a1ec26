"""The networks that `--model` names, and how a saved network is built again.

To add an architecture, write its module in this folder and give it a line in `NEW` and in `BUILDERS`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from t7port.config.clips import MODEL_INPUT_FLAGS, ClipOptions
from t7port.config.model import ModelOptions
from t7port.errors import InputError
from t7port.models.architectures import hugging_face, linear_probe, lua, successors
from t7port.models.architectures.custom import build_custom
from t7port.models.architectures.inflate import depth_of, inflate, read_2d
from t7port.models.formats.tree import from_tree
from t7port.models.model import TORCH7, Model, dtype_of
from t7port.models.surgery import adapted, torch7_model, with_new_classifier
from t7port.torch7.random import Torch7RNG
from t7port.video.crops import MEAN

# For each name that `--model` takes: (options, clip shape, dtype, Torch7's generator) to a model with new weights.
NEW: dict[str, Callable[[ModelOptions, lua.ClipShape, torch.dtype, Torch7RNG], Model]] = {
    "c3d": lua.new_c3d,
    **dict.fromkeys(successors.DEPTHS, successors.new_successor),
    "resnet": successors.new_resnet,
}

# For each kind of saved architecture: (its plain data, the number of classes) to a network that awaits its weights.
BUILDERS: dict[str, Callable[[dict[str, Any], int], nn.Module]] = {
    TORCH7: lambda architecture, n_classes: from_tree(architecture["layers"]),
    **dict.fromkeys(successors.KINDS, successors.build),
    hugging_face.HuggingFace.kind: hugging_face.build,
    linear_probe.KIND: lambda architecture, n_classes: linear_probe.build(architecture, n_classes, BUILDERS),
}


def new_model(options: ModelOptions, clips: ClipOptions, rng: Torch7RNG) -> Model:
    """The model that a run without a premodel starts from. torch's own generator is seeded too."""
    torch.manual_seed(clips.manual_seed % 2**32)
    if options.own_model is not None:
        shape = {name: getattr(clips, name) for name in MODEL_INPUT_FLAGS}
        model = build_custom(options.own_model, options.n_classes, shape)
    elif options.pretrained_2d:
        model = _inflated(options, clips, rng)
    elif options.model in NEW:
        model = NEW[options.model](options, clips.clip_shape, dtype_of(clips.precision), rng)
    else:
        raise InputError(f"--model must be one of {', '.join(NEW)}, or FILE.py:FUNCTION, not {options.model!r}")
    return adapted(model, clips)


def _inflated(options: ModelOptions, clips: ClipOptions, rng: Torch7RNG) -> Model:
    source = read_2d(options.pretrained_2d)
    depth = depth_of(source)
    network = lua.resnet(depth, "B", options.n_classes, clips.clip_shape).to(dtype_of(clips.precision))
    inflate(network, source, torch.from_numpy(MEAN), options.inflation == "motion")
    model = replace(torch7_model(network), options=lua.recognise(network))
    return with_new_classifier(model, options.n_classes, rng)
