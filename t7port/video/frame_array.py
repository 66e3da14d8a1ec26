"""A video that is already in memory."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from t7port.errors import InputError
from t7port.video.source import Frame, Source, VideoInfo


class FrameArray(Source):
    """T x H x W x 3 bytes of RGB. With an `fps` of 0 the frames' times are unknown."""

    path = "the array"

    def __init__(self, array: NDArray[np.uint8], fps: float = 0.0) -> None:
        if array.dtype != np.uint8 or array.ndim != 4 or array.shape[3] != 3 or array.size == 0:
            raise InputError(f"frames must be a uint8 array of T x H x W x 3, not {array.dtype} of {array.shape}")
        if not 0 <= fps < math.inf:
            raise InputError(f"fps must be above 0, not {fps}")
        self.array, self.fps = array, fps

    def __len__(self) -> int:
        return len(self.array)

    def describe(self) -> VideoInfo:
        return VideoInfo(self.path, len(self), self.fps)

    def seconds(self, position: int) -> float:
        return position / self.fps if self.fps else math.nan

    def pictures(self, wanted: Sequence[int]) -> Iterator[Frame]:
        frame = np.zeros((*self.array.shape[1:3], 4), np.uint8)
        for position in wanted:
            frame[..., :3] = self.array[position]
            yield frame
