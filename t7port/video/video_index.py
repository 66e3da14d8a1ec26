"""Which packet of a video file gives which frame, and where decoding can start.

Frame i is the i-th frame of a sequential decode. For a regular MP4 or Matroska file the packets'
timestamps say which that is. Any other file is decoded once, and each frame's checksum is kept so
that a frame reached by seeking can be verified.
"""

from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache

import av
import numpy as np
from numpy.typing import NDArray

from t7port import cache
from t7port.errors import VideoError
from t7port.video.decoder import SELF_DESCRIBING, Decoder, Display, blaming, checksum

Integers = NDArray[np.int64]
UNKNOWN = -(2**63)
KINDS = (None, *SELF_DESCRIBING)
TIMED_CONTAINERS = ("mov", "matroska")
ONE_FRAME_PER_PACKET = ("h264", "hevc", "vp9", "libdav1d")
PTS, DTS, POSITION, SIZE, KEY, DISCARD, CORRUPT = range(7)


@dataclass(frozen=True)
class VideoIndex:
    display: Display
    kind: str | None  # of container, if it can be opened without probing
    packets: Integers  # for each frame, the number of its packet
    nanoseconds: Integers  # since the first frame
    checksums: Integers  # UNKNOWN where the file was not decoded
    keys: Integers  # rows of (frame, timestamp to seek to, packet position, packet size)

    @property
    def fps(self) -> float:
        return (len(self.packets) - 1) * 1e9 / int(self.nanoseconds[-1]) if self.nanoseconds[-1] else 0.0

    def to_bytes(self) -> bytes:
        head = [*self.display, KINDS.index(self.kind), len(self.packets)]
        parts = [np.array(head, np.int64), self.packets, self.nanoseconds, self.checksums, self.keys.ravel()]
        return np.concatenate(parts).tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> "VideoIndex":
        numbers = np.frombuffer(data, np.int64)
        height, width, transpose, flip_x, flip_y, kind, n = numbers[:7].tolist()
        packets, nanoseconds, checksums = numbers[7 : 7 + 3 * n].reshape(3, n)
        display = Display(height, width, transpose, flip_x, flip_y)
        return cls(display, KINDS[kind], packets, nanoseconds, checksums, numbers[7 + 3 * n :].reshape(-1, 4))


def index_of(path: str) -> VideoIndex:
    try:
        stamp = cache.stamp(path)
    except OSError as error:
        raise VideoError(path, str(error.strerror).lower()) from None
    return _cached_index(path, f"{path} {stamp} {av.library_versions['libavcodec']}")


@lru_cache(maxsize=256)
def _cached_index(path: str, name: str) -> VideoIndex:
    if stored := cache.load("index", name):
        return VideoIndex.from_bytes(stored)
    with blaming(path):
        index = _from_timestamps(path) or _from_decoding(path)
    cache.store("index", name, index.to_bytes())
    return index


def _facts(packet: av.Packet) -> list[int]:
    known = [UNKNOWN if value is None else value for value in (packet.pts, packet.dts, packet.pos)]
    return [*known, packet.size, packet.is_keyframe, packet.is_discard, packet.is_corrupt]


def _from_timestamps(path: str) -> VideoIndex | None:
    """The index of a file whose timestamps can be believed. Only its first frame is decoded."""
    with closing(Decoder(path)) as decoder:
        if decoder.kind not in TIMED_CONTAINERS or decoder.codec.name not in ONE_FRAME_PER_PACKET:
            return None
        rows: list[list[int]] = []
        first: list[av.VideoFrame] = []
        for packet in decoder.packets():
            rows.append(_facts(packet))
            first = first or decoder.decode(packet, len(rows) - 1)
        if not first:
            return None
        facts = np.array(rows, np.int64)
        shown = np.flatnonzero(facts[:, DISCARD] == 0)
        packets = shown[np.argsort(facts[shown, PTS], kind="stable")]
        times = facts[packets, PTS]
        reordered = bool((np.diff(packets) < 0).any())
        regular = (
            facts[0, KEY]
            and not facts[:, CORRUPT].any()
            and times[0] != UNKNOWN
            and (np.diff(times) > 0).all()
            and first[0].pts == packets[0]
            and not first[0].interlaced_frame  # its fields may come in separate packets
            and (reordered or not decoder.codec.has_b_frames)  # else the timestamps may be in file order
        )
        if not regular:
            return None
        return _assemble(decoder, decoder.display(first[0]), facts, packets, np.full(len(packets), UNKNOWN))


def _from_decoding(path: str) -> VideoIndex:
    rows: list[list[int]] = []
    frames: list[tuple[int, int]] = []
    displays: list[Display] = []
    with closing(Decoder(path)) as decoder:

        def note(decoded: list[av.VideoFrame]) -> None:
            if decoded and not displays:
                displays.append(decoder.display(decoded[0]))
            frames.extend((len(rows) - 1 if f.pts is None else f.pts, checksum(f)) for f in decoded)

        try:
            for packet in decoder.packets():
                rows.append(_facts(packet))
                note(decoder.decode(packet, len(rows) - 1))
            note(decoder.decode(None))
        except av.FFmpegError as error:
            raise VideoError(path, f"damaged or cut short after frame {len(frames)} ({error.strerror})") from None
        if not frames:
            raise VideoError(path, "has no frame that can be decoded")
        packets, checksums = np.array(frames, np.int64).T
        return _assemble(decoder, displays[0], np.array(rows, np.int64), packets, checksums)


def _assemble(decoder: Decoder, display: Display, facts: Integers, packets: Integers, sums: Integers) -> VideoIndex:
    own = facts[packets]
    # Where a container numbers packets in file order, sorting puts the times back in display order.
    stamps = next((own[:, column] for column in (PTS, DTS) if own[:, column].min() != UNKNOWN), None)
    if stamps is None or decoder.stream.time_base is None:
        seconds = np.arange(len(packets)) / float(decoder.stream.guessed_rate or 25)
    else:
        seconds = (np.sort(stamps) - stamps.min()) * float(decoder.stream.time_base)
    key_frames = np.flatnonzero(own[:, KEY])
    keys = own[key_frames]
    by_pts = decoder.kind in TIMED_CONTAINERS
    seek_to = np.where((keys[:, DTS] == UNKNOWN) | by_pts, keys[:, PTS], keys[:, DTS])
    key_rows = np.stack([key_frames, seek_to, keys[:, POSITION], keys[:, SIZE]], axis=1)
    nanoseconds = np.round(seconds * 1e9).astype(np.int64)
    kind = decoder.kind if decoder.kind in SELF_DESCRIBING else None
    return VideoIndex(display, kind, packets, nanoseconds, sums, key_rows)
