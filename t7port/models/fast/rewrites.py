"""Swapping plain layers for fast ones. Parameters and their names stay the same, and other layers are left alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from t7port.models.fast.lanes import MOST_LANES, InLanes
from t7port.models.fast.layers import FastConv, FastSequential, FixedConv, is_tracking_norm
from t7port.models.layers import (
    CONVOLUTIONS,
    is_dense_pool,
    is_plain,
    is_undilated,
    scale_and_shift,
)
from t7port.models.model import CUSTOM, Model, sharing_weights


def rewrite(network: nn.Module, conv: type[FastConv] = FastConv) -> None:
    """Swap the classes of the layers that a fast way fully supports, in place."""
    for module in network.modules():
        if is_plain(module, *CONVOLUTIONS) and is_undilated(module):
            module.__class__ = conv
        elif is_plain(module, nn.Sequential) and any(map(is_dense_pool, module.children())):
            module.__class__ = FastSequential


def set_memory_format(network: nn.Module, memory_format: torch.memory_format) -> None:
    """Channels last is the faster order for oneDNN, and for tensor cores."""
    for layer in network.modules():
        if is_plain(layer, *CONVOLUTIONS, FastConv, FixedConv):
            weight = layer.get_parameter("weight")
            weight.data = weight.data.contiguous(memory_format=memory_format)


@torch.no_grad()
def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm's running statistics into the convolution before it in an `nn.Sequential`."""
    uses = Counter(id(module) for _, module in network.named_modules(remove_duplicate=False))
    sequences: list[Any] = [module for module in network.modules() if is_plain(module, nn.Sequential)]
    for sequence in sequences:
        for i in reversed(range(1, len(sequence))):
            conv, norm = sequence[i - 1], sequence[i]
            if is_plain(conv, *CONVOLUTIONS) and uses[id(conv)] == 1 and is_tracking_norm(norm):
                scale, shift = scale_and_shift(norm, norm.running_mean, norm.running_var)
                conv.weight = nn.Parameter(conv.weight * scale.view(-1, 1, 1, 1, 1))
                conv.bias = nn.Parameter(shift if conv.bias is None else conv.bias * scale + shift)
                sequence[i] = nn.Identity()


def _rewritten(model: Model, steps: Callable[[nn.Module], None], channels_last: bool = True) -> nn.Module:
    """A copy of the network after `steps`, around the same weights. Where that fails, a plain copy."""

    def attempt(contiguous: bool) -> nn.Module:
        network = sharing_weights(model.network)
        steps(network)
        set_memory_format(
            network, torch.channels_last_3d if channels_last and not contiguous else torch.contiguous_format
        )
        for layer in network.modules():
            if isinstance(layer, FastConv):
                layer.contiguous_output = contiguous
        return network

    is_single = next(model.network.parameters()).dtype == torch.float32  # float64 is for matching the Lua step by step
    if is_single and model.kind != CUSTOM:
        return attempt(contiguous=False)
    plain = sharing_weights(model.network)
    set_memory_format(plain, torch.contiguous_format)
    if is_single and any(isinstance(layer, nn.Conv3d) for layer in plain.modules()):
        # A `forward` of the user's may need contiguous tensors, as `x.view(len(x), -1)` does, or reach into its layers.
        clips = model.example_clips(2)
        with torch.no_grad():
            expected = plain.eval()(clips)
            for contiguous in (False, True):
                if _gives(network := attempt(contiguous).eval(), clips, expected):
                    return network
    return plain


def _gives(network: nn.Module, clips: Tensor, expected: Tensor) -> bool:
    try:
        return bool((network(clips) - expected).abs().max() <= 1e-2 * expected.abs().max())
    except Exception:  # the plain network has just passed, so the rewrite is at fault
        return False


def for_training(model: Model, compiled: bool = False, sharded: bool = False) -> nn.Module:
    """A faster network around the model's weights."""

    def only_the_stem(network: nn.Module) -> None:
        # The compiler fuses layers by itself, but leaves convolutions to cuDNN.
        stem = next((layer for layer in network.modules() if isinstance(layer, nn.Conv3d)), None)
        if stem is not None and stem.weight.is_cuda:
            rewrite(stem)

    # FSDP cuts only contiguous parameters.
    return _rewritten(model, only_the_stem if compiled else rewrite, channels_last=not sharded)


def for_inference(model: Model, network: nn.Module, device: torch.device) -> nn.Module:
    """A faster `network`, which is the model's or wraps it, for evaluation only. It never writes to the weights."""

    def steps(network: nn.Module) -> None:
        fold_batch_norms(network)
        rewrite(network, FixedConv)

    on_device = replace(model, network=sharing_weights(network).to(device).eval().requires_grad_(False))
    fast = _rewritten(on_device, steps).eval()
    if device.type != "cpu" or next(fast.parameters()).dtype != torch.float32:
        return fast
    if model.kind == CUSTOM:  # its `forward` may keep things in `self`, so each lane gets layers of its own
        return InLanes([sharing_weights(fast) for _ in range(MOST_LANES)])
    return InLanes([fast] * MOST_LANES)
