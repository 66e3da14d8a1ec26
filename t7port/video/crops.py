"""Which part of a frame a clip shows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.errors import VideoError
from t7port.video.resizer import MEAN, Box, Resizer
from t7port.video.source import Picture, Source

PLACES = ("centre", "top left", "top right", "bottom left", "bottom right")
TEN_CROP_SCALE = 0.875


class RegionError(VideoError):
    """`--roi` reaches outside a video's frames."""


class Crop(NamedTuple):
    """A box of the frame that fills the clip or, if `whole`, a box of the clip that the frame fills."""

    scale: float = 1.0
    place: str | tuple[float, float] = "centre"  # or how far across and down, from 0 to 1
    mirror: bool = False
    whole: bool = False
    region: tuple[int, int, int, int] | None = None  # left, top, width and height of what counts as the frame
    quick: bool = False  # whether colours may be converted after the resize, which moves values by about 1 of 255

    def box(self, height: int, width: int, out_height: int, out_width: int) -> Box:
        """A box in a picture of `height` x `width`. At scale 1 it is the largest of the output's shape."""
        if height * out_width <= width * out_height:
            full_height, full_width = float(height), height * out_width / out_height
        else:
            full_height, full_width = width * out_height / out_width, float(width)
        across, down = self.place if isinstance(self.place, tuple) else (None, None)
        top, box_height = self._extent(height, full_height * self.scale, down, "bottom")
        left, box_width = self._extent(width, full_width * self.scale, across, "right")
        return Box(top, left, box_height, box_width)

    def _extent(self, size: int, wanted: float, ratio: float | None, far_side: str) -> tuple[int, int]:
        side = max(math.floor(wanted), 1)
        if ratio is not None:
            return min(math.floor((size - wanted) * ratio + 1) - 1, size - side), side
        if self.place == "centre":
            return size // 2 - side // 2, max(side // 2 * 2, 1)  # an odd side loses a pixel, as in the Lua
        return (size - side if far_side in self.place else 0), side


class Filler:
    """Writes one crop of the frames of `source` into the steps of a 3 x T x H x W clip."""

    def __init__(self, crop: Crop, clip: NDArray[np.floating], source: Source | None = None) -> None:
        self.crop, self.clip, self.source = crop, clip, source
        self._size: tuple[int, ...] = ()
        height, width = clip.shape[2:]
        self._target = Box(0, 0, height, width)
        if crop.whole and crop.scale < 1:
            self._target = crop.box(height, width, height, width)
            clip[:] = 0  # a border of the mean colour

    def write(self, picture: Picture, t: int) -> None:
        if picture.shape[:2] != self._size:
            self._size = picture.shape[:2]
            self._resizer = Resizer(self._box(*self._size), self.crop.mirror, self.clip, self._target, self.crop.quick)
        self._resizer.write(picture, t)

    def _box(self, height: int, width: int) -> Box:
        region = region_box(self.crop.region, height, width, self.source)
        if self.crop.whole:
            return region
        box = self.crop.box(region.height, region.width, self._target.height, self._target.width)
        return box._replace(top=region.top + box.top, left=region.left + box.left)


def region_box(region: tuple[int, int, int, int] | None, height: int, width: int, source: Source | None) -> Box:
    """Where `--roi` lies in a frame of this size, which `prepare` may have shrunk."""
    if region is None:
        return Box(0, 0, height, width)
    left, top, region_width, region_height = region
    full_height, full_width = (source is not None and source.original_size) or (height, width)
    if not Box(top, left, region_height, region_width).is_inside(full_height, full_width):
        cause = f"--roi {','.join(map(str, region))} does not fit its frames of {full_width}x{full_height} pixels"
        raise RegionError("the video" if source is None else source.path, cause)
    # Rounding outwards keeps all of the region, and at least one pixel.
    bottom, right = -(-(top + region_height) * height // full_height), -(-(left + region_width) * width // full_width)
    top, left = top * height // full_height, left * width // full_width
    return Box(top, left, bottom - top, right - left)


def views(count: int, centre: Crop = Crop()) -> list[Crop]:  # noqa: B008 (a Crop cannot be changed)
    """The crops of each test clip: the centre; that and both ends; or five places, plain and mirrored."""
    if count == 10:
        smaller = centre._replace(scale=TEN_CROP_SCALE)
        return [smaller._replace(place=place, mirror=mirror) for mirror in (False, True) for place in PLACES]
    end = centre._replace(scale=TEN_CROP_SCALE) if centre.whole else centre  # at full size it could not move
    return [centre, end._replace(place="top left"), end._replace(place="bottom right")][:count]


def to_pictures(clip: NDArray[np.floating]) -> NDArray[np.uint8]:
    """A clip as T x H x W x 3 bytes, for looking at."""
    return np.clip(np.rint(clip.transpose(1, 2, 3, 0) + MEAN), 0, 255).astype(np.uint8)
