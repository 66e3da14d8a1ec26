"""A video stored as numbered pictures."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from t7port import cache
from t7port.console import counted, notify
from t7port.errors import VideoError
from t7port.files import MEGABYTE
from t7port.tasks.worker import report_progress
from t7port.video.frame_names import Listing, TwoSeries, list_frames
from t7port.video.picture_files import WHITE_LEVELS, PictureDecoder, to_bytes, white_level
from t7port.video.source import Frame, Source, VideoInfo

SIDE_FILES = ("n_frames", "fps")
ORIGINAL_SIZE = "original_size"  # a side file from `prepare`, as WxH
MAX_FILE = 1024 * MEGABYTE
MOST_SAMPLED = 1000  # frames that are searched for a deep video's brightest pixel


class FrameFolder(Source):
    def __init__(self, path: str, known: VideoInfo | None = None, least_side: int = 0) -> None:
        self.path, self._known = path, known
        self._decoder = PictureDecoder(least_side)

    def __len__(self) -> int:
        return self._known.n_frames if self._known else len(self._listing.names)

    @cached_property
    def _listing(self) -> Listing:
        try:
            return list_frames(os.listdir(self.path))
        except OSError as error:
            raise VideoError(self.path, str(error.strerror)) from None
        except TwoSeries as error:
            raise VideoError(self.path, str(error)) from None

    def describe(self) -> VideoInfo:
        names, naming, numbers, others = self._listing
        if others:
            count = counted(len(others), "picture")
            notify(f"{self.path}: passed over {count} named unlike its frames, such as {others[0]}")
        claimed, fps = map(self._side_number, SIDE_FILES)
        claimed_frames = None if claimed is None else int(claimed)
        return VideoInfo(self.path, len(self), fps or 0.0, 0, naming, numbers, claimed_frames)

    def _side_text(self, name: str) -> str:
        """An optional side file. One that cannot be read is as good as absent."""
        try:
            return _read(os.path.join(self.path, name), 1024).decode("utf-8-sig")
        except (OSError, ValueError):
            return ""

    def _side_number(self, name: str) -> float | None:
        try:
            value = float(self._side_text(name))
        except ValueError:
            return None
        return value if 0 <= value < 1e9 else None

    @cached_property
    def original_size(self) -> tuple[int, int] | None:
        match = re.fullmatch(r"([0-9]{1,6})x([0-9]{1,6})", self._side_text(ORIGINAL_SIZE))
        return (int(match[2]), int(match[1])) if match else None

    @cached_property
    def _fps(self) -> float:
        return self._side_number("fps") or math.nan

    def seconds(self, position: int) -> float:
        return position / self._fps

    def pictures(self, wanted: Sequence[int]) -> Iterator[Frame]:
        for position in wanted:
            values = self._decode(position)
            yield values if values.dtype == np.uint8 else to_bytes(values, self._white)

    def _decode(self, position: int) -> NDArray[Any]:
        naming = self._known and self._known.naming
        if not naming and len(self._listing.names) != len(self):
            raise VideoError(self.path, "its frames changed after it was scanned")
        name = naming.name(position) if naming else self._listing.names[position]
        try:
            return self._decoder.decode(_read(f"{self.path}/{name}", MAX_FILE))
        except Image.UnidentifiedImageError:
            raise VideoError(self.path, f"{name}: not a picture") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, av.FFmpegError) as error:
            raise VideoError(self.path, f"{name}: {getattr(error, 'strerror', None) or error}") from None

    @cached_property
    def _white(self) -> float:
        """One scale for all frames of more than 8 bits, so that a dark frame stays dark."""
        name = f"{self.path} {cache.stamp(self.path)}"
        if stored := cache.load("white", name):
            return float(stored)
        peak, is_float = 0.0, False
        for position in np.linspace(0, len(self) - 1, min(len(self), MOST_SAMPLED)).round().astype(int).tolist():
            report_progress()
            try:
                values = self._decode(position)
            except VideoError:  # it is reported when a clip needs it
                continue
            peak, is_float = max(peak, float(values.max())), values.dtype.kind == "f"
            if values.dtype == np.uint16 and peak > WHITE_LEVELS[-2]:
                break
        white = white_level(peak, is_float)
        cache.store("white", name, repr(white).encode())
        return white

    @cached_property
    def _size(self) -> tuple[int, int]:
        height, width = next(FrameFolder(self.path).frames([0])).shape[:2]
        return width, height

    def _uniform(self, frame: Frame) -> Frame:
        if frame.shape[1::-1] == self._size:
            return frame
        return np.asarray(Image.fromarray(frame[..., :3]).resize(self._size, Image.Resampling.BILINEAR))


def _read(path: str, limit: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not hang us
    try:
        size = os.fstat(descriptor).st_size
        if size > limit:
            raise ValueError(f"larger than the limit of {limit:,} bytes")
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)
