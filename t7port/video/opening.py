"""Opening a video, whichever way it is stored."""

import os

import numpy as np
from numpy.typing import NDArray

from t7port.files import PathLike
from t7port.video.frame_array import FrameArray
from t7port.video.frame_folder import FrameFolder
from t7port.video.source import Source, VideoInfo
from t7port.video.video_file import VideoFile


def open_video(path: PathLike) -> Source:
    """A video file or frame folder: `len()` frames, and `read(start, count)` to get them."""
    source = open_lazily(os.path.abspath(path))
    source.require_frames()
    source.describe()  # which mentions what is passed over
    return source


def open_lazily(video: str | NDArray[np.uint8] | Source, fps: float = 0.0) -> Source:
    """A path is not looked into yet. `fps` is the frame rate of an array."""
    if isinstance(video, Source):
        return video
    if isinstance(video, np.ndarray):
        return FrameArray(video, fps)
    return FrameFolder(video) if os.path.isdir(video) else VideoFile(video)


def reopen(video: VideoInfo) -> Source:
    """Open a scanned video without looking at it again."""
    return FrameFolder(video.path, video) if video.is_folder else VideoFile(video.path)
