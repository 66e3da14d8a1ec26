"""A video stored as numbered pictures."""

import io
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import simplejpeg
from PIL import Image

from t7port.errors import VideoError
from t7port.files import MEGABYTE
from t7port.video.source import MAX_PIXELS, Frame, Naming, Source, VideoInfo

FRAME_NAME = re.compile(r"(?!\.)(.*?)(?<![0-9])([0-9]{1,18})(\.(?:jpe?g|png|bmp|webp))", re.IGNORECASE)
COLOUR_PREFIXES = ("image_", "img_")  # preferred to optical flow or thumbnails in the same folder
FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
SIDE_FILES = ("n_frames", "fps")
MAX_FILE = 1024 * MEGABYTE


class FrameFolder(Source):
    def __init__(self, path: str, known: VideoInfo | None = None) -> None:
        self.path, self._known = path, known
        self._buffer = np.empty(0, np.uint8)

    def __len__(self) -> int:
        return self._known.n_frames if self._known else len(self._listing)

    @cached_property
    def _listing(self) -> list[tuple[int, re.Match[str]]]:
        series = defaultdict(list)
        try:
            for name in sorted(os.listdir(self.path)):
                if match := FRAME_NAME.fullmatch(name):
                    series[match[1]].append((int(match[2]), match))
        except OSError as error:
            raise VideoError(self.path, str(error.strerror)) from None
        prefix = max(series, key=lambda prefix: (prefix in COLOUR_PREFIXES, len(series[prefix])), default="")
        return sorted(dict(series[prefix]).items())

    def describe(self) -> VideoInfo:
        naming, numbers = None, [number for number, _ in self._listing]
        if numbers:
            first = self._listing[0][1]
            naming = Naming(first[1], len(first[2]), first[3], numbers[0])
            if any(match[0] != _name(naming, i) for i, (_, match) in enumerate(self._listing)):
                naming = None
        claimed, fps = map(self._side_number, SIDE_FILES)
        claimed_frames = None if claimed is None else int(claimed)
        return VideoInfo(self.path, len(self), fps or 0.0, 0, naming, () if naming else numbers, claimed_frames)

    def _side_number(self, name: str) -> float | None:
        """The number in an optional side file. One that holds no number is as good as absent."""
        try:
            value = float(_read(os.path.join(self.path, name), 1024).decode("utf-8-sig"))
        except (OSError, ValueError):
            return None
        return value if 0 <= value < 1e9 else None

    def frames(self, wanted: Sequence[int]) -> Iterator[Frame]:
        naming = self._known and self._known.naming
        if not naming and len(self._listing) != len(self):
            raise VideoError(self.path, "its frames changed after it was scanned")
        for position in wanted:
            name = _name(naming, position) if naming else self._listing[position][1][0]
            try:
                yield self._decode(_read(f"{self.path}/{name}", MAX_FILE))
            except Image.UnidentifiedImageError:
                raise VideoError(self.path, f"{name}: not a picture") from None
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                raise VideoError(self.path, f"{name}: {getattr(error, 'strerror', None) or error}") from None

    @cached_property
    def _fps(self) -> float:
        return self._side_number("fps") or math.nan

    def seconds(self, position: int) -> float:
        return position / self._fps

    def _decode(self, data: bytes) -> Frame:
        if data.startswith(b"\xff\xd8"):
            try:
                height, width = simplejpeg.decode_jpeg_header(data)[:2]
                _check_size(height, width)
                if len(self._buffer) < height * width * 4:
                    self._buffer = _misaligned(height * width * 4)
                return simplejpeg.decode_jpeg(data, "RGBX", buffer=self._buffer)
            except (ValueError, KeyError) as error:
                # Pillow reads unusual JPEGs and stray bytes, but would paint over missing data.
                if re.search("premature end|bad (Huffman|arithmetic)|instead of RST", str(error), re.IGNORECASE):
                    raise
        with Image.open(io.BytesIO(data), formats=FORMATS) as picture:
            _check_size(picture.height, picture.width)
            if picture.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
                return np.repeat((np.asarray(picture) >> 8).astype(np.uint8)[..., None], 4, axis=2)
            return np.array(picture.convert("RGBA"))

    @cached_property
    def _size(self) -> tuple[int, int]:
        height, width = next(FrameFolder(self.path).frames([0])).shape[:2]
        return width, height

    def _uniform(self, frame: Frame) -> Frame:
        if frame.shape[1::-1] == self._size:
            return frame
        return np.asarray(Image.fromarray(frame[..., :3]).resize(self._size, Image.Resampling.BILINEAR))


def _name(naming: Naming, position: int) -> str:
    return f"{naming.prefix}{naming.first + position:0{naming.digits}d}{naming.suffix}"


def _misaligned(size: int) -> Frame:
    """libjpeg-turbo writes aligned rows past the cache, and the resize would wait to get them back."""
    block = np.empty(size + 16, np.uint8)
    return block[(4 - block.ctypes.data) % 16 :][:size]


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is beyond the limit of {MAX_PIXELS:,} pixels")


def _read(path: str, limit: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not hang us
    try:
        size = os.fstat(descriptor).st_size
        if size > limit:
            raise ValueError(f"larger than the limit of {limit:,} bytes")
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)
