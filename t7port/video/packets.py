"""Reading a video's packets straight from their places in the file.

Opening a container means parsing its table of all packets, which for hours of video takes longer than
decoding a clip. The index already knows where each packet lies, and what the codec has to be told.
"""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from t7port.tasks.worker import report_progress
from t7port.video.decoder import SELF_DESCRIBING, Decoder, limit

# Codecs that need nothing from the container but `CodecSettings`.
SELF_CONTAINED = ("h264", "hevc", "vp9", "libdav1d", "mpeg4", "mpeg2video", "mpeg1video")
LONGEST_HEADER = 16  # Matroska's position of a packet is that of a small header in front of it


class CodecSettings(NamedTuple):
    name: str
    extradata: str  # in hexadecimal
    tag: str
    width: int
    height: int
    colorspace: int
    color_range: int

    @classmethod
    def of(cls, codec: Any) -> "CodecSettings":
        extradata = (codec.extradata or b"").hex()
        tag = codec.codec_tag if codec.name == "mpeg4" else ""  # by its tag, the codec knows an encoder's quirks
        return cls(codec.name, extradata, tag, codec.width, codec.height, codec.colorspace, codec.color_range)

    def open(self) -> Any:
        codec: Any = av.CodecContext.create(self.name, "r")
        limit(codec)
        codec.width, codec.height = self.width, self.height
        codec.colorspace, codec.color_range = self.colorspace, self.color_range
        if self.extradata:
            codec.extradata = bytes.fromhex(self.extradata)
        if self.tag:
            codec.codec_tag = self.tag
        return codec


class PlaceFinder:
    """Watches the packets of a file go by, to learn whether they can be read without the container."""

    def __init__(self, decoder: Decoder) -> None:
        self.path = decoder.path
        self._headers: set[int] = set()  # bytes between a packet's position and its data; -1 if not found
        self._may_change = decoder.kind != "avi"  # which has no way to give the codec new settings
        self.settings: CodecSettings | None = None
        if decoder.kind in SELF_DESCRIBING and decoder.codec.name in SELF_CONTAINED:
            try:
                self.settings = CodecSettings.of(decoder.codec)
            except UnicodeDecodeError:  # a tag that is not text
                self.settings = None

    def see(self, packet: av.Packet, number: int) -> None:
        if self.settings is None:
            return
        if packet.pos is None or (self._may_change and packet.has_sidedata("new_extradata")):
            self.settings = None
        elif number < 4 or number % 256 == 0:
            with open(self.path, "rb", 0) as file:
                self._headers.add(os.pread(file.fileno(), LONGEST_HEADER + packet.size, packet.pos).find(bytes(packet)))

    def places(self, positions: NDArray[np.int64], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Rows of offset and size, one a packet, or none if the container is needed."""
        if self.settings is None or len(self._headers) != 1 or -1 in self._headers:
            return np.empty((0, 2), np.int64)
        return np.stack([positions + min(self._headers), sizes], axis=1)


def read_packets(descriptor: int, places: NDArray[np.int64], first: int) -> Iterator[av.Packet]:
    for start in range(first, len(places), 32):
        report_progress()
        for offset, size in places[start : start + 32].tolist():
            packet: Any = av.Packet(size)  # FFmpeg's own buffer has the padding that codecs read into
            if os.preadv(descriptor, [packet], offset) < size:
                return
            yield packet


def is_well_framed(packet: av.Packet, length_size: int) -> bool:
    """In MP4 and Matroska, an H.264 or HEVC packet is a series of units, each led by its length."""
    data, at = memoryview(packet), 0
    while at + length_size < len(data):
        length = int.from_bytes(data[at : at + length_size])
        if length == 0 or data[at + length_size] & 0x80:  # a unit's first bit is always 0
            return False
        at += length_size + length
    return at == len(data)


def length_size(codec: Any) -> int:
    """How many bytes those lengths take, or 0 for any other kind of packet."""
    place, extradata = {"h264": 4, "hevc": 21}.get(codec.name), codec.extradata or b""
    return (extradata[place] & 3) + 1 if place and len(extradata) > place and extradata[0] == 1 else 0
