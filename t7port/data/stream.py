"""The test's clips of a video that has not been scanned: one pass, constant memory."""

import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from t7port.config.clips import ClipOptions, LoaderOptions
from t7port.config.legacy import Rules
from t7port.data.batches import precision_of
from t7port.data.plans import Windows, scoring_crops
from t7port.errors import VideoError
from t7port.video.crops import Filler
from t7port.video.opening import open_lazily
from t7port.video.source import Picture, Source

AHEAD = 16  # clips that a reader may have ready
V = TypeVar("V", bound=str | NDArray[np.uint8] | Source)


class Clip(NamedTuple):
    """A clip and the stretch of the video that it stands for, which includes the frames that a stride skips."""

    views: NDArray[Any]  # V x 3 x T x H x W
    first: int  # frame, from 0
    last: int
    start: float  # seconds; NaN where there is no frame rate
    end: float
    middle: float  # when its central frames begin, of which there are as many as lie between two clips' starts


def clips_of(
    video: str | NDArray[np.uint8] | Source, options: ClipOptions, window: int = 0, step: int = 0, tile: bool = True
) -> Iterator[Clip]:
    """The clips that `scoring_clips` plans, or those of windows of another size.

    With `window`, each clip's frames are spread over that many frames. Clips begin `step` frames apart. With
    `tile`, the last one also stands for the frames at the end that are too few for another.
    """
    with open_lazily(video) as source:
        if options.spread_frames and not window:
            yield _spread_clip(source, options)
        else:
            yield from _sliding_clips(source, Windows.of(options, window, step or options.test_stride), options, tile)


class _Views:
    """Makes the crops of single frames, and joins them into clips."""

    def __init__(self, source: Source, options: ClipOptions) -> None:
        crops = scoring_crops(options)
        self.duration, height, width = options.clip_shape
        self._step = np.empty((len(crops), 3, 1, height, width), precision_of(options))
        self._fillers = [Filler(crop, view, source) for crop, view in zip(crops, self._step)]

    def of(self, picture: Picture) -> NDArray[Any]:
        for filler in self._fillers:
            filler.write(picture, 0)
        return self._step.copy()

    def join(self, steps: list[NDArray[Any]]) -> NDArray[Any]:
        """Too few steps repeat in a loop."""
        return np.concatenate([steps[t % len(steps)] for t in range(self.duration)], axis=2)


def _spread_clip(source: Source, options: ClipOptions) -> Clip:
    source.require_frames()
    views, offsets = _Views(source, options), Windows.of(options, len(source)).offsets
    wanted = sorted(set(offsets))
    steps = dict(zip(wanted, map(views.of, source.pictures(wanted)), strict=True))
    pixels = views.join([steps[offset] for offset in offsets])
    return Clip(pixels, 0, len(source) - 1, source.seconds(0), source.seconds(len(source)), source.seconds(0))


def _sliding_clips(source: Source, windows: Windows, options: ClipOptions, tile: bool) -> Iterator[Clip]:
    """Each frame is resized once, however many windows show it, and forgotten when none is left to do so."""
    views = _Views(source, options)
    shown = {offset % windows.step for offset in windows.offsets}
    steps: dict[int, NDArray[Any]] = {}
    times: dict[int, float] = {}

    def clip_at(first: int, last: int) -> Clip:
        pixels = views.join([steps[position] for position in windows.frames(first, last)])
        middle = first + max(min(windows.span, last - first + 1) - windows.step + 1, 0) // 2
        return Clip(pixels, first, last, times[first], times[last + 1], times[middle])

    first, previous = 0, 0.0  # where the next window starts, and the time of the frame before
    held: list[Clip] = []  # the latest clip waits until it is known whether it is the last
    for position, (time, picture) in enumerate(source.timed_pictures()):
        interval = time - previous  # the last frame is taken to last as long as the one before it
        previous = times[position] = time
        if position == first + windows.length:
            yield from held
            held = [clip_at(first, position - 1)]
            for passed in range(first, first + min(windows.step, windows.length + 1)):
                steps.pop(passed, None)
                times.pop(passed, None)
            first += windows.step
        if position < first:
            times.pop(position, None)
        elif position % windows.step in shown or position == 0:
            steps[position] = views.of(picture)
    times[position + 1] = time + interval
    for start in Rules(legacy=False).clip_starts(0, position, windows.span, windows.step)[first // windows.step :]:
        held.append(clip_at(start, min(start + windows.length - 1, position)))
    if tile and windows.step <= windows.length:
        held[-1] = held[-1]._replace(last=position, end=time + interval)
    yield from held


def read_ahead(
    videos: Sequence[V], options: LoaderOptions, window: int = 0, step: int = 0, tile: bool = True
) -> Iterator[tuple[V, Clip | VideoError | None]]:
    """Each video's `clips_of`, then None, or the error that ended it. The next videos are decoded meanwhile.

    Threads are enough: the decoders and the resize run outside the interpreter's lock.
    """
    stopped = threading.Event()

    def read(video: V, ready: queue.Queue[Any]) -> None:
        try:
            for clip in clips_of(video, options, window, step, tile):
                ready.put(clip)
                if stopped.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    readers: deque[tuple[V, queue.Queue[Any], threading.Thread]] = deque()
    waiting = deque(videos)
    try:
        while readers or waiting:
            while waiting and len(readers) < max(options.n_threads, 1):
                video, ready = waiting.popleft(), queue.Queue[Any](max(AHEAD // options.test_crops, 2))
                readers.append((video, ready, threading.Thread(target=read, args=(video, ready), daemon=True)))
                readers[-1][2].start()
            item = readers[0][1].get()
            if not isinstance(item, Clip | VideoError | None):
                raise item
            yield readers[0][0], item
            if not isinstance(item, Clip):
                readers.popleft()
    finally:
        stopped.set()
        for _, ready, thread in readers:
            while not ready.empty():
                ready.get()
            thread.join()
