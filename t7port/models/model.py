"""A network together with the description that travels with it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from t7port.config.clips import ClipOptions
from t7port.errors import InputError

Weights = dict[str, Tensor]

# Two kinds of architecture that other modules ask about. The rest are in `architectures.BUILDERS`.
TORCH7 = "torch7"  # made only of Torch7's layers, in `nn.Sequential`s
CUSTOM = "custom"  # made by the user's code


@dataclass
class Model:
    """`network` maps B x 3 x T x H x W clips (RGB from 0 to 255, less the Lua's mean) to B x `n_classes` scores."""

    network: nn.Module
    architecture: dict[str, Any]  # its "kind", and the plain data that this kind is built from
    n_classes: int
    labels: list[str] = field(default_factory=list)  # empty where the file had none
    options: dict[str, Any] = field(default_factory=dict)  # flags that it was trained with, as far as they are known
    epoch: int | None = None
    is_ema: bool = False
    extras: dict[str, Any] = field(default_factory=dict)  # more plain data, such as the split that it was trained on
    path: Path | None = None  # the file that it was read from

    @property
    def kind(self) -> str:
        return self.architecture["kind"]

    @property
    def file_suffix(self) -> str:
        """What a run adds to the names of this model's files."""
        return "_ema" if self.is_ema else ""

    @property
    def clip_shape(self) -> tuple[int, int, int]:
        size = str(self.options.get("sample_size", ClipOptions.sample_size))
        duration = self.options.get("sample_duration", ClipOptions.sample_duration)
        return ClipOptions(sample_size=size, sample_duration=duration).clip_shape

    def require_classes(self) -> "Model":
        if self.n_classes == 0:
            raise InputError(f"{self}: has no classifier; give it one with --recipe pretrained --premodel_path")
        return self

    def example_clips(self, count: int = 1) -> Tensor:
        """Noise in the shape, type and device that the network takes. It is the same every time."""
        like = next(self.network.parameters(), torch.empty(0))
        noise = torch.randn(count, 3, *self.clip_shape, generator=torch.Generator().manual_seed(0))
        return (noise * 60).to(like.device, like.dtype)

    def __str__(self) -> str:
        epoch = "" if self.epoch is None else f" (epoch {self.epoch})"
        return f"{self.path or 'the model'}{epoch}"


def dtype_of(precision: str) -> torch.dtype:
    return torch.float64 if precision == "fp64" else torch.float32


def weights_of(network: nn.Module) -> Weights:
    """The tensors of `state_dict`. They are the network's own, not copies."""
    state = network.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if isinstance(value, Tensor)}


def with_weights(network: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    """A copy of `network`'s layers around these tensors, which are not copied. Tied weights stay tied."""
    own = weights_of(network)
    for name in sorted(own.keys() ^ weights.keys()):
        side = "network" if name in own else "file"
        raise InputError(f"the weights do not fit the network: only the {side} has {name}")
    replacements: dict[int, Any] = {}
    for name, old in own.items():
        new = weights[name]
        if not isinstance(new, Tensor) or new.shape != old.shape or new.is_floating_point() != old.is_floating_point():
            raise InputError(f"the weights do not fit the network, whose {name} has the shape {list(old.shape)}")
        is_parameter = isinstance(old, nn.Parameter)
        replacements[id(old)] = nn.Parameter(new.detach(), old.requires_grad) if is_parameter else new.detach()
    # deepcopy takes what it finds in its memo instead of copying.
    return copy.deepcopy(network, replacements)


def sharing_weights(network: nn.Module) -> nn.Module:
    """A copy whose layers can be changed without touching `network`."""
    return with_weights(network, weights_of(network))


def without_weights(network: nn.Module) -> nn.Module:
    """A copy that takes no memory, for `with_weights` to fill later."""
    shapes = {name: torch.empty(t.shape, dtype=t.dtype, device="meta") for name, t in weights_of(network).items()}
    return with_weights(network, shapes)
