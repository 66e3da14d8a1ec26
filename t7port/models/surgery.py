"""Changes to a saved network, so that it serves another job."""

import torch
from torch import nn

from t7port.errors import InputError
from t7port.models.initial import draw_weights
from t7port.models.layers import Conv, Flatten, Linear, LogSoftmax, leaves, output_shape
from t7port.torch7.random import Stream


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


def replace_classifier(network: nn.Sequential, n_classes: int, stream: Stream) -> None:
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
                if channels == after.size and not _leaves_one_cell(pool, (frames, height, width)):
                    parent, i = places[n]
                    parent[i] = nn.AvgPool3d((frames, height, width), 1)
        output_shape(network, (3, *clip_shape))
    except (RuntimeError, InputError) as error:
        size = "x".join(map(str, clip_shape))
        cause = str(error).partition("\n")[0]
        raise InputError(f"cannot take clips of {size} (--sample_duration, --sample_size): {cause}") from None


def _leaves_one_cell(pool: nn.AvgPool3d, shape: tuple[int, int, int]) -> bool:
    try:
        return output_shape(pool, (1, *shape)) == (1, 1, 1, 1)
    except RuntimeError:
        return False
