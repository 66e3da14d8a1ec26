"""One pass over a video file with PyAV."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av

from t7port.console import counted, notify
from t7port.errors import VideoError
from t7port.tasks.worker import report_progress
from t7port.video.source import MAX_PIXELS

# Containers that hold their own media. Playlists (HLS, concat) would make FFmpeg open other files or URLs.
CONTAINERS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,apng,rm,mxf,nut,dv,ivf,m4v,h264,hevc,obu,yuv4mpegpipe,"
    "mjpeg,mpjpeg,jpeg_pipe,wtv,dhav,cine,ser"
)
AUDIO_CONTAINERS = "mp3,wav,flac,aac"  # opened only to say that they hold no video
SAFE = {"protocol_whitelist": "file", "format_whitelist": f"{CONTAINERS},{AUDIO_CONTAINERS}"}
# Opening normally decodes a few frames to learn what these containers' headers already say.
SELF_DESCRIBING = ("avi", "mov", "matroska")
QUICK = {"probesize": "32", "analyzeduration": "1", "codec_whitelist": "none"}
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
LENIENT: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
STILL_CODECS = ("mjpeg", "png", "bmp", "gif")


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn FFmpeg's errors into ours."""
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise VideoError(path, f"cannot be read as a video ({error.strerror})") from None


def limit(codec: Any) -> None:
    codec.thread_count = 1  # the workers are the parallelism
    codec.options = {"max_pixels": str(MAX_PIXELS)}


def decode(codec: Any, packet: av.Packet | None, number: int) -> list[av.VideoFrame]:
    """The frames that become complete with this packet; with None, those that are left.

    Each frame's `pts` is the `number` of the packet that it came from.
    """
    if packet is not None:
        packet.pts = packet.dts = number
    return codec.decode(packet)


class Decoder:
    """Reads the packets of the stream that a player would show, in file order.

    A file that has been indexed is opened with what is known of it: the number of its `stream` and, if it is
    one of `SELF_DESCRIBING`, its `kind`, which saves probing.
    """

    def __init__(self, path: str, kind: str | None = None, stream: int | None = None) -> None:
        if not os.path.isfile(path):
            raise VideoError(path, "not a file" if os.path.exists(path) else "no such file or folder")
        if os.path.getsize(path) == 0:
            raise VideoError(path, "the file is empty")
        self.path = path
        options = {**SAFE, **QUICK} if kind else SAFE
        self.container = av.open(f"file:{path}", format=kind, options=options, **LENIENT)
        cover = av.stream.Disposition.attached_pic
        videos = [video for video in self.container.streams.video if not video.disposition & cover]
        readable = [video for video in videos if video.codec_context is not None and stream in (None, video.index)]
        if not readable:
            cause = "its video codec is not supported" if videos else "has no video stream"
            cause += " (audio only)" if self.container.streams.audio and not videos else ""
            self.close()
            raise VideoError(path, cause)
        self.stream = max(readable, key=_preference)
        self.codec: Any = self.stream.codec_context
        limit(self.codec)
        self.kind = self.container.format.name.partition(",")[0]
        self.n_frames = self.n_damaged = 0  # frames decoded so far, and packets passed over

    def packets(self) -> Iterator[av.Packet]:
        for count, packet in enumerate(self.container.demux(self.stream)):
            if count % 64 == 63:
                report_progress()
            if packet.size:  # an empty packet would tell the codec that the stream has ended
                yield packet

    def decode(self, packet: av.Packet | None, number: int = 0) -> list[av.VideoFrame]:
        """Like a player, pass over a damaged packet. A file that ends in the middle of one is refused."""
        try:
            frames = decode(self.codec, packet, number)
        except av.FFmpegError as error:
            if packet is not None and packet.is_corrupt and self.kind in SELF_DESCRIBING:
                cause = f"damaged or cut short after frame {self.n_frames} ({error.strerror})"
                raise VideoError(self.path, cause) from None
            self.n_damaged += 1
            return []
        self.n_frames += len(frames)
        return frames

    def close(self) -> None:
        self.container.close()


def _preference(stream: av.VideoStream) -> tuple[bool, bool, bool, int]:
    """A moving picture beats a thumbnail. Then the file's own default counts, and last the size."""
    codec = stream.codec_context
    is_default = bool(stream.disposition & av.stream.Disposition.default)
    return stream.frames != 1, is_default, codec.name not in STILL_CODECS, codec.width * codec.height


def mention_damage(path: str, n_damaged: int) -> None:
    if n_damaged:
        notify(f"{path}: passed over {counted(n_damaged, 'damaged packet')}")
