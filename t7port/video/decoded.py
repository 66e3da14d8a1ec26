"""A frame as a codec gives it, and how it becomes upright RGB."""

import struct
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from t7port.video.compiled import fast_kernels

PRIME = 2**61 - 1
UNSPECIFIED, FULL_RANGE = 2, 2  # FFmpeg's numbers for a colour matrix, and for a range
# The shares of red and blue in luma, for each matrix that FFmpeg can convert. Any other is read as BT.601.
LUMA_SHARES = {
    **dict.fromkeys((0, UNSPECIFIED, 5, 6), (0.299, 0.114)),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}


class Display(NamedTuple):
    """How decoded pictures are shown: stretched to this size, then turned."""

    height: int
    width: int
    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, stream: av.VideoStream, frame: av.VideoFrame) -> "Display":
        aspect = float(stream.sample_aspect_ratio or 1)
        # Within 1% of square is an encoder's rounding, not worth the blur of resampling.
        stretched = abs(aspect - 1) > 0.01 and 0.1 <= aspect <= 10
        width = max(round(frame.width * aspect), 1) if stretched else frame.width
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        if abs(b) > abs(a):
            return cls(frame.height, width, True, c < 0, b < 0)
        return cls(frame.height, width, False, a < 0, d < 0)


class Decoded:
    """Converting to RGB is put off: many frames are never looked at, and most can be resized without it."""

    def __init__(self, frame: av.VideoFrame, display: Display, reformatter: VideoReformatter) -> None:
        self.frame, self.display, self._reformatter = frame, display, reformatter
        self.shape = (display.width, display.height) if display.transpose else (display.height, display.width)
        self._rgb: NDArray[np.uint8] | None = None
        self._planes: list[NDArray[np.uint8]] = []

    def rgb(self) -> NDArray[np.uint8]:
        """H x W x 4: red, green, blue and a byte of padding."""
        if self._rgb is None:
            frame, display = self.frame, self.display
            if frame.colorspace not in LUMA_SHARES:
                frame.colorspace = UNSPECIFIED
            picture = self._reformatter.reformat(
                frame, display.width, display.height, "rgba", src_color_range=frame.color_range, threads=1
            )
            pixels = _rows(picture.planes[0]).view(np.uint32)[:, : display.width]
            if display.transpose:
                pixels = pixels.T
            pixels = pixels[:: -1 if display.flip_y else 1, :: -1 if display.flip_x else 1]
            self._rgb = np.ascontiguousarray(pixels).view(np.uint8).reshape(*pixels.shape, 4)
        return self._rgb

    @property
    def planes(self) -> list[NDArray[np.uint8]]:
        """Rows of bytes, which may end in padding."""
        if not self._planes:
            self._planes = [_rows(plane) for plane in self.frame.planes]
        return self._planes

    @property
    def form(self) -> tuple[Any, ...]:
        """Pictures of the same form are converted in the same way."""
        frame = self.frame
        return frame.height, frame.width, frame.format.name, frame.colorspace, frame.color_range, frame.interlaced_frame

    @property
    def is_plain_yuv(self) -> bool:
        """Whether it has bytes of Y, and of U and V at half the size, that are shown as they are."""
        frame = self.frame
        is_shown_as_it_is = self.display == (frame.height, frame.width, False, False, False)
        return is_shown_as_it_is and not frame.interlaced_frame and frame.format.name in ("yuv420p", "yuvj420p")

    @property
    def colours(self) -> tuple[float, float, bool]:
        """The shares of red and blue in luma, and whether values use the whole range of a byte."""
        frame = self.frame
        red, blue = LUMA_SHARES.get(frame.colorspace, LUMA_SHARES[UNSPECIFIED])
        return red, blue, frame.color_range == FULL_RANGE or frame.format.name == "yuvj420p"

    def checksum(self) -> int:
        """Of every plane and the palette: enough to tell a picture from a wrongly decoded one."""
        form, planes, kernels = self.frame.format, self.planes, fast_kernels()
        total = zlib.crc32(planes[1].tobytes()) if form.has_palette else 0
        for rows, used in zip(planes, _row_bytes(form.name, self.frame.width)):
            step = rows.strides[0]
            add_up = kernels.plane_sum if kernels and step > 0 and step % 8 == 0 else plane_sum
            total = total * 31 + int(add_up(rows, used))
        return total % PRIME


def plane_sum(rows: NDArray[np.uint8], used: int) -> np.uint64:
    """Adding eight bytes at a time is several times as fast as hashing. Each row has a weight of its own."""
    whole = used // 8 * 8
    sums = rows[:, :whole].view(np.uint64).sum(axis=1)
    if whole < used:
        sums += rows[:, whole:used].sum(axis=1, dtype=np.uint64)
    return sums @ np.arange(1, 2 * len(rows), 2, dtype=np.uint64)


def _rows(plane: Any) -> NDArray[np.uint8]:
    step = plane.buffer_size // plane.height
    rows: NDArray[np.uint8] = np.ndarray((plane.height, step), np.uint8, plane)
    return rows[::-1] if plane.line_size < 0 else rows


@lru_cache(maxsize=64)
def _row_bytes(format_name: str, width: int) -> list[int]:
    """For each plane, how much of a row is picture. The padding after it holds anything."""
    form = av.VideoFormat(format_name, width, 2)
    if not form.is_planar:
        return [width * form.padded_bits_per_pixel // 8]
    used = [0] * 4
    for component in form.components:
        used[component.plane] += component.width * -(-component.bits // 8)
    return used
