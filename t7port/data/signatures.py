"""Small descriptions of a video's content, by which copies and re-encodes are recognised."""

import hashlib
import os
from typing import NamedTuple

import numpy as np

from t7port.errors import VideoError
from t7port.video.frame_folder import FrameFolder
from t7port.video.frame_names import list_frames
from t7port.video.source import Source, VideoInfo
from t7port.video.thumbnails import shrunk, thumbnail
from t7port.video.video_file import VideoFile

CHUNK = 1 << 13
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
    if isinstance(source, VideoFile):
        return Signature(digest, source.index.thumbnail)
    try:
        first = FrameFolder(video.path, video, least_side=24).pictures(range(min(video.n_frames, 1)))
        return Signature(digest, "".join(map(thumbnail, first)))
    except VideoError:
        return Signature(digest, "")  # the other frames may be sound


def _digest(video: VideoInfo) -> str:
    """A hash of the size, and of a few pieces from start to end."""
    digest = hashlib.blake2b(digest_size=8)
    if video.is_folder:
        n = video.n_frames
        name_of = video.naming.name if video.naming else list_frames(os.listdir(video.path)).names.__getitem__
        digest.update(b"%d" % n)
        pieces = [(f"{video.path}/{name_of(position)}", 0.5) for position in (0, n // 2, n - 1) if n]
    elif os.path.getsize(video.path) <= CHUNK:
        pieces = [(video.path, 0)]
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
    grey = {place: shrunk(picture, SKETCH_SIDE).mean(axis=2) for place, picture in zip(wanted, source.pictures(wanted))}
    return np.rint([grey[place] for place in places]).clip(0, 255).astype(np.uint8).tobytes()
