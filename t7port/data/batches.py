"""The job that workers run: plans in, a batch of clips out."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from t7port.config.clips import ClipOptions, LoaderOptions
from t7port.data.plans import ClipPlan
from t7port.errors import VideoError
from t7port.tasks.allocator import keep_freed_memory
from t7port.tasks.task_queue import TaskQueue
from t7port.tasks.worker import report_progress, shared_array
from t7port.video.compiled import fast_kernels
from t7port.video.crops import MEAN, Filler, RegionError
from t7port.video.opening import reopen
from t7port.video.source import Source, VideoInfo


class Batch(NamedTuple):
    inputs: NDArray[Any]  # B x 3 x T x H x W
    targets: NDArray[np.int64]
    kept: list[int]  # which of the plans these are
    failures: list[VideoError]


_open: list[Source] = []  # the last video stays open: the next job may go on where this one ended


def precision_of(options: ClipOptions) -> type[np.floating]:
    return np.float64 if options.precision == "fp64" else np.float32


def start_loaders(options: LoaderOptions) -> TaskQueue:
    """Start the workers. Do so early: what the parent has loaded by then is in each forked copy."""
    if precision_of(options) is np.float32:
        fast_kernels()  # compile them once, not in every worker
    init = [keep_freed_memory] if options.n_threads else []
    return TaskQueue(options.n_threads, *init, timeout=options.job_timeout, start_method=options.start_method or None)


def batch_job(plans: list[ClipPlan], options: LoaderOptions) -> Callable[[], Batch]:
    return partial(load_batch, plans, options.clip_shape, precision_of(options))


def load_batch(plans: list[ClipPlan], shape: tuple[int, int, int], dtype: type[np.floating]) -> Batch:
    """Clips of videos that fail are left out; nothing takes their place."""
    inputs = shared_array((len(plans), 3, *shape), dtype)
    kept: list[int] = []
    failures = []
    for _, group in groupby(range(len(plans)), lambda i: plans[i].video.path):
        pending = [list(group)]
        while pending:
            members = pending.pop(0)
            try:
                _load_clips([plans[i] for i in members], inputs[len(kept) :])
                kept += members
            except RegionError:
                raise  # the flag is at fault, not the video
            except VideoError as error:
                if len(members) > 1:  # one bad frame should cost only the clips that hold it
                    pending = [[member] for member in members]
                else:
                    failures.append(error)
    return Batch(inputs[: len(kept)], np.array([plans[i].label for i in kept], np.int64), kept, failures)


def _load_clips(plans: list[ClipPlan], clips: NDArray[Any]) -> None:
    """Clips of one video. Each frame is decoded once, however many of them show it."""
    report_progress(plans[0].video.path)
    source = _source(plans[0].video)
    uses = defaultdict(list)
    for plan, clip in zip(plans, clips):
        filler = Filler(plan.crop, clip, source)
        for t, position in enumerate(plan.frames):
            uses[position].append((filler, t))
    wanted = sorted(uses)
    if wanted:
        for picture, position in zip(source.pictures(wanted), wanted, strict=True):
            report_progress()
            for filler, t in uses[position]:
                filler.write(picture, t)
    for plan, clip in zip(plans, clips):
        _loop(clip, len(plan.frames))


def _loop(clip: NDArray[Any], length: int) -> None:
    """Fill a clip by repeating its first `length` frames; with none, make it black."""
    if length == 0:
        clip[:] = -MEAN[:, None, None, None]
        return
    for t in range(length, clip.shape[1]):
        clip[:, t] = clip[:, t - length]


def _source(video: VideoInfo) -> Source:
    if not _open or not _open[0].is_current(video):
        while _open:
            _open.pop().close()
        _open.append(reopen(video))
    return _open[0]
