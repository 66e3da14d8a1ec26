"""When a player shows each frame of a video file."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av

from t7port.errors import VideoError
from t7port.video.decoder import Decoder

SECOND = 10**9  # in the nanoseconds that leave this module
FINE_SECOND = 10**15  # stamps are finer, so that the difference of two is rounded only once
MOST_REORDERED = 16  # no codec shows a frame further than this from its place in the file
# Streams that are made to be joined, such as MPEG-TS, may restart their clock. FFmpeg takes these jumps for that.
JUMP_BACK, JUMP_AHEAD = FINE_SECOND // 10, 10 * FINE_SECOND


class Clock:
    """Turns the timestamps of one pass over a file into stamps in `FINE_SECOND`s."""

    def __init__(self, decoder: Decoder) -> None:
        unit = (decoder.stream.time_base or Fraction(0)) * FINE_SECOND
        self._numerator, self._denominator = unit.numerator, unit.denominator
        self._interval = round(FINE_SECOND / (decoder.stream.guessed_rate or 25))
        self._may_restart = bool(decoder.container.format.flags & av.format.Flags.ts_discont.value)
        self._has_pts = decoder.kind != "avi"  # AVI only numbers its packets; FFmpeg guesses the rest
        audio = decoder.container.streams.audio
        self._audio_starts = [
            int(s.start_time * s.time_base * FINE_SECOND) for s in audio if s.start_time is not None and s.time_base
        ]
        self._shift = 0
        self._last: int | None = None

    def convert(self, ticks: int) -> int:
        return ticks * self._numerator // self._denominator

    def stamp(self, packet: av.Packet) -> int:
        """The time of the next packet in the file, on a clock that never restarts."""
        dts = packet.pts if packet.dts is None else packet.dts
        expected = 0 if self._last is None else self._last + self._interval
        if dts is None or not self._numerator:
            self._last = expected
            return expected
        decoded = self.convert(dts) + self._shift
        if self._may_restart and self._last is not None and not -JUMP_BACK <= decoded - self._last <= JUMP_AHEAD:
            self._shift += expected - decoded
            decoded = expected
        self._last = decoded
        if not self._has_pts or packet.pts is None:
            return decoded
        shown = self.convert(packet.pts) + self._shift
        if self._may_restart and not 0 <= shown - decoded <= JUMP_AHEAD:  # FFmpeg guessed it from across a jump
            return decoded + self._interval
        return shown

    def origin(self, first_frame: int) -> int:
        """Playing begins with the first frame, or with the sound if that comes earlier."""
        return min([first_frame, *self._audio_starts])


def nanoseconds(stamp: int) -> int:
    unit = FINE_SECOND // SECOND
    return min((stamp + unit // 2) // unit, 2**62)  # a damaged timestamp must still fit an array


def timed_frames(decoder: Decoder, packets: Iterable[av.Packet]) -> Iterator[tuple[int, av.VideoFrame]]:
    """A sequential decode, with each frame's time in nanoseconds."""
    clock, origin = Clock(decoder), None
    for stamp, frame in _in_display_order(decoder, packets, clock):
        if origin is None:
            origin = clock.origin(stamp)
        yield nanoseconds(stamp - origin), frame
    if origin is None:
        raise VideoError(decoder.path, "has no frame that can be decoded")
    if decoder.n_damaged > decoder.n_frames:
        raise VideoError(decoder.path, f"damaged: only {decoder.n_frames} of its frames can be decoded")


def _in_display_order(
    decoder: Decoder, packets: Iterable[av.Packet], clock: Clock
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Frames come out in display order, but some files stamp them in file order, so the stamps are sorted.

    A frame waits while the codec still holds a packet with an earlier stamp.
    """
    inside: dict[int | None, int] = {}  # stamps of the packets that have given no frame yet, by number
    waiting: deque[av.VideoFrame] = deque()
    stamps: list[int] = []
    latest = 0

    def take(frames: list[av.VideoFrame]) -> None:
        for frame in frames:
            waiting.append(frame)
            heapq.heappush(stamps, inside.pop(frame.pts, latest))

    for number, packet in enumerate(packets):
        latest = clock.stamp(packet)
        if not packet.is_discard:
            inside[number] = latest
        inside.pop(number - 2 * MOST_REORDERED, None)  # it will never give one
        take(decoder.decode(packet, number))
        while waiting and (not inside or min(inside.values()) >= stamps[0] or len(waiting) > MOST_REORDERED):
            yield heapq.heappop(stamps), waiting.popleft()
    take(decoder.decode(None))
    yield from zip(sorted(stamps), waiting)
