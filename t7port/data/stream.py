"""The test's clips of a video that has not been scanned: one pass, constant memory."""

import math
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.config.options import Options
from t7port.data.batches import loop, precision_of
from t7port.data.plans import scoring_step
from t7port.errors import VideoError
from t7port.video.crops import Filler, views
from t7port.video.opening import open_lazily

AHEAD = 16  # clips that a reader may have ready


class Clip(NamedTuple):
    views: NDArray[Any]  # V x 3 x T x H x W
    first: int  # frame, from 0
    last: int
    start: float  # seconds; NaN for a frame folder without `fps`
    end: float


def clips_of(path: str, options: Options) -> Iterator[Clip]:
    """The same clips as `scoring_clips` plans."""
    crops, step, span, stride = (
        views(options.test_crops),
        scoring_step(options),
        options.clip_span,
        options.frame_stride,
    )
    duration, height, width = options.clip_shape
    begun: deque[tuple[int, float, NDArray[Any]]] = deque()
    complete, position, time, interval = 0, -1, math.nan, 0.0
    for position, (now, frame) in enumerate(open_lazily(path).play()):
        interval, time = (now - time if position else 0.0), now
        if position % step == 0:
            begun.append((position, time, np.empty((len(crops), 3, duration, height, width), precision_of(options))))
        drawn = None
        for first, _, clip in begun:
            t, between = divmod(position - first, stride)
            if between:
                continue
            if drawn is None:
                for crop, view in zip(crops, clip):
                    Filler(crop, view).write(frame, t)
                drawn = clip[:, :, t]
            else:
                clip[:, :, t] = drawn
        if begun and position - begun[0][0] == span - 1:
            first, start, clip = begun.popleft()
            complete += 1
            yield Clip(clip, first, position, start, time + interval)
    if not complete:
        _, start, clip = begun[0]
        for view in clip:
            loop(view, position // stride + 1)
        yield Clip(clip, 0, position, start, time + interval)


def read_ahead(paths: Sequence[str], options: Options) -> Iterator[tuple[str, Clip | VideoError | None]]:
    """Each video's clips, then None, or the error that ended it. The next videos are decoded meanwhile.

    Threads are enough: the decoders and the resize run outside the interpreter's lock.
    """
    stopped = threading.Event()

    def read(path: str, ready: queue.Queue[Any]) -> None:
        try:
            for clip in clips_of(path, options):
                ready.put(clip)
                if stopped.is_set():
                    return
            ready.put(None)
        except Exception as error:
            ready.put(error)

    readers: deque[tuple[str, queue.Queue[Any], threading.Thread]] = deque()
    waiting = deque(paths)
    try:
        while readers or waiting:
            while waiting and len(readers) < max(options.n_threads, 1):
                path, ready = waiting.popleft(), queue.Queue[Any](max(AHEAD // options.test_crops, 2))
                readers.append((path, ready, threading.Thread(target=read, args=(path, ready), daemon=True)))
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
