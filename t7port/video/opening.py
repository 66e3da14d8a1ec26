"""Opening a video, whichever way it is stored."""

import os

from t7port.files import PathLike
from t7port.video.frame_folder import FrameFolder
from t7port.video.source import Source, VideoInfo
from t7port.video.video_file import VideoFile


def open_video(path: PathLike) -> Source:
    """A video file or frame folder: `len()` frames, and `read(start, count)` to get them."""
    source = open_lazily(os.path.abspath(path))
    source.require_frames()
    return source


def open_lazily(path: str) -> Source:
    return FrameFolder(path) if os.path.isdir(path) else VideoFile(path)


def reopen(video: VideoInfo) -> Source:
    """Open a scanned video without looking at it again."""
    return FrameFolder(video.path, video) if video.is_folder else VideoFile(video.path)
