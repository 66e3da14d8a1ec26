"""One pass over a video file with PyAV."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from t7port.errors import VideoError
from t7port.tasks.worker import report_progress
from t7port.video.source import MAX_PIXELS, Frame

# Containers that hold their own media. Playlists (HLS, concat) would make FFmpeg open other files or URLs.
CONTAINERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,apng,rm,mxf,nut,dv,ivf,m4v,h264,hevc,obu,yuv4mpegpipe"
)
AUDIO_CONTAINERS = "mp3,wav,flac,aac"  # opened only to say that they hold no video
SAFE = {"protocol_whitelist": "file", "format_whitelist": f"{CONTAINERS},{AUDIO_CONTAINERS}"}
# Opening normally decodes a few frames to learn what these containers' headers already say.
SELF_DESCRIBING = ("avi", "mov", "matroska")
QUICK = {"probesize": "32", "analyzeduration": "1", "codec_whitelist": "none"}
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}


class Display(NamedTuple):
    """How decoded pictures are shown: stretched to this size, then turned."""

    height: int
    width: int
    transpose: bool
    flip_x: bool
    flip_y: bool


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn FFmpeg's errors into ours."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise VideoError(path, f"cannot be read as a video ({error.strerror})") from None


class Decoder:
    """Reads packets in file order. Each frame's `pts` is the number of the packet that it came from.

    With `kind`, one of `SELF_DESCRIBING`, the file is opened without probing.
    """

    def __init__(self, path: str, kind: str | None = None) -> None:
        if not os.path.isfile(path):
            raise VideoError(path, "not a file" if os.path.exists(path) else "no such file or folder")
        if os.path.getsize(path) == 0:
            raise VideoError(path, "the file is empty")
        self.path = path
        options = {**SAFE, **QUICK} if kind else SAFE
        self.container = av.open(f"file:{path}", format=kind, options=options, **LENIENT)
        cover = av.stream.Disposition.attached_pic
        streams = [stream for stream in self.container.streams.video if not stream.disposition & cover]
        if not streams or streams[0].codec_context is None:
            cause = "its video codec is not supported" if streams else "has no video stream"
            cause += " (audio only)" if self.container.streams.audio and not streams else ""
            self.close()
            raise VideoError(path, cause)
        self.stream = streams[0]
        self.codec: Any = self.stream.codec_context
        self.codec.thread_count = 1  # the workers are the parallelism
        self.codec.options = {"max_pixels": str(MAX_PIXELS)}
        self.kind = self.container.format.name.partition(",")[0]

    def packets(self) -> Iterator[av.Packet]:
        for count, packet in enumerate(self.container.demux(self.stream)):
            if count % 64 == 63:
                report_progress()
            if packet.size:  # an empty packet would tell the codec that the stream has ended
                yield packet

    def decode(self, packet: av.Packet | None, number: int = 0) -> list[av.VideoFrame]:
        """The frames that become complete with this packet; with None, those that are left."""
        if packet is not None:
            packet.pts = packet.dts = number
        return self.codec.decode(packet)

    def display(self, frame: av.VideoFrame) -> Display:
        aspect = float(self.stream.sample_aspect_ratio or 1)
        # Within 1% of square is an encoder's rounding, not worth the blur of resampling.
        stretched = abs(aspect - 1) > 0.01 and 0.1 <= aspect <= 10
        width = max(round(frame.width * aspect), 1) if stretched else frame.width
        matrix = frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        if abs(b) > abs(a):
            return Display(frame.height, width, True, c < 0, b < 0)
        return Display(frame.height, width, False, a < 0, d < 0)

    def close(self) -> None:
        self.container.close()


class Painter:
    """Turns decoded pictures into upright RGB frames."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def paint(self, frame: av.VideoFrame, display: Display) -> Frame:
        picture = self._reformatter.reformat(
            frame, display.width, display.height, "rgba", src_color_range=frame.color_range, threads=1
        )
        plane: Any = picture.planes[0]
        pixels = np.frombuffer(plane, np.uint32).reshape(plane.height, -1)[:, : plane.width]
        if display.transpose:
            pixels = pixels.T
        pixels = pixels[:: -1 if display.flip_y else 1, :: -1 if display.flip_x else 1]
        return np.ascontiguousarray(pixels).view(np.uint8).reshape(*pixels.shape, 4)


def checksum(frame: av.VideoFrame) -> int:
    """Of every seventh line of the first plane: enough to tell a picture from a wrongly decoded one."""
    plane: Any = frame.planes[0]
    lines = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
    return zlib.crc32(lines[::7, : plane.width].tobytes())
