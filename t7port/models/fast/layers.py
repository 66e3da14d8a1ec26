"""The classes that plain layers take on. Each chooses the fastest way for the input that it gets."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from t7port.models.fast import stacked, temporal
from t7port.models.fast.convolution import Convolution, Method, convolve
from t7port.models.fast.fused_pool import conv_norm_relu_pool
from t7port.models.fast.lanes import lanes_are_narrow
from t7port.models.fast.spatial import Direct, Kernels, Packed, count_tiles
from t7port.models.fast.trial import works
from t7port.models.layers import BatchNorm, is_dense_pool, is_plain

# Below these, moving the data about costs as much as the saved multiplications do.
LEAST_CHANNELS = 32  # for tiles
LEAST_INPUTS = 32  # of one output of a 2D convolution, for mixing along time


def _working_type(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def _can_pack(dtype: torch.dtype) -> bool:
    return dtype in (torch.float32, torch.bfloat16) and works(_packing, dtype)


def pointwise(x: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, ...]) -> Tensor:
    """A 1 x 1 x 1 convolution is a matrix multiplication. On one thread, torch's `conv3d` is far slower at it."""
    pixels = x[:, :, :: stride[0], :: stride[1], :: stride[2]].permute(0, 2, 3, 4, 1).contiguous()
    return nn.functional.linear(pixels, weight.flatten(1), bias).permute(0, 4, 1, 2, 3)


class FastConv(nn.Conv3d):
    """Fewer multiplications on a CPU (see `convolution`), and fuller tensor cores on a GPU (`stacked`)."""

    least_tiles = 64  # in a batch, to be worth transforming the kernels for
    contiguous_output = False  # by themselves, the fast ways give channels last

    def forward(self, x: Tensor) -> Tensor:
        return self.in_output_format(self.convolve(x, self.weight, self.bias))

    def in_output_format(self, x: Tensor) -> Tensor:
        return x.contiguous() if self.contiguous_output else x

    def convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        dtype = _working_type(x)
        if x.dim() == 5 and x.numel() > 0:
            if x.is_cuda:
                if self.groups == 1 and stacked.applies(x, weight):
                    return stacked.convolve(x.to(dtype), weight, bias, self.stride, self.padding)
            elif (method := self.method_for(x.shape, dtype)) and works(_mixing_along_time):
                with torch.autocast("cpu", enabled=False):
                    return self.by_method(x.to(dtype), weight, bias, method)
            else:
                return self.plainly(x, weight, bias)
        return nn.functional.conv3d(x, weight, bias, self.stride, self.padding, 1, self.groups)

    def plainly(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """On a CPU, where there are no multiplications to save."""
        if (self.kernel_size, self.padding, self.groups) == ((1, 1, 1), (0, 0, 0), 1) and torch.get_num_threads() == 1:
            return pointwise(x, weight, bias, self.stride)
        return nn.functional.conv3d(x, weight, bias, self.stride, self.padding, 1, self.groups)

    def method_for(self, shape: torch.Size, dtype: torch.dtype) -> Method | None:
        """None where torch's own convolution is as fast."""
        count, _, length, height, width = shape
        size, stride, padding = self.kernel_size, self.stride, cast(tuple[int, ...], self.padding)
        is_2d = (size[0], stride[0], padding[0]) == (1, 1, 0)
        tiled = (
            (size[1:], stride[1:], padding[1:], self.groups, dtype) == ((3, 3), (1, 1), (1, 1), 1, torch.float32)
            and min(self.in_channels, self.out_channels) >= LEAST_CHANNELS
            and count_tiles(count * length if is_2d else count, height, width) >= self.least_tiles
            and lanes_are_narrow()  # each transforms its tiles on one core
            and works(_tiles)
        )
        if is_2d:
            plan = temporal.FRAME_BY_FRAME if tiled else None
        elif self.in_channels // self.groups * size[1] * size[2] >= LEAST_INPUTS:
            plan = temporal.plan_for(length, size[0], stride[0], padding[0], dtype)
        else:
            plan = None
        return plan and Method(plan, tiled, size[1:], stride[1:], padding[1:], self.groups)

    def by_method(self, x: Tensor, weight: Tensor, bias: Tensor | None, method: Method) -> Tensor:
        return Convolution.apply(x, weight, bias, method)


class FixedConv(FastConv):
    """For weights that no longer change, and so are prepared only once."""

    least_tiles = 16
    prepared: tuple[Method, Kernels] | None = None
    packed: Packed | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"prepared": None, "packed": None}  # packed kernels cannot be copied

    def plainly(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        packed, dtype = self.packed, _working_type(x)
        if not _can_pack(dtype):
            return super().plainly(x, weight, bias)
        if packed is None or packed.kernel.dtype != dtype:
            padding = cast(tuple[int, ...], self.padding)
            packed = self.packed = Packed(weight.to(dtype), self.stride, padding, self.groups, list(x.shape))
        return packed.convolve(x.to(dtype), None if bias is None else bias.to(dtype))

    def by_method(self, x: Tensor, weight: Tensor, bias: Tensor | None, method: Method) -> Tensor:
        prepared = self.prepared  # other lanes may set it meanwhile
        # Tiles that are ready serve a smaller batch too, so that the last one does not prepare everything again.
        if prepared is None or prepared[0].plan is not method.plan or (method.tiled and not prepared[0].tiled):
            kernels = method.prepare(weight, x.dtype)
            if isinstance(kernels, Direct) and _can_pack(x.dtype):
                kernels.pack([len(x), x.shape[1], *x.shape[3:]])
            prepared = self.prepared = method, kernels
        return convolve(x, prepared[1], bias, len(weight), prepared[0])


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


def is_tracking_norm(layer: Any) -> bool:
    return is_plain(layer, BatchNorm, nn.BatchNorm3d) and layer.running_mean is not None


def _is_fusable(layers: list[Any]) -> bool:
    if not _is_relu_and_pool(layers[2:]):
        return False
    conv, norm = layers[:2]
    return is_plain(conv, FastConv) and is_tracking_norm(norm) and norm.training and works(_fused_pooling)


# The trials of the fast ways.


def _example() -> tuple[Tensor, Any]:
    conv = FastConv(16, 16, 3, 1, 1, bias=False, device="meta")
    conv.weight = nn.Parameter(torch.arange(6912.0).cos().view(16, 16, 3, 3, 3) / 16)
    return torch.arange(2048.0).sin().view(2, 16, 4, 4, 4).requires_grad_(), conv


def _mixing_along_time() -> tuple[Tensor, Tensor]:
    x, conv = _example()
    return Convolution.apply(x, conv.weight, None, conv.method_for(x.shape, x.dtype)), nn.Conv3d.forward(conv, x)


@torch.no_grad()
def _packing(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    x, conv = _example()
    x, weight = x.sign(), conv.weight.sign()  # whole numbers, whose sums are the same in any order
    packed = Packed(weight.to(dtype), conv.stride, conv.padding, 1, list(x.shape))
    return packed.convolve(x.to(dtype), None), nn.functional.conv3d(x, weight, padding=1).to(dtype)


def _tiles() -> tuple[Tensor, Tensor]:
    x, conv = _example()
    method = conv.method_for(x.shape, x.dtype)._replace(tiled=True)
    return Convolution.apply(x, conv.weight, None, method), nn.Conv3d.forward(conv, x)


def _fused_pooling() -> tuple[Tensor, Tensor]:
    x, conv = _example()
    norm, pool = BatchNorm(16), nn.MaxPool3d(2)
    return conv_norm_relu_pool(x, conv, norm, pool), pool(norm(conv(x)).relu())
