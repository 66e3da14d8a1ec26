"""Three ways to do the 2D convolutions that `temporal` leaves: torch's own, as matrices, and Winograd's on tiles.

Images are N x H x W x C here, and kernels are outputs x H x W x inputs.
"""

import math
from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from t7port.models.fast.matmul import matmul
from t7port.models.fast.temporal import winograd_matrices

Pair = tuple[int, ...]


def _channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


class Packed:
    """A kernel of two or three dimensions in oneDNN's own order, which torch would make anew for every call."""

    def __init__(self, kernel: Tensor, stride: Pair, padding: Pair, groups: int, input_shape: list[int]) -> None:
        self.settings = padding, stride, [1] * len(stride), groups
        self.kernel = torch.ops.mkldnn._reorder_convolution_weight(kernel, *self.settings, input_shape)

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        # `torch.mkldnn_convolution` takes a packed kernel too, but then copies the images to channels first.
        return torch.ops.mkldnn._convolution_pointwise(x, self.kernel, bias, *self.settings, "none", [], "")


class Kernels(ABC):
    """A stack of 2D kernels, one for each of J products. Images and their gradients come in stacks of J too."""

    def __init__(self, stack: Tensor) -> None:
        self.stack = stack

    @abstractmethod
    def forward(self, images: Tensor, biases: list[Tensor | None], out: Tensor) -> None: ...

    @abstractmethod
    def backward(self, images: Tensor, to_out: Tensor, to_images: Tensor | None, to_stack: Tensor | None) -> None:
        """Fills `to_images`, and adds to `to_stack`."""


class Direct(Kernels):
    """Each kernel is applied by torch's `conv2d`."""

    def __init__(self, stack: Tensor, stride: Pair, padding: Pair, groups: int = 1) -> None:
        super().__init__(stack)
        self.stride, self.padding, self.groups = stride, padding, groups
        self.packed: list[Packed] = []

    def pack(self, input_shape: list[int]) -> None:
        """Only `forward` works afterwards."""
        settings = self.stride, self.padding, self.groups, input_shape
        self.packed = [Packed(_channels_first(kernel), *settings) for kernel in self.stack]
        self.stack = self.stack.new_empty(0)

    def forward(self, images: Tensor, biases: list[Tensor | None], out: Tensor) -> None:
        for j, bias in enumerate(biases):
            if self.packed:
                result = self.packed[j].convolve(_channels_first(images[j]), bias)
            else:
                x, kernel = _channels_first(images[j]), _channels_first(self.stack[j])
                result = functional.conv2d(x, kernel, bias, self.stride, self.padding, 1, self.groups)
            _channels_first(out[j]).copy_(result)

    def backward(self, images: Tensor, to_out: Tensor, to_images: Tensor | None, to_stack: Tensor | None) -> None:
        settings = None, self.stride, self.padding, [1, 1], False, [0, 0], self.groups
        wanted = [to_images is not None, to_stack is not None, False]
        for j, kernel in enumerate(self.stack):
            tensors = map(_channels_first, (to_out[j], images[j], kernel))
            for_images, for_kernel, _ = torch.ops.aten.convolution_backward(*tensors, *settings, wanted)
            if to_images is not None:
                _channels_first(to_images[j]).copy_(for_images)
            if to_stack is not None:
                _channels_first(to_stack[j]).add_(for_kernel)


class Pointwise(Kernels):
    """Kernels of 1 x 1 pixel, which are matrices."""

    @cached_property
    def _inputs_by_outputs(self) -> Tensor:
        return self.stack.flatten(2).mT.contiguous()

    def forward(self, images: Tensor, biases: list[Tensor | None], out: Tensor) -> None:
        matmul(images.flatten(1, 3), self._inputs_by_outputs, out.flatten(1, 3))
        for product, bias in zip(out, biases):
            if bias is not None:
                product += bias

    def backward(self, images: Tensor, to_out: Tensor, to_images: Tensor | None, to_stack: Tensor | None) -> None:
        if to_images is not None:
            matmul(to_out.flatten(1, 3), self.stack.flatten(2), to_images.flatten(1, 3))
        if to_stack is not None:
            to_stack += matmul(to_out.flatten(1, 3).mT, images.flatten(1, 3)).view_as(to_stack)


class Tiled(Kernels):
    """3 x 3 kernels with stride 1 and padding 1, by Winograd's method in height and width.

    A tile of 4 x 4 outputs takes 36 products instead of 144. Tiles and kernels are transformed first, the
    products over all channels are then 36 matrix multiplications, and their results are transformed back.
    """

    def __init__(self, stack: Tensor, for_backward: bool = False) -> None:
        """The transformed kernels are four times the size, so only those for one pass are made."""
        super().__init__(stack)
        by_tap = stack.permute(0, 2, 3, 1, 4) if for_backward else stack.permute(0, 2, 3, 4, 1)
        transformed = matmul(_matrices().kernel.expand(len(stack), 36, 9), by_tap.reshape(len(stack), 9, -1))
        self.transformed = transformed.unflatten(2, by_tap.shape[3:])

    def forward(self, images: Tensor, biases: list[Tensor | None], out: Tensor) -> None:
        for j, bias in enumerate(biases):
            products = matmul(_to_tiles(images[j], _matrices().inputs, 6, 1), self.transformed[j])
            if bias is None:
                out[j].zero_()
            else:
                out[j].copy_(bias.expand_as(out[j]))
            _kernels().add_from_tiles(products.numpy(), _matrices().outputs, 4, 0, out[j].numpy())

    def backward(self, images: Tensor, to_out: Tensor, to_images: Tensor | None, to_stack: Tensor | None) -> None:
        matrices = _matrices()
        for j, transformed in enumerate(self.transformed):
            to_products = _to_tiles(to_out[j], matrices.outputs_transposed, 4, 0)
            if to_stack is not None:
                to_transformed = matmul(to_products.mT, _to_tiles(images[j], matrices.inputs, 6, 1))
                by_tap = matmul(matrices.kernel.T[None], to_transformed.view(1, 36, -1))
                to_stack[j] += by_tap.view(3, 3, *transformed.shape[1:]).permute(2, 0, 1, 3)
            if to_images is not None:
                to_tiles = matmul(to_products, transformed).numpy()
                _kernels().add_from_tiles(to_tiles, matrices.inputs_transposed, 6, 1, to_images[j].zero_().numpy())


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
