"""Swapping plain layers for fast ones. Parameters and their names stay the same, and other layers are left alone."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from t7port.models.fast import stacked, temporal
from t7port.models.fast.fused_pool import conv_norm_relu_pool
from t7port.models.fast.lanes import MOST_LANES, InLanes
from t7port.models.layers import CONVOLUTIONS, BatchNorm, is_dense, is_dense_pool, is_plain, scale_and_shift
from t7port.models.model import CUSTOM, Model, sharing_weights


def _working_type(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


class FastConv(nn.Conv3d):
    """Fewer multiplications along time on a CPU (see `temporal`), and fuller tensor cores on a GPU (`stacked`)."""

    contiguous_output = False  # by themselves, the fast ways give channels last

    def forward(self, x: Tensor) -> Tensor:
        return self.in_output_format(self.convolve(x, self.weight, self.bias))

    def in_output_format(self, x: Tensor) -> Tensor:
        return x.contiguous() if self.contiguous_output else x

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        dtype = _working_type(x)
        padding: Any = self.padding
        if x.dim() == 5 and x.numel() > 0:
            if x.is_cuda:
                if stacked.applies(x, weight):
                    return stacked.convolve(x.to(dtype), weight, bias, self.stride, padding)
            elif plan := temporal.plan_for(x.shape[2], weight.shape[2], self.stride[0], padding[0], dtype):
                with torch.autocast("cpu", enabled=False):
                    return self.by_plan(x.to(dtype), weight, bias, plan, self.stride[1:], padding[1:])
        return nn.functional.conv3d(x, weight, bias, self.stride, padding)

    def by_plan(self, x: Tensor, weight: Tensor, bias: Tensor | None, plan: temporal.Plan, *steps: Any) -> Tensor:
        return temporal.Convolution.apply(x, weight, bias, plan, *steps)


class FixedConv(FastConv):
    """For weights that no longer change: their mixing is done once."""

    mixed: tuple[temporal.Plan, list[Tensor]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"mixed": None}  # packed kernels cannot be copied

    def by_plan(self, x: Tensor, weight: Tensor, bias: Tensor | None, plan: temporal.Plan, *steps: Any) -> Tensor:
        mixed = self.mixed  # other lanes may set it meanwhile
        if mixed is None or mixed[0] is not plan:
            kernels = temporal.mix_kernel(weight, plan)
            mixed = self.mixed = plan, temporal.packed(kernels, x, *steps) if _works(_packing) else kernels
        return temporal.convolve(x, mixed[1], bias, plan, *steps)


class FastSequential(nn.Sequential):
    """Pools before it normalises and rectifies, which leaves far fewer values to do that to."""

    def forward(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        while layers:
            if _is_fusable(layers[:4]) and len(x) > 1:
                pooled = conv_norm_relu_pool(x, layers[0], layers[1], layers[3])
                x, layers = layers[0].in_output_format(pooled), layers[4:]
            elif _is_relu_and_pool(layers[:2]):
                x, layers = layers[1](x).relu(), layers[2:]
            else:
                x = layers.pop(0)(x)
        return x


def _is_relu_and_pool(layers: list[Any]) -> bool:
    return len(layers) == 2 and is_plain(layers[0], nn.ReLU) and is_dense_pool(layers[1])


def _is_tracking_norm(layer: Any) -> bool:
    return is_plain(layer, BatchNorm, nn.BatchNorm3d) and layer.running_mean is not None


def _is_fusable(layers: list[Any]) -> bool:
    if not _is_relu_and_pool(layers[2:]):
        return False
    conv, norm = layers[:2]
    return is_plain(conv, FastConv) and _is_tracking_norm(norm) and norm.training and _works(_fused_pooling)


# The fast ways call operators that torch does not promise to keep. Each is tried once, on a tiny example.


@cache
def _works(trial: Callable[[Tensor, Any], tuple[Tensor, Tensor]]) -> bool:
    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        x = torch.arange(256.0).sin().view(2, 2, 4, 4, 4).requires_grad_()
        conv = FastConv(2, 2, 3, 1, 1, bias=False, device="meta")
        conv.weight = nn.Parameter(torch.arange(108.0).cos().view(2, 2, 3, 3, 3))
        try:
            fast, plain = trial(x, conv)
            if fast.requires_grad:
                fast.sum().backward()
            return torch.allclose(fast, plain, atol=1e-3)
        except Exception:
            return False


def _mixing_along_time(x: Tensor, conv: Any) -> tuple[Tensor, Tensor]:
    return conv(x), nn.Conv3d.forward(conv, x)


@torch.no_grad()
def _packing(x: Tensor, conv: Any) -> tuple[Tensor, Tensor]:
    plan = temporal.plan_for(4, 3, 1, 1, x.dtype)
    assert plan is not None
    kernels = temporal.packed(temporal.mix_kernel(conv.weight, plan), x, (1, 1), (1, 1))
    return temporal.convolve(x, kernels, None, plan, (1, 1), (1, 1)), nn.Conv3d.forward(conv, x)


def _fused_pooling(x: Tensor, conv: Any) -> tuple[Tensor, Tensor]:
    norm, pool = BatchNorm(2), nn.MaxPool3d(2)
    return conv_norm_relu_pool(x, conv, norm, pool), pool(norm(conv(x)).relu())


def rewrite(network: nn.Module, conv: type[FastConv] = FastConv) -> None:
    """Swap the classes of the layers that a fast way fully supports, in place."""
    for module in network.modules():
        if is_plain(module, *CONVOLUTIONS) and is_dense(module) and _works(_mixing_along_time):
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
            if is_plain(conv, *CONVOLUTIONS) and uses[id(conv)] == 1 and _is_tracking_norm(norm):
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
