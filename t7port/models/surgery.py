"""Changes to a saved network, so that it serves another job."""

from itertools import product

import torch
from torch import nn

from t7port.errors import InputError
from t7port.models.initial import draw_weights
from t7port.models.layers import Conv, Flatten, Linear, LogSoftmax, leaves, output_shape
from t7port.torch7.random import Torch7RNG

USUAL_DURATIONS = (16, 8, 32, 64, 4)
USUAL_SIDES = (112, 224, 160, 128, 96, 64, 48, 32, 24, 20, 16)


def trunk(network: nn.Sequential) -> list[tuple[nn.Sequential, int]]:
    """The places of the modules that every input passes through, in order."""
    places = []
    for i, module in enumerate(network):
        places += trunk(module) if isinstance(module, nn.Sequential) else [(network, i)]
    return places


def with_log_softmax(network: nn.Sequential) -> nn.Sequential:
    parent, i = (trunk(network) or [(network, -1)])[-1]
    if i >= 0 and isinstance(parent[i], LogSoftmax | nn.Softmax):
        parent[i] = LogSoftmax()
    else:
        network.append(LogSoftmax())
    return network


def _classifier_place(network: nn.Sequential) -> tuple[nn.Sequential, int]:
    for parent, i in reversed(trunk(network)):
        if isinstance(parent[i], Linear):
            return parent, i
    raise InputError("the network has no linear layer to classify with")


def classifier_of(network: nn.Sequential) -> Linear:
    parent, i = _classifier_place(network)
    classifier = parent[i]
    assert isinstance(classifier, Linear)
    return classifier


def replace_classifier(network: nn.Sequential, n_classes: int, stream: Torch7RNG) -> None:
    old = classifier_of(network)
    parent, i = _classifier_place(network)
    parent[i] = Linear(old.in_features, n_classes, dtype=old.weight.dtype)
    draw_weights(parent[i], stream)


def split_at_classifier(network: nn.Sequential) -> tuple[nn.Sequential, nn.Sequential]:
    """The layers that make the penultimate features, and the rest."""
    modules = [parent[i] for parent, i in trunk(network)]
    cut = modules.index(classifier_of(network))
    return nn.Sequential(*modules[:cut]), nn.Sequential(*modules[cut:])


@torch.no_grad()
def swap_red_and_blue(network: nn.Sequential) -> None:
    first = next((layer for layer in leaves(network) if isinstance(layer, Conv)), None)
    if first is None or first.in_channels != 3:
        raise InputError("--bgr_premodel needs a first convolution of three channels")
    first.weight.copy_(first.weight.flip(1))


def fit_to_clips(network: nn.Sequential, clip_shape: tuple[int, int, int]) -> None:
    """Let the final average pool cover whatever clips of this shape leave, and check that they pass."""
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
        size = "x".join(map(str, clip_shape))
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot take clips of {size} (--sample_duration, --sample_size): {cause}") from None


def accepted_clip_shape(network: nn.Sequential) -> tuple[int, int, int]:
    """A usual shape of clips that the network takes as it is; the Lua's, if that is one."""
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
