"""Two ways to reach a frame of a video file: from the key frame before it, or from the start."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from t7port.errors import VideoError
from t7port.video.clock import timed_frames
from t7port.video.decoded import Decoded
from t7port.video.decoder import Decoder, decode
from t7port.video.packets import read_packets
from t7port.video.video_index import UNKNOWN, VideoIndex

# Codecs in which nothing depends on a frame that is not a reference (HEVC's upper layers may), and how many
# frames before a wanted one are decoded all the same: XviD packs a B-frame into the packet of the one before.
SKIPPABLE = {"h264": 0, "mpeg2video": 0, "mpeg1video": 0, "mpeg4": 4}
SHORT_WALK = 64  # packets that are quicker to pass over than to seek past


class Lost(Exception):
    """The short way did not give the frame that the index describes."""


class Request:
    """The frames that a caller is going to fetch."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.wanted, self.first, self.last = set(positions), positions[0], positions[-1]

    def can_skip(self, position: int, run_up: int) -> bool:
        # Frames after the last are kept: the next request may go on from there.
        if not 0 <= position < self.last:
            return False
        return position + run_up < self.first or self.wanted.isdisjoint(range(position, position + run_up + 1))


class KeyCursor:
    """Decodes from the key frame number `key` (None: from the start), checking each frame against the index."""

    def __init__(self, path: str, index: VideoIndex, key: int | None, reformatter: VideoReformatter) -> None:
        self.index, self.reformatter = index, reformatter
        self.position = 0 if key is None else int(index.key_frames[key])  # the first frame still within reach
        self.number = 0 if key is None else int(index.packets[self.position])  # of the next packet
        self.has_checksums = len(index.checksums) > 0
        # Without checksums, no frame is believed until the key frame has proved to need no earlier one.
        self.awaited_key = None if key is None or self.has_checksums else self.number
        self.opened: Any
        if index.codec is not None:
            self.codec = index.codec.open()
            self.opened = open(path, "rb", 0)  # noqa: SIM115
            self.packets = read_packets(self.opened.fileno(), index.places, self.number)
        else:
            self.packets = self._through_container(path, key)
            self.codec = self.opened.codec
        self.decoded: deque[av.VideoFrame] = deque()
        self.drained = self.skipping = False
        self.run_up = None if index.original_size else SKIPPABLE.get(self.codec.name)  # `prepare` writes no B-frames

    def _through_container(self, path: str, key: int | None) -> Iterator[av.Packet]:
        self.opened = Decoder(path, self.index.kind, self.index.stream)
        if key is not None and self.number > SHORT_WALK:
            timestamp, position, size = self.index.seeks[key].tolist()
            if UNKNOWN not in (timestamp, position):
                with suppress(av.FFmpegError):
                    self.opened.container.seek(timestamp, stream=self.opened.stream)
                    packets = self.opened.packets()
                    for packet in packets:
                        if (packet.pos, packet.size) == (position, size):
                            return chain([packet], packets)
                        if (packet.pos or 0) > position:
                            break
                self.opened.close()
                self.opened = Decoder(path, self.index.kind, self.index.stream)
        return islice(self.opened.packets(), self.number, None)

    def fetch(self, position: int, request: Request) -> Decoded:
        index, decoded = self.index, self.decoded
        number = index.packets.item(position)
        while True:
            while not decoded:
                self._feed(request)
            frame = decoded.popleft()
            source = frame.pts
            if source == self.awaited_key and frame.pict_type == PictureType.I:
                self.awaited_key = None
            if source == number and self.awaited_key is None:
                picture = Decoded(frame, index.display, self.reformatter)
                if not self.has_checksums or picture.checksum() == index.checksums.item(position):
                    self.position = position + 1
                    return picture
            if _position_of(index, source) > position:
                raise Lost

    def _feed(self, request: Request) -> None:
        if self.drained:
            raise Lost
        number, packet = self.number, next(self.packets, None)
        self.number, self.drained = number + 1, packet is None
        if self.run_up is not None:
            position = _position_of(self.index, number)
            unneeded = position not in request.wanted and request.can_skip(position, self.run_up)
            if unneeded != self.skipping:
                self.skipping, self.codec.skip_frame = unneeded, "NONREF" if unneeded else "DEFAULT"
        try:
            self.decoded.extend(decode(self.codec, packet, number))
        except av.FFmpegError:
            if _position_of(self.index, number) >= 0:  # otherwise it failed in the scan too
                raise

    def close(self) -> None:
        self.opened.close()


class StartCursor:
    """The plain way: decode from the start and count."""

    def __init__(self, path: str, index: VideoIndex, reformatter: VideoReformatter) -> None:
        self.index, self.reformatter = index, reformatter
        self.decoder = Decoder(path)
        self.frames = self._numbered_as_in_index()
        self.position = 0

    def _numbered_as_in_index(self) -> Iterator[av.VideoFrame]:
        """An index from timestamps cannot know of a packet that fails. The frame before it stays on screen."""
        count, shown = 0, None
        for _, frame in timed_frames(self.decoder, self.decoder.packets()):
            while not len(self.index.checksums) and count < _position_of(self.index, frame.pts):
                count += 1
                yield shown or frame
            count, shown = count + 1, frame
            yield frame
        if shown is not None:
            yield from [shown] * min(len(self.index.packets) - count, self.decoder.n_damaged)

    def fetch(self, position: int) -> Decoded:
        frame = next(islice(self.frames, position - self.position, None), None)
        if frame is None:
            raise VideoError(self.decoder.path, f"ends before frame {position}")
        self.position = position + 1
        return Decoded(frame, self.index.display, self.reformatter)

    def close(self) -> None:
        self.decoder.close()


def _position_of(index: VideoIndex, number: int | None) -> int:
    return index.frames.item(number) if number is not None and 0 <= number < len(index.frames) else -1
