"""A network applied to every clip of videos that are decoded once, from start to end."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from t7port.config.clips import LoaderOptions
from t7port.console import progress
from t7port.data.stream import Clip, read_ahead
from t7port.errors import VideoError
from t7port.runtime.hardware import Hardware
from t7port.video.opening import stated_duration
from t7port.video.source import Source

BATCH = 32
LONG_VIDEO = 64  # clips after which a video gets a progress bar of its own

Video = str | Source
Forward = Callable[[NDArray[Any]], NDArray[np.float32]]  # from a batch of clips to a row of outputs for each
Scored = tuple[Clip, NDArray[np.float32]]  # a clip, less its pixels, and a row of outputs for each of its views
_Item = Scored | VideoError | None  # None is a video's end


def forward_on(hardware: Hardware, network: nn.Module) -> Forward:
    return lambda clips: hardware.evaluate(network, hardware.put(clips)).float().numpy()


def output_labels(labels: list[str], n_outputs: int) -> list[str]:
    """A name for each of a network's outputs, of which there may be more than labels."""
    return [*labels, *(f"class {c}" for c in range(len(labels), n_outputs))]


def name_of(video: Video) -> str:
    return video if isinstance(video, str) else video.path


def score_videos(
    videos: Sequence[Video], options: LoaderOptions, forward: Forward, window: int = 0, step: int = 0, tile: bool = True
) -> Iterator[tuple[str, Iterator[Scored]]]:
    """Each video's name and scored clips. Going through the clips raises `VideoError` if it cannot be read.

    `window`, `step` and `tile` place the clips, as in `stream.clips_of`.
    """
    clips: Any = read_ahead(videos, options, window, step, tile)
    with closing(clips):
        items = _in_batches((item for _, item in clips), forward, options.test_batch_size or BATCH)
        for video in progress("videos", len(videos), "video", items=videos) if len(videos) > 1 else videos:
            own = _until_end(items)
            yield name_of(video), _with_progress(video, own)
            for _ in own:  # what the caller left must not be taken for the next video's
                pass


def _in_batches(items: Iterator[Clip | VideoError | None], forward: Forward, size: int) -> Iterator[_Item]:
    """Batches run across videos, so that short ones fill them too."""

    def scored(held: list[Clip | VideoError | None]) -> Iterator[_Item]:
        views = [item.views for item in held if isinstance(item, Clip)]
        outputs = iter(np.split(forward(np.concatenate(views)), len(views)) if views else ())
        for item in held:
            yield (item._replace(views=np.empty(0)), next(outputs)) if isinstance(item, Clip) else item

    held, n_views = [], 0
    for item in items:
        held.append(item)
        if isinstance(item, Clip):
            n_views += len(item.views)
        if n_views >= size:
            yield from scored(held)
            held, n_views = [], 0
    yield from scored(held)


def _until_end(items: Iterator[_Item]) -> Iterator[Scored | VideoError]:
    for item in items:
        if item is None:
            return
        yield item
        if isinstance(item, VideoError):
            return


def _with_progress(video: Video, items: Iterator[Scored | VideoError]) -> Iterator[Scored]:
    with ExitStack() as stack:
        for count, item in enumerate(items):
            if isinstance(item, VideoError):
                raise item
            seconds = item[0].end
            if count >= LONG_VIDEO and not math.isnan(seconds):
                if count == LONG_VIDEO:
                    total = math.ceil(stated_duration(video)) or None
                    bar = stack.enter_context(progress(name_of(video), total, "s", int(seconds)))
                bar.update(int(seconds) - bar.n)
            yield item
