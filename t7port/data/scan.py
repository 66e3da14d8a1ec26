"""Counting the frames of many videos, in parallel and only once."""

import json
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from t7port import cache
from t7port.console import notify, progress
from t7port.data.signatures import Signature, signature
from t7port.errors import VideoError
from t7port.tasks.allocator import without_collector
from t7port.tasks.task_queue import TaskQueue
from t7port.tasks.worker import report_progress
from t7port.video.frame_folder import SIDE_FILES
from t7port.video.names import has_video_suffix
from t7port.video.opening import open_lazily
from t7port.video.source import Naming, VideoInfo

PER_JOB = 8
MANY = 1000


class Scanned(NamedTuple):
    video: VideoInfo
    signature: Signature


Outcome = Scanned | str  # or why the video cannot be read


def scan(paths: list[str], root: str, queue: TaskQueue) -> dict[str, Outcome]:
    with without_collector():
        stored: dict[str, Any] = json.loads(cache.load("videos", root) or "{}")
        results: dict[str, Outcome] = {}
        stamps = {}
        for path in paths:
            known = stored.get(path)
            if known and known[0] == _stamp(path):
                _, digest, thumbnail, n_frames, fps, pixels, naming, *rest = known
                video = VideoInfo(path, n_frames, fps, pixels, naming and Naming(*naming), *rest)
                results[path] = Scanned(video, Signature(digest, thumbnail))
            else:
                stamps[path] = _stamp(path)
    if not stamps:
        return results

    def keep(described: dict[str, Outcome]) -> None:
        results.update(described)
        # Failures are not kept: mending a file's permissions does not change its stamp.
        for path, found in described.items():
            if isinstance(found, Scanned):
                stored[path] = [stamps[path], *found.signature, *found.video[1:]]
        bar.update(len(described))

    fresh = list(stamps)
    if len(fresh) >= MANY:  # the bar shows only on a terminal
        notify(f"scanning {len(fresh):,} videos; later runs will not need to")
    try:
        with progress("scanning", len(fresh), "video") as bar:
            for i in range(0, len(fresh), PER_JOB):
                queue.addjob(partial(_describe, fresh[i : i + PER_JOB]), keep)
            queue.synchronize()
    finally:
        cache.store("videos", root, json.dumps(stored).encode())
    return results


def _stamp(path: str) -> list[int]:
    try:
        stamp = cache.stamp(path)
    except OSError:
        return []
    if not has_video_suffix(path):
        # Rewriting a side file does not touch its folder's time.
        for name in SIDE_FILES:
            with suppress(OSError):
                stamp += cache.stamp(f"{path}/{name}")
    return stamp


def _describe(paths: list[str]) -> dict[str, Outcome]:
    described: dict[str, Outcome] = {}
    for path in paths:
        report_progress(path)
        try:
            with open_lazily(path) as source:
                video = source.describe()
                described[path] = Scanned(video, signature(source, video))
        except VideoError as error:
            described[path] = error.cause
    return described
