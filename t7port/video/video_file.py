"""Random access to the frames of a video file."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain, islice

import av
import numpy as np

from t7port.errors import VideoError
from t7port.video.decoder import Decoder, Painter, blaming, checksum
from t7port.video.source import Frame, Source, VideoInfo
from t7port.video.video_index import UNKNOWN, VideoIndex, index_of

# Codecs in which nothing depends on a frame that is not a reference (HEVC's upper layers may), and how many
# frames before a wanted one are decoded all the same: XviD packs a B-frame into the packet of the one before.
SKIPPABLE = {"h264": 0, "mpeg2video": 0, "mpeg1video": 0, "mpeg4": 4}
SHORT_WALK = 64  # packets that are quicker to pass over than to seek past


class _Lost(Exception):
    """The short way did not give the frame that the index describes."""


class _Cursor:
    """Decodes from the key frame `key` (None: from the start), checking each frame against the index."""

    def __init__(self, path: str, index: VideoIndex, key: int | None) -> None:
        self.index = index
        self.decoder = Decoder(path, index.kind)
        self.position = 0 if key is None else int(index.keys[key, 0])  # the first frame still within reach
        self.number = 0 if key is None else int(index.packets[self.position])  # of the next packet
        self.awaited_key = None if key is None else self.number
        self.packets = self._start(key)
        self.decoded: deque[av.VideoFrame] = deque()
        self.drained = False
        self.frame_of = np.full(int(index.packets.max()) + 1, -1)
        self.frame_of[index.packets[::-1]] = np.arange(len(index.packets))[::-1]
        self.run_up = SKIPPABLE.get(self.decoder.codec.name)

    def _start(self, key: int | None) -> Iterator[av.Packet]:
        if key is not None and self.number > SHORT_WALK:
            _, timestamp, position, size = self.index.keys[key].tolist()
            if UNKNOWN not in (timestamp, position):
                with suppress(av.FFmpegError):
                    self.decoder.container.seek(timestamp, stream=self.decoder.stream)
                    packets = self.decoder.packets()
                    for packet in packets:
                        if (packet.pos, packet.size) == (position, size):
                            return chain([packet], packets)
                        if (packet.pos or 0) > position:
                            break
                self.decoder.close()
                self.decoder = Decoder(self.decoder.path, self.index.kind)
        return islice(self.decoder.packets(), self.number, None)

    def fetch(self, position: int, wanted: set[int], last: int) -> av.VideoFrame:
        number, expected = int(self.index.packets[position]), self.index.checksums[position]
        while True:
            while not self.decoded:
                self._feed(wanted, last)
            frame = self.decoded.popleft()
            if frame.pts == self.awaited_key and frame.pict_type == av.video.frame.PictureType.I:
                self.awaited_key = None
            if frame.pts == number and self.awaited_key is None and expected in (UNKNOWN, *self._sum(frame)):
                self.position = position + 1
                return frame
            if self._position_of(frame.pts) > position:
                raise _Lost

    def _sum(self, frame: av.VideoFrame) -> tuple[int, ...]:
        return () if self.index.checksums[0] == UNKNOWN else (checksum(frame),)

    def _position_of(self, number: int | None) -> int:
        return int(self.frame_of[number]) if number is not None and 0 <= number < len(self.frame_of) else -1

    def _feed(self, wanted: set[int], last: int) -> None:
        if self.drained:
            raise _Lost
        packet = next(self.packets, None)
        self.drained = packet is None
        if self.run_up is not None:
            # Frames after `last` are kept: the next request may go on from here.
            position = self._position_of(self.number)
            unneeded = 0 <= position < last and wanted.isdisjoint(range(position, position + self.run_up + 1))
            self.decoder.codec.skip_frame = "NONREF" if unneeded else "DEFAULT"
        self.decoded.extend(self.decoder.decode(packet, self.number))
        self.number += 1


class _Counter:
    """The plain way: decode from the start and count."""

    def __init__(self, path: str) -> None:
        self.decoder = Decoder(path)
        self.frames = (frame for _, frame in _timed_frames(self.decoder))
        self.position = 0

    def fetch(self, position: int) -> av.VideoFrame:
        frame = next(islice(self.frames, position - self.position, None), None)
        if frame is None:
            raise VideoError(self.decoder.path, f"ends before frame {position}")
        self.position = position + 1
        return frame


def _timed_frames(decoder: Decoder) -> Iterator[tuple[float, av.VideoFrame]]:
    """A sequential decode, with the seconds since the first frame."""
    unit, interval = float(decoder.stream.time_base or 0), 1 / float(decoder.stream.guessed_rate or 25)
    stamps: list[int] = []  # frames come out in display order, so each takes the earliest time left
    origin, time = None, -interval
    for packet in chain(decoder.packets(), [None]):
        if packet is not None and packet.pts is not None and not packet.is_discard:
            heapq.heappush(stamps, packet.pts)
        for frame in decoder.decode(packet):
            time += interval
            if stamps and unit:
                stamp = heapq.heappop(stamps) * unit
                origin = stamp - time if origin is None else origin
                time = stamp - origin
            yield time, frame


class VideoFile(Source):
    def __init__(self, path: str) -> None:
        self.path = path
        self._painter = Painter()
        self._reader: _Cursor | _Counter | None = None

    @cached_property
    def index(self) -> VideoIndex:
        return index_of(self.path)

    def __len__(self) -> int:
        return len(self.index.packets)

    def describe(self) -> VideoInfo:
        return VideoInfo(self.path, len(self), self.index.fps, self.index.display.height * self.index.display.width)

    def seconds(self, position: int) -> float:
        times = self.index.nanoseconds
        if position < len(times):
            return int(times[position]) / 1e9
        return (
            int(2 * times[-1] - times[max(len(times) - 2, 0)]) / 1e9
        )  # the last frame lasts as long as the one before

    def is_current(self, video: VideoInfo) -> bool:
        return video.path == self.path and self.index is index_of(self.path)

    def frames(self, wanted: Sequence[int]) -> Iterator[Frame]:
        members = set(wanted)
        try:
            with blaming(self.path):
                for position in wanted:
                    yield self._painter.paint(self._fetch(position, members, wanted[-1]), self.index.display)
        except BaseException:
            self.close()  # the reader skipped frames on the strength of a request that was not finished
            raise

    def _fetch(self, position: int, wanted: set[int], last: int) -> av.VideoFrame:
        if position >= len(self):
            raise VideoError(self.path, "has become shorter since it was scanned")
        if self._reader is not None and self._reader.position > position:
            self.close()
        if isinstance(self._reader, _Counter):
            return self._reader.fetch(position)
        key = int(np.searchsorted(self.index.keys[:, 0], position, "right")) - 1
        key_frame = int(self.index.keys[key, 0]) if key >= 0 else 0
        try:
            if self._reader is None or key_frame > self._reader.position + 8:
                self.close()
                self._reader = _Cursor(self.path, self.index, key if key_frame else None)
            return self._reader.fetch(position, wanted, last)
        except (_Lost, av.FFmpegError):
            self.close()
            self._reader = _Counter(self.path)
            return self._reader.fetch(position)

    def play(self) -> Iterator[tuple[float, Frame]]:
        display = None
        with blaming(self.path), closing(Decoder(self.path)) as decoder:
            for time, frame in _timed_frames(decoder):
                display = display or decoder.display(frame)
                yield time, self._painter.paint(frame, display)
        if display is None:
            raise VideoError(self.path, "has no frame that can be decoded")

    def close(self) -> None:
        if self._reader is not None:
            self._reader.decoder.close()
            self._reader = None
