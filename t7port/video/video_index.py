"""Which packet of a video file gives which frame, and where decoding can start.

Frame i is the i-th frame of a sequential decode. For a regular MP4 or Matroska file the packets'
timestamps say which that is. Any other file is decoded once, and each frame's checksum is kept so
that a frame reached by seeking can be verified.
"""

import json
import re
from array import array
from collections.abc import Iterator
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from t7port import cache
from t7port.errors import VideoError
from t7port.video.clock import SECOND, Clock, nanoseconds, timed_frames
from t7port.video.decoded import Decoded, Display
from t7port.video.decoder import SELF_DESCRIBING, Decoder, blaming
from t7port.video.packets import CodecSettings, PlaceFinder, is_well_framed, length_size
from t7port.video.thumbnails import thumbnail

Integers = NDArray[np.int64]
UNKNOWN = -(2**63)
TIMED_CONTAINERS = ("mov", "matroska")
ONE_FRAME_PER_PACKET = ("h264", "hevc", "vp9", "libdav1d")
PTS, DTS, POSITION, SIZE, KEY, DISCARD, CORRUPT = COLUMNS = range(7)
# The comment in a file of `prepare --format video`: the original's size, and when its first frame is shown.
PREPARED = "t7port prepared this from {width}x{height} pixels, starting at {start} ns"
PREPARED_PATTERN = re.compile(PREPARED.format(width="([0-9]{1,6})", height="([0-9]{1,6})", start="([0-9]{1,17})"))


class VideoIndex(NamedTuple):
    display: Display
    codec: CodecSettings | None  # if there are `places`
    kind: str | None  # of container, if it can be opened without probing
    stream: int
    n_damaged: int  # packets that give no frame because of an error
    original_size: tuple[int, int] | None  # height and width before `prepare`
    thumbnail: str  # of the first frame
    packets: Integers  # for each frame, the number of its packet
    frames: Integers  # for each packet, the number of its first frame, or -1
    nanoseconds: Integers  # for each frame, when a player shows it
    checksums: Integers  # for each frame; empty if the file was not decoded
    key_frames: Integers
    seeks: Integers  # for each key frame: the timestamp to seek to, and its packet's position and size
    places: Integers  # for each packet, its offset and size; empty if only the container can find them

    @property
    def fps(self) -> float:
        span = int(self.nanoseconds[-1] - self.nanoseconds[0])
        return (len(self.packets) - 1) * SECOND / span if span else 0.0

    def to_bytes(self) -> bytes:
        """A line of JSON, then the arrays."""
        arrays = [value for value in self if isinstance(value, np.ndarray)]
        head = json.dumps([self[: -len(arrays)], [values.size for values in arrays]]).encode()
        head = head.ljust(len(head) // 8 * 8 + 7) + b"\n"  # so that the arrays are aligned
        return head + b"".join(values.tobytes() for values in arrays)

    @classmethod
    def from_bytes(cls, data: bytes) -> "VideoIndex":
        offset = data.index(b"\n") + 1
        (display, codec, kind, stream, n_damaged, size, first), counts = json.loads(data[:offset])
        arrays = []
        for count in counts:
            arrays.append(np.frombuffer(data, np.int64, count, offset))
            offset += 8 * count
        arrays[-2:] = arrays[-2].reshape(-1, 3), arrays[-1].reshape(-1, 2)
        codec = codec and CodecSettings(*codec)
        return cls(Display(*display), codec, kind, stream, n_damaged, size and tuple(size), first, *arrays)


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
        index = _new_index(path)
    cache.store("index", name, index.to_bytes())
    return index


def _new_index(path: str) -> VideoIndex:
    with closing(Decoder(path)) as decoder:
        if not _may_go_by_timestamps(decoder):
            return _from_decoding(decoder)
        if index := _from_timestamps(decoder):
            return index
    with closing(Decoder(path)) as decoder:  # the attempt has used up the first one's packets
        return _from_decoding(decoder)


def prepared_from(decoder: Decoder) -> tuple[tuple[int, int] | None, int]:
    """The original's height and width, and the time of its first frame; (None, 0) unless `prepare` wrote the file."""
    match = PREPARED_PATTERN.fullmatch(decoder.container.metadata.get("comment", ""))
    return ((int(match[2]), int(match[1])), int(match[3])) if match else (None, 0)


class _Survey:
    """One pass over a file's packets, noting the `COLUMNS` of each."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder, self.finder = decoder, PlaceFinder(decoder)
        self._facts = array("q")

    def packets(self) -> Iterator[av.Packet]:
        for number, packet in enumerate(self.decoder.packets()):
            known = [UNKNOWN if value is None else value for value in (packet.pts, packet.dts, packet.pos)]
            self._facts.fromlist([*known, packet.size, packet.is_keyframe, packet.is_discard, packet.is_corrupt])
            self.finder.see(packet, number)
            yield packet

    @property
    def facts(self) -> Integers:
        return np.frombuffer(self._facts, np.int64).reshape(-1, len(COLUMNS))

    def index(self, first: Decoded, packets: Integers, times: Integers, checksums: Integers) -> VideoIndex:
        decoder, facts = self.decoder, self.facts
        frames = np.full(len(facts), -1)
        frames[packets[::-1]] = np.arange(len(packets))[::-1]
        key_frames = np.flatnonzero(facts[packets, KEY])
        keys = facts[packets[key_frames]]
        by_pts = (keys[:, DTS] == UNKNOWN) | (decoder.kind in TIMED_CONTAINERS)
        seeks = np.stack([np.where(by_pts, keys[:, PTS], keys[:, DTS]), keys[:, POSITION], keys[:, SIZE]], axis=1)
        places = self.finder.places(facts[:, POSITION], facts[:, SIZE])
        original_size, start = prepared_from(decoder)
        return VideoIndex(
            display=first.display,
            codec=self.finder.settings if len(places) else None,
            kind=decoder.kind if decoder.kind in SELF_DESCRIBING else None,
            stream=decoder.stream.index,
            n_damaged=decoder.n_damaged,
            original_size=original_size,
            thumbnail=thumbnail(first),
            packets=packets,
            frames=frames,
            nanoseconds=times + start,
            checksums=checksums,
            key_frames=key_frames,
            seeks=seeks,
            places=places,
        )


def _may_go_by_timestamps(decoder: Decoder) -> bool:
    is_prepared = prepared_from(decoder)[0] is not None
    return decoder.kind in TIMED_CONTAINERS and (decoder.codec.name in ONE_FRAME_PER_PACKET or is_prepared)


def _from_timestamps(decoder: Decoder) -> VideoIndex | None:
    """The index of a file whose timestamps can be believed. Only its first frame is decoded."""
    is_prepared = prepared_from(decoder)[0] is not None
    survey, framing = _Survey(decoder), length_size(decoder.codec)
    first: list[av.VideoFrame] = []
    for number, packet in enumerate(survey.packets()):
        if (framing and not is_well_framed(packet, framing)) or packet.has_sidedata("new_extradata"):
            return None
        first = first or decoder.decode(packet, number)
    if not first:
        return None
    facts = survey.facts
    shown = np.flatnonzero(facts[:, DISCARD] == 0)
    packets = shown[np.argsort(facts[shown, PTS], kind="stable")]
    stamps = facts[packets, PTS]
    reordered = bool((np.diff(packets) < 0).any())
    regular = (
        facts[0, KEY]
        and not decoder.n_damaged
        and not facts[:, CORRUPT].any()
        and stamps[0] != UNKNOWN
        and (np.diff(stamps) > 0).all()
        and first[0].pts == packets[0]
        and not first[0].interlaced_frame  # its fields may come in separate packets
        and (is_prepared or reordered or not decoder.codec.has_b_frames)  # else the stamps may be in file order
    )
    if not regular:
        return None
    clock = Clock(decoder)
    origin = clock.origin(clock.convert(int(stamps[0])))
    times = np.array([nanoseconds(clock.convert(stamp) - origin) for stamp in stamps.tolist()], np.int64)
    picture = Decoded(first[0], Display.of(decoder.stream, first[0]), VideoReformatter())
    return survey.index(picture, packets, times, np.empty(0, np.int64))


def _from_decoding(decoder: Decoder) -> VideoIndex:
    rows, reformatter = array("q"), VideoReformatter()
    survey, number = _Survey(decoder), 0
    for time, frame in timed_frames(decoder, survey.packets()):
        if not rows:
            first = Decoded(frame, Display.of(decoder.stream, frame), reformatter)
        number = number if frame.pts is None else frame.pts
        rows.extend((number, time, Decoded(frame, first.display, reformatter).checksum()))
    packets, times, checksums = np.frombuffer(rows, np.int64).reshape(-1, 3).T.copy()
    return survey.index(first, packets, times, checksums)
