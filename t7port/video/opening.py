"""Opening a video, whichever way it is stored."""

import os
from contextlib import closing

import av
import numpy as np
from numpy.typing import NDArray

from t7port.files import PathLike
from t7port.video.decoder import Decoder, blaming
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


def stated_duration(video: str | Source) -> float:
    """Roughly how many seconds a video lasts, found without reading it through; 0 if its file does not say."""
    if isinstance(video, str) and not os.path.isdir(video):
        with blaming(video), closing(Decoder(video)) as decoder:
            return max(decoder.container.duration or 0, 0) / av.time_base
    source = open_lazily(video)
    return source.seconds(len(source))


def reopen(video: VideoInfo) -> Source:
    """Open a scanned video without looking at it again."""
    return FrameFolder(video.path, video) if video.is_folder else VideoFile(video.path)
