"""Two ways to do the 2D convolutions that `temporal` leaves: torch's own, and Winograd's on tiles.

Images are N x H x W x C here, and kernels are outputs x H x W x inputs.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from t7port.models.fast.temporal import winograd_matrices

Pair = tuple[int, ...]


def _channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


class Direct:
    """A stack of kernels, each applied by torch's `conv2d`."""

    def __init__(self, kernels: Tensor, stride: Pair, padding: Pair, groups: int = 1) -> None:
        self.stack, self.stride, self.padding, self.groups = kernels, stride, padding, groups
        self.kernels = [_channels_first(kernel) for kernel in kernels]

    def pack(self, input_shape: list[int]) -> None:
        """Put the kernels in oneDNN's own order, which it would otherwise make anew for every call."""
        reorder = torch.ops.mkldnn._reorder_convolution_weight
        self.kernels = [reorder(k, self.padding, self.stride, [1, 1], self.groups, input_shape) for k in self.kernels]
        self.stack = self.stack.new_empty(0)

    def forward(self, j: int, images: Tensor, bias: Tensor | None, out: Tensor) -> None:
        kernel, images = self.kernels[j], _channels_first(images)
        if kernel.is_mkldnn:
            result = torch.mkldnn_convolution(images, kernel, bias, self.padding, self.stride, [1, 1], self.groups)
        else:
            result = functional.conv2d(images, kernel, bias, self.stride, self.padding, 1, self.groups)
        _channels_first(out).copy_(result)

    def backward(self, j: int, images: Tensor, to_out: Tensor, to_images: Tensor | None, for_kernel: bool) -> Any:
        """Fills `to_images`. Returns the gradient of `stack[j]`."""
        tensors = _channels_first(to_out), _channels_first(images), self.kernels[j]
        settings = None, self.stride, self.padding, [1, 1], False, [0, 0], self.groups
        wanted = [to_images is not None, for_kernel, False]
        for_images, to_kernel, _ = torch.ops.aten.convolution_backward(*tensors, *settings, wanted)
        if to_images is not None:
            _channels_first(to_images).copy_(for_images)
        return to_kernel.permute(0, 2, 3, 1) if for_kernel else None

    def to_kernels(self, to_stack: Tensor) -> Tensor:
        return to_stack


class Tiled:
    """The same for 3 x 3 kernels with stride 1 and padding 1, by Winograd's method in height and width.

    A tile of 4 x 4 outputs takes 36 products instead of 144. Tiles and kernels are transformed first, the
    products over all channels are then 36 matrix multiplications, and their results are transformed back.
    """

    def __init__(self, kernels: Tensor) -> None:
        count, self.outputs, _, _, self.inputs = kernels.shape
        by_tap = kernels.permute(0, 2, 3, 4, 1).reshape(count, 9, -1)
        self.stack = (_matrices().kernel @ by_tap).view(count, 36, self.inputs, self.outputs)

    def forward(self, j: int, images: Tensor, bias: Tensor | None, out: Tensor) -> None:
        products = torch.bmm(_to_tiles(images, _matrices().inputs, 6, 1), self.stack[j])
        if bias is None:
            out.zero_()
        else:
            out.copy_(bias.expand_as(out))
        _kernels().add_from_tiles(products.numpy(), _matrices().outputs, 4, 0, out.numpy())

    def backward(self, j: int, images: Tensor, to_out: Tensor, to_images: Tensor | None, for_kernel: bool) -> Any:
        to_products, to_kernel = _to_tiles(to_out, _matrices().outputs_transposed, 4, 0), None
        if for_kernel:
            to_kernel = torch.bmm(_to_tiles(images, _matrices().inputs, 6, 1).transpose(1, 2), to_products)
        if to_images is not None:
            to_tiles = torch.bmm(to_products, self.stack[j].transpose(1, 2))
            _kernels().add_from_tiles(to_tiles.numpy(), _matrices().inputs_transposed, 6, 1, to_images.zero_().numpy())
        return to_kernel

    def to_kernels(self, to_stack: Tensor) -> Tensor:
        by_tap = _matrices().kernel.T @ to_stack.flatten(2)
        return by_tap.view(-1, 3, 3, self.inputs, self.outputs).permute(0, 4, 1, 2, 3).contiguous()


def count_tiles(count: int, height: int, width: int) -> int:
    return count * math.ceil(height / 4) * math.ceil(width / 4)


def _to_tiles(images: Tensor, matrix: np.ndarray, side: int, padding: int) -> Tensor:
    count = count_tiles(*images.shape[:3])
    # If the 36 planes lay a round number of bytes apart, they would all compete for the same lines of the cache.
    spare = 1 if count >= 64 and count % 2 == 0 else 0
    tiles = images.new_empty(36, count + spare, images.shape[3])
    tiles[:, count:] = 0
    _kernels().to_tiles(images.contiguous().numpy(), matrix, side, padding, tiles.numpy())
    return tiles


class _Matrices(NamedTuple):
    """Winograd's. Those for the compiled loops are float32 and 6 x 6."""

    inputs: np.ndarray
    inputs_transposed: np.ndarray
    outputs: np.ndarray
    outputs_transposed: np.ndarray
    kernel: Tensor  # 36 x 9


@cache
def _matrices() -> _Matrices:
    from_inputs, from_taps, to_outputs, _ = winograd_matrices()
    inputs, outputs = from_inputs.astype(np.float32), np.vstack([to_outputs, np.zeros((2, 6))]).astype(np.float32)
    with torch.inference_mode(False):
        kernel = torch.tensor(np.kron(from_taps, from_taps), dtype=torch.float32)
    return _Matrices(inputs.copy(), inputs.T.copy(), outputs.copy(), outputs.T.copy(), kernel)


def _kernels() -> Any:
    from t7port.models.fast import tile_kernels  # late, since a release of Numba may fail to build them

    return tile_kernels
