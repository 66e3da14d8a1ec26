"""Cropping, mirroring, resizing and centring a frame in one pass.

A float64 clip is the Lua's bit for bit. A float32 clip has the same weights and is within 1e-3 of that. A `quick`
one resizes a video file's Y, U and V planes and turns them into RGB afterwards, which rounds differently.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.torch7.resize import scale
from t7port.video.compiled import fast_kernels
from t7port.video.decoded import Decoded
from t7port.video.source import Frame, Picture, as_frame
from t7port.video.weights import BLOCK, LANES, TILE, weights

BYTE_TO_UNIT = np.float32(1 / 255)
MEAN = np.array([114.7748, 107.7354, 99.4750])
LESS_MEAN = -MEAN.astype(np.float32)


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)

    def is_inside(self, height: int, width: int) -> bool:
        return 0 <= self.top < self.top + self.height <= height and 0 <= self.left < self.left + self.width <= width


@cache
def _colour_matrix(red: float, blue: float, full_range: bool) -> NDArray[np.float32]:
    """From Y, U and V to RGB less the mean, in the form that `resize_yuv` takes. See `Decoded.colours`."""
    green = 1 - red - blue
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, 0, from_v], [1, -from_u * blue / green, -from_v * red / green], [1, from_u, 0]])
    if not full_range:
        matrix *= 255 / 219, 255 / 224, 255 / 224
    black = np.array([0 if full_range else 16, 128, 128])
    return np.column_stack([matrix, -matrix @ black - MEAN, -MEAN, 255 - MEAN]).astype(np.float32)


def _suits_yuv_kernel(picture: Decoded) -> bool:
    return picture.is_plain_yuv and all(rows.flags.c_contiguous and rows.shape[1] >= BLOCK for rows in picture.planes)


class Resizer:
    """Writes a `box` of pictures, less `MEAN`, into the `target` box of the steps of a 3 x T x H x W `clip`."""

    def __init__(self, box: Box, mirror: bool, clip: NDArray[np.floating], target: Box, quick: bool = False) -> None:
        if not target.is_inside(*clip.shape[2:]):  # the kernels check no bounds
            raise ValueError(f"{target} is not inside a clip of {clip.shape}")
        self.box, self.mirror, self.clip, self.target, self.quick = box, mirror, clip, target, quick
        suits = clip.dtype == np.float32 and clip.flags.c_contiguous and target.height >= LANES and target.width >= TILE
        self._kernels: Any = fast_kernels() if suits else None
        self._form: Any = None  # of the last picture; those of one video are nearly always alike
        self._yuv_arguments: tuple[Any, ...] = ()
        self._rgb_arguments: tuple[Any, ...] = ()

    def write(self, picture: Picture, t: int) -> None:
        form = picture.form if isinstance(picture, Decoded) else picture.shape
        if form != self._form:
            self._choose_kernel(picture)
            self._form = form
        if not 0 <= t < self.clip.shape[1]:
            raise IndexError(f"the clip has no step {t}")
        if self._yuv_arguments and isinstance(picture, Decoded):
            self._kernels.resize_yuv(*picture.planes, t, *self._yuv_arguments)
        elif self._rgb_arguments:
            frame = np.ascontiguousarray(as_frame(picture))
            self._kernels.resize_rgb(frame.reshape(len(frame), -1), t, *self._rgb_arguments)
        else:
            self._write_as_the_lua(as_frame(picture), t)

    def _choose_kernel(self, picture: Picture) -> None:
        height, width = picture.shape[:2]
        if not self.box.is_inside(height, width):
            raise ValueError(f"{self.box} is not inside a frame of {width}x{height}")
        self._yuv_arguments = self._rgb_arguments = ()
        if self._kernels is None:
            return
        where = self.clip, self.target.top, self.target.left
        if self.quick and isinstance(picture, Decoded) and _suits_yuv_kernel(picture):
            matrix = _colour_matrix(*picture.colours)
            self._yuv_arguments = (*where, matrix, *self._down_and_across(1), *self._down_and_across(2))
        elif 4 * width >= BLOCK:
            self._rgb_arguments = (*where, LESS_MEAN, *self._down_and_across(1))

    def _write_as_the_lua(self, frame: Frame, t: int) -> None:
        crop = frame[self.box.slices][:, :: -1 if self.mirror else 1, :3]
        small = scale(crop.astype(np.float32) * BYTE_TO_UNIT, self.target.height, self.target.width)
        self.clip[:, t, *self.target.slices] = (small.astype(np.float64) * 255 - MEAN).transpose(2, 0, 1)

    def _down_and_across(self, subsampling: int) -> tuple[Any, ...]:
        box, target = self.box, self.target
        down = weights(box.top, box.height, target.height, False, subsampling)
        return *down, *weights(box.left, box.width, target.width, self.mirror, subsampling)
