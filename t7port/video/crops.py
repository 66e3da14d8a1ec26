"""Which part of a frame a clip shows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.video.resizer import Resizer
from t7port.video.source import Frame

MEAN = np.array([114.7748, 107.7354, 99.4750])
PLACES = ("centre", "top left", "top right", "bottom left", "bottom right")
TEN_CROP_SCALE = 0.875


class Crop(NamedTuple):
    scale: float = 1.0
    place: str | tuple[float, float] = "centre"  # or how far across and down, from 0 to 1
    mirror: bool = False

    def box(self, height: int, width: int, out_height: int, out_width: int) -> tuple[int, int, int, int]:
        """Top, left, height and width. At scale 1 it is the largest box of the output's shape."""
        if height * out_width <= width * out_height:
            full_height, full_width = float(height), height * out_width / out_height
        else:
            full_height, full_width = width * out_height / out_width, float(width)
        across, down = self.place if isinstance(self.place, tuple) else (None, None)
        top, box_height = self._extent(height, full_height * self.scale, down, "bottom")
        left, box_width = self._extent(width, full_width * self.scale, across, "right")
        return top, left, box_height, box_width

    def _extent(self, size: int, wanted: float, ratio: float | None, far_side: str) -> tuple[int, int]:
        side = max(math.floor(wanted), 1)
        if ratio is not None:
            return min(math.floor((size - wanted) * ratio + 1) - 1, size - side), side
        if self.place == "centre":
            return size // 2 - side // 2, max(side // 2 * 2, 1)  # an odd side loses a pixel, as in the Lua
        return (size - side if far_side in self.place else 0), side


class Filler:
    """Writes one crop of frames into the steps of a 3 x T x H x W clip."""

    def __init__(self, crop: Crop, clip: NDArray[np.floating]) -> None:
        self.crop, self.clip = crop, clip
        self._shape: tuple[int, ...] = ()

    def write(self, frame: Frame, t: int) -> None:
        if frame.shape != self._shape:
            box = self.crop.box(frame.shape[0], frame.shape[1], *self.clip.shape[2:])
            self._shape, self._resizer = frame.shape, Resizer(box, self.crop.mirror, MEAN, self.clip)
        self._resizer.write(frame, t)


def views(count: int) -> list[Crop]:
    """The crops of each test clip: the centre; that and both ends; or five places, plain and mirrored."""
    if count == 10:
        return [Crop(TEN_CROP_SCALE, place, mirror) for mirror in (False, True) for place in PLACES]
    return [Crop(), Crop(place="top left"), Crop(place="bottom right")][:count]


def to_pictures(clip: NDArray[np.floating]) -> NDArray[np.uint8]:
    """A clip as T x H x W x 3 bytes, for looking at."""
    return np.clip(np.rint(clip.transpose(1, 2, 3, 0) + MEAN), 0, 255).astype(np.uint8)
