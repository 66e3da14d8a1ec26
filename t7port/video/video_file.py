"""Random access to the frames of a video file."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property

import av
from av.video.reformatter import VideoReformatter

from t7port.errors import VideoError
from t7port.video.clock import SECOND, timed_frames
from t7port.video.cursors import KeyCursor, Lost, Request, StartCursor
from t7port.video.decoded import Decoded, Display
from t7port.video.decoder import Decoder, blaming, mention_damage
from t7port.video.source import Source, VideoInfo
from t7port.video.video_index import VideoIndex, index_of, prepared_from

NEAR = 8  # frames that are quicker to decode than to start again at a key frame


class VideoFile(Source):
    def __init__(self, path: str) -> None:
        self.path = path
        self._reformatter = VideoReformatter()
        self._cursor: KeyCursor | StartCursor | None = None
        self._playing: Decoder | None = None

    @cached_property
    def index(self) -> VideoIndex:
        return index_of(self.path)

    def __len__(self) -> int:
        return len(self.index.packets)

    def describe(self) -> VideoInfo:
        mention_damage(self.path, self.index.n_damaged)
        return VideoInfo(self.path, len(self), self.index.fps, self.index.display.height * self.index.display.width)

    def seconds(self, position: int) -> float:
        times = self.index.nanoseconds
        if position < len(times):
            return int(times[position]) / SECOND
        # The last frame lasts as long as the one before it.
        return int(2 * times[-1] - times[max(len(times) - 2, 0)]) / SECOND

    @property
    def original_size(self) -> tuple[int, int] | None:
        # Playing needs no index, and making one might decode the file a second time.
        return prepared_from(self._playing)[0] if self._playing else self.index.original_size

    def is_current(self, video: VideoInfo) -> bool:
        return video.path == self.path and self.index is index_of(self.path)

    def pictures(self, wanted: Sequence[int]) -> Iterator[Decoded]:
        if len(wanted) == 0:
            return
        request = Request(wanted)
        try:
            with blaming(self.path):
                for position in wanted:
                    yield self._fetch(position, request)
        except BaseException:
            self.close()  # the cursor skipped frames on the strength of a request that was not finished
            raise

    def _fetch(self, position: int, request: Request) -> Decoded:
        index = self.index
        if position >= len(index.packets):
            raise VideoError(self.path, "has become shorter since it was scanned")
        if self._cursor is not None and self._cursor.position > position:
            self.close()
        if isinstance(self._cursor, StartCursor):
            return self._fetch_by_counting(self._cursor, position)
        try:
            if self._cursor is None or position > self._cursor.position + NEAR:
                key = int(index.key_frames.searchsorted(position, "right")) - 1
                key_frame = int(index.key_frames[key]) if key >= 0 else 0
                if self._cursor is None or key_frame > self._cursor.position + NEAR:
                    self.close()
                    self._cursor = KeyCursor(self.path, index, key if key_frame else None, self._reformatter)
            return self._cursor.fetch(position, request)
        except (Lost, av.FFmpegError):
            self.close()
            self._cursor = StartCursor(self.path, index, self._reformatter)
            return self._fetch_by_counting(self._cursor, position)

    def _fetch_by_counting(self, cursor: StartCursor, position: int) -> Decoded:
        known = max(self.index.n_damaged, cursor.decoder.n_damaged)
        picture = cursor.fetch(position)
        if cursor.decoder.n_damaged > known:
            mention_damage(self.path, cursor.decoder.n_damaged)
        return picture

    def timed_pictures(self) -> Iterator[tuple[float, Decoded]]:
        display = None
        with blaming(self.path), closing(Decoder(self.path)) as decoder:
            self._playing, start = decoder, prepared_from(decoder)[1]
            for time, frame in timed_frames(decoder, decoder.packets()):
                display = display or Display.of(decoder.stream, frame)
                yield (start + time) / SECOND, Decoded(frame, display, self._reformatter)
            mention_damage(self.path, decoder.n_damaged)

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.close()
            self._cursor = None
