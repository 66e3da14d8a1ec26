"""A first convolution as a 2D one, over a window of frames stacked as channels.

Tensor cores take channels eight or more at a time, so a 3D convolution over three colours leaves them
mostly idle.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

CHANNELS = 4  # of each frame, with padding


def applies(x: Tensor, weight: Tensor) -> bool:
    return x.shape[1] <= CHANNELS and weight.shape[2] > 1 and not x.requires_grad and len(x) > 0


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
    """`conv3d`, with no gradient for `x`."""
    more_channels, more_taps = CHANNELS - x.shape[1], weight.shape[2] % 2
    frames = functional.pad(
        x.permute(0, 2, 3, 4, 1), (0, more_channels, 0, 0, 0, 0, padding[0], padding[0] + more_taps)
    )
    # The copy is several times the input's size, and much quicker in words of eight bytes. The compiler
    # makes its own kernel, and cannot follow the change of type.
    word = x.dtype if torch.compiler.is_compiling() else torch.int64
    windows = frames.contiguous().view(word).unfold(1, weight.shape[2] + more_taps, stride[0])
    images = windows.transpose(4, 5).contiguous().flatten(4).view(x.dtype).flatten(0, 1).permute(0, 3, 1, 2)
    slices = functional.pad(weight.permute(0, 3, 4, 2, 1), (0, more_channels, 0, more_taps))
    out = functional.conv2d(images, slices.flatten(3).permute(0, 3, 1, 2), bias, stride[1:], padding[1:])
    return out.unflatten(0, (len(x), -1)).transpose(1, 2)
