"""Cropping, mirroring, resizing and centring a frame in one pass.

The kernel for float32 has the weights of Torch7's resize, but shrinks the height first, on whole rows of
bytes, and then the width, several pixels at a time.
"""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.console import notify
from t7port.torch7.resize import scale
from t7port.video.weights import BLOCK, blocked_taps, divided_taps

BYTE_TO_UNIT = np.float32(1 / 255)
MEAN = np.array([114.7748, 107.7354, 99.4750])
PADDED_MEAN = np.array([*MEAN, 0], np.float32)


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
def fast_kernels() -> ModuleType | None:
    """The compiled loops, or None where this release of Numba cannot build them."""
    try:
        from t7port.video import kernels

        trial = Resizer(Box(0, 0, 1, 1), False, np.empty((3, 1, 1, BLOCK), np.float32), Box(0, 0, 1, BLOCK))
        trial.write_compiled(kernels, np.zeros((1, 1, 4), np.uint8), 0)
    except Exception as error:
        notify(f"resizing with NumPy, which is slower, because Numba failed with {type(error).__name__}")
        return None
    return kernels


class Resizer:
    """Writes a `box` of RGBX frames into the `target` box of the steps of a 3 x T x H x W `clip`.

    The crop is mirrored, resized, and has `MEAN` subtracted. A float64 clip is the Lua's bit for bit; a
    float32 one is within 1e-3.
    """

    def __init__(self, box: Box, mirror: bool, clip: NDArray[np.floating], target: Box) -> None:
        if not target.is_inside(*clip.shape[2:]):  # the kernel checks no bounds
            raise ValueError(f"{target} is not inside a clip of {clip.shape}")
        self.box, self.mirror, self.clip, self.target = box, mirror, clip, target
        self._suits_kernel = clip.dtype == np.float32 and clip.flags.c_contiguous and target.width >= BLOCK

    def write(self, frame: NDArray[np.uint8], t: int) -> None:
        if not self.box.is_inside(*frame.shape[:2]):
            raise ValueError(f"{self.box} is not inside a frame of {frame.shape[:2]}")
        if self._suits_kernel and (kernels := fast_kernels()):
            self.write_compiled(kernels, frame, t)
        else:
            self.write_plainly(frame, t)

    def write_plainly(self, frame: NDArray[np.uint8], t: int) -> None:
        crop = frame[self.box.slices][:, :: -1 if self.mirror else 1, :3]
        small = scale(crop.astype(np.float32) * BYTE_TO_UNIT, self.target.height, self.target.width)
        self.clip[:, t, *self.target.slices] = (small.astype(np.float64) * 255 - MEAN).transpose(2, 0, 1)

    def write_compiled(self, kernels: Any, frame: NDArray[np.uint8], t: int) -> None:
        box, target = self.box, self.target
        across, down = blocked_taps(box.width, target.width, self.mirror), divided_taps(box.height, target.height)
        corner = t, target.top, target.left
        kernels.resize_rgb(
            np.ascontiguousarray(frame), tuple(box), self.mirror, across, down, PADDED_MEAN, self.clip, corner
        )
