"""Small descriptions of a video's content, by which copies and re-encodes are recognised."""

import hashlib
import os
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from t7port.errors import VideoError
from t7port.video.names import is_frame_name
from t7port.video.source import Frame, Source, VideoInfo

CHUNK = 1 << 14
THUMBNAIL_SIDE = 3
SKETCH_FRAMES, SKETCH_SIDE = 8, 16


class Signature(NamedTuple):
    """What every scan finds. Both are in hexadecimal."""

    digest: str  # equal for byte copies
    thumbnail: str  # of the first frame, in colour; empty if that cannot be read


def signature(source: Source, video: VideoInfo) -> Signature:
    try:
        digest = _digest(video)
    except OSError as error:
        raise VideoError(video.path, str(error.strerror).lower()) from None
    try:
        thumbnails = [_shrunk(frame, THUMBNAIL_SIDE) for frame in source.frames(range(min(video.n_frames, 1)))]
    except VideoError:
        thumbnails = []  # the other frames may be sound
    return Signature(digest, thumbnails[0].tobytes().hex() if thumbnails else "")


def _digest(video: VideoInfo) -> str:
    """A hash of the size, and of a few pieces from start to end."""
    digest = hashlib.blake2b(digest_size=8)
    if video.is_folder:
        names = sorted(filter(is_frame_name, os.listdir(video.path)))
        digest.update(b"%d" % len(names))
        pieces = [(f"{video.path}/{names[i]}", 0.5) for i in (0, len(names) // 2, -1) if names]
    else:
        pieces = [(video.path, place) for place in (0, 0.25, 0.5, 0.75, 1)]
    for path, place in pieces:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe must not hang the scan
        try:
            size = os.fstat(descriptor).st_size
            digest.update(b"%d" % size + os.pread(descriptor, CHUNK, int(max(size - CHUNK, 0) * place)))
        finally:
            os.close(descriptor)
    return digest.hexdigest()


def sketch(source: Source, video: VideoInfo) -> bytes:
    """A few tiny grey frames from all over a video. It takes decoding, so only suspects get one."""
    places = [int((i + 0.5) / SKETCH_FRAMES * video.n_frames) for i in range(SKETCH_FRAMES)]
    wanted = sorted(set(places))
    shrunk = {place: _shrunk(frame, SKETCH_SIDE).mean(axis=2) for place, frame in zip(wanted, source.frames(wanted))}
    return np.rint([shrunk[place] for place in places]).astype(np.uint8).tobytes()


def _shrunk(frame: Frame, side: int) -> NDArray[np.uint8]:
    height, width = frame.shape[:2]
    picture = Image.frombuffer("RGBX", (width, height), np.ascontiguousarray(frame), "raw", "RGBX", 0, 1)
    return np.asarray(picture.resize((side, side), Image.Resampling.BOX, reducing_gap=8.0))[..., :3]
