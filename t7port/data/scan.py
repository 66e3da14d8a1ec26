"""Counting the frames of many videos, in parallel and only once."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

from t7port import cache
from t7port.console import notify, progress
from t7port.errors import VideoError
from t7port.tasks.task_queue import TaskQueue
from t7port.tasks.worker import report_progress
from t7port.video.frame_folder import SIDE_FILES
from t7port.video.opening import open_lazily
from t7port.video.source import Naming, VideoInfo

Scanned = VideoInfo | str  # or why it cannot be read
PER_JOB = 8
MANY = 1000


def scan(paths: list[str], root: str, queue: TaskQueue) -> dict[str, Scanned]:
    stored: dict[str, Any] = json.loads(cache.load("scan", root) or "{}")
    results: dict[str, Scanned] = {}
    stamps = {}
    for path in paths:
        known = stored.get(path)
        if known and known[0] == _stamp(path):
            n_frames, fps, pixels, naming, numbers, claimed = known[1:]
            results[path] = VideoInfo(path, n_frames, fps, pixels, naming and Naming(*naming), numbers, claimed)
        else:
            stamps[path] = _stamp(path)
    if not stamps:
        return results

    def keep(described: dict[str, Scanned]) -> None:
        results.update(described)
        # Failures are not kept: mending a file's permissions does not change its stamp.
        stored.update((path, [stamps[path], *v[1:]]) for path, v in described.items() if isinstance(v, VideoInfo))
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
        cache.store("scan", root, json.dumps(stored).encode())
    return results


def _stamp(path: str) -> list[int]:
    stamp = []
    # Rewriting a side file does not touch its folder's time.
    for part in (path, *(f"{path}/{name}" for name in SIDE_FILES)):
        with suppress(OSError):
            stamp += cache.stamp(part)
    return stamp


def _describe(paths: list[str]) -> dict[str, Scanned]:
    described: dict[str, Scanned] = {}
    for path in paths:
        report_progress(path)
        try:
            described[path] = open_lazily(path).describe()
        except VideoError as error:
            described[path] = error.cause
    return described
