"""Finding a network's parts, and changing it so that it serves another job."""

from dataclasses import replace
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from t7port.config.clips import MODEL_INPUT_FLAGS, ClipOptions
from t7port.errors import InputError, first_line, naming
from t7port.models.initialisation import draw_layer
from t7port.models.layers import Flatten, LogSoftmax, is_plain, output_shape
from t7port.models.model import TORCH7, Model, dtype_of, sharing_weights
from t7port.torch7.random import Torch7RNG

CLASSIFIERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
USUAL_DURATIONS = (16, 8, 32, 64, 4)
USUAL_SIDES = (112, 224, 160, 128, 96, 64, 48, 32, 24, 20, 16)


def torch7_model(network: nn.Sequential) -> Model:
    linears = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    return Model(network, {"kind": TORCH7}, linears[-1].out_features if linears else 0)


def trunk(network: Any) -> list[tuple[nn.Sequential, int]]:
    """The places of the modules that every input of an `nn.Sequential` passes through, in order."""
    places: list[tuple[nn.Sequential, int]] = []
    for i, module in enumerate(network if is_plain(network, nn.Sequential) else ()):
        places += trunk(module) if is_plain(module, nn.Sequential) else [(network, i)]
    return places


def ends_in_log_softmax(network: nn.Module) -> bool:
    return any(isinstance(parent[i], LogSoftmax) for parent, i in trunk(network)[-1:])


def with_log_softmax(network: nn.Module) -> nn.Module:
    """A network that gives log-probabilities. It is `network` itself if that does already."""
    if ends_in_log_softmax(network):
        return network
    if not is_plain(network, nn.Sequential):
        return nn.Sequential(network, LogSoftmax())
    copy: Any = sharing_weights(network)
    for parent, i in trunk(copy)[-1:]:
        if isinstance(parent[i], nn.Softmax | nn.LogSoftmax):
            parent[i] = LogSoftmax()
            return copy
    return copy.append(LogSoftmax())


def called_modules(model: Model) -> list[str]:
    """The names of the modules that a forward pass calls, in the order of their first calls."""
    if model.kind == TORCH7:  # these are called in the order in which they are listed
        return [name for name, _ in model.network.named_modules()]
    network, calls = sharing_weights(model.network).eval(), []
    for name, module in network.named_modules():
        module.register_forward_pre_hook(lambda *_, name=name: calls.append(name))
    with torch.no_grad():
        network(model.example_clips())
    return list(dict.fromkeys(calls))


def layers_with_parameters(model: Model) -> list[str]:
    """Their names in forward order. One that is used without being called counts where its parent does."""
    order = {name: place for place, name in enumerate(called_modules(model))}

    def place(name: str) -> int:
        return order[name] if name in order else place(name.rpartition(".")[0])

    names = [name for name, module in model.network.named_modules() if list(module.parameters(recurse=False))]
    return sorted(names, key=place)


def count_layers_from(model: Model, module: str) -> int:
    """How many layers with parameters there are from `module` on, which may be any part of a dotted name."""
    names = layers_with_parameters(model)
    for place, name in enumerate(names):
        if f".{module}." in f".{name}.":
            return len(names) - place
    if module in ("fc", "classifier"):
        return 1
    parts = ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))
    raise InputError(f"--ft_begin_module {module}: the network has no such module; its parts are {parts}")


def classifier_name(model: Model) -> str:
    """The last linear layer or convolution that has an output for each class."""
    for name in reversed(called_modules(model)):
        layer = model.network.get_submodule(name)
        if isinstance(layer, CLASSIFIERS) and len(layer.weight) == model.n_classes:
            return name
    raise InputError("the network has no linear layer to classify with")


def with_new_classifier(model: Model, n_classes: int, rng: Torch7RNG) -> Model:
    """The model with a freshly drawn classifier, as the Lua starts fine-tuning."""
    name, network = classifier_name(model), sharing_weights(model.network)
    layer: Any = network.get_submodule(name)
    if model.kind == TORCH7:  # the Lua's new layer has a bias even if the old one had none
        layer.bias = nn.Parameter(layer.weight.new_empty(0))
    layer.weight = nn.Parameter(layer.weight.new_empty(n_classes, *layer.weight.shape[1:]))
    if layer.bias is not None:
        layer.bias = nn.Parameter(layer.weight.new_empty(n_classes))
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", n_classes)
    draw_layer(layer, rng)
    return replace(model, network=network, n_classes=n_classes, labels=[], epoch=None, is_ema=False, extras={})


class _ClassifierReached(Exception):
    """Carries the classifier's input out of a forward pass."""


def _stop_at_classifier(classifier: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    # A linear layer has its features last and a convolution first. Any positions are averaged.
    features = inputs[0].movedim(-1, 1) if isinstance(classifier, nn.Linear) else inputs[0]
    raise _ClassifierReached(features.flatten(2).mean(2) if features.dim() > 2 else features)


class Features(nn.Module):
    """Gives what a model's classifier gets, however the network's `forward` is written."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network = sharing_weights(model.network)
        self.network.get_submodule(classifier_name(model)).register_forward_pre_hook(_stop_at_classifier)

    def forward(self, clips: Tensor) -> Tensor:
        try:
            self.network(clips)
        except _ClassifierReached as reached:
            # Where a network classifies each frame, a clip has several rows.
            return reached.args[0].unflatten(0, (len(clips), -1)).mean(1)
        raise InputError("the network did not call its classifier")


@torch.no_grad()
def swap_red_and_blue(network: nn.Module) -> None:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)), None)
    if first is None or first.weight.shape[1] != 3:
        raise InputError("--bgr_premodel needs a first convolution of three channels")
    first.weight = nn.Parameter(first.weight.flip(1))


def fit_to_clips(network: nn.Module, clip_shape: tuple[int, int, int]) -> None:
    """Let a Torch7 network's final average pool cover whatever such clips leave, and check that they pass."""
    places = trunk(network)
    modules = [parent[i] for parent, i in places]
    try:
        for n, (pool, after) in enumerate(zip(modules, modules[1:])):
            if isinstance(pool, nn.AvgPool3d) and isinstance(after, Flatten):
                channels, frames, height, width = output_shape(nn.Sequential(*modules[:n]), (3, *clip_shape))
                if channels == after.size and _result(pool, (1, frames, height, width)) != (1, 1, 1, 1):
                    parent, i = places[n]
                    parent[i] = nn.AvgPool3d((frames, height, width), 1)
        output_shape(network, (3, *clip_shape))
    except (RuntimeError, InputError) as error:
        raise wrong_clip_shape(clip_shape, error) from None


def wrong_clip_shape(clip_shape: tuple[int, int, int], error: Exception) -> InputError:
    size = "x".join(map(str, clip_shape))
    return InputError(f"cannot take clips of {size} (--sample_duration, --sample_size): {first_line(error)}")


def accepted_clip_shape(network: nn.Module) -> tuple[int, int, int]:
    """A usual shape of clips that a Torch7 network takes as it is; the Lua's, if that is one."""
    for height, width in sorted(product(USUAL_SIDES, repeat=2), key=lambda sides: sides[0] != sides[1]):
        for frames in USUAL_DURATIONS:
            if _result(network, (3, frames, height, width)):
                return frames, height, width
    raise InputError("takes no usual size of clips; give --sample_size and --sample_duration")


def _result(network: nn.Module, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return output_shape(network, shape)
    except (RuntimeError, InputError):
        return None


def count_outputs(model: Model) -> int:
    """Pass a clip through the network, which also gives lazy layers their shapes."""
    try:
        with torch.no_grad():
            scores = model.network.eval()(model.example_clips())
    except (RuntimeError, ValueError) as error:
        raise wrong_clip_shape(model.clip_shape, error) from None
    if not isinstance(scores, Tensor) or scores.dim() != 2 or len(scores) != 1:
        found = f"the shape {list(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise InputError(f"must return a tensor of clips x classes, but for one clip it returns {found}")
    return scores.shape[1]


def adapted(model: Model, clips: ClipOptions, swap_channels: bool = False) -> Model:
    """The model in the precision of `clips`, checked against their shape, which it then remembers."""
    options = model.options | {name: getattr(clips, name) for name in MODEL_INPUT_FLAGS}
    network = sharing_weights(model.network).to(dtype_of(clips.precision)).eval()
    changed = replace(model, network=network, options=options)
    with naming(model.path or "the model"):
        if swap_channels:
            swap_red_and_blue(network)
        if model.kind == TORCH7:
            changed.network = with_log_softmax(network).eval()
            classifier_name(changed)
            fit_to_clips(changed.network, clips.clip_shape)
        elif changed.clip_shape != model.clip_shape:
            count_outputs(changed)
    return changed
