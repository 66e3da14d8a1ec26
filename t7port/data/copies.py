"""Finding the videos that are copies or re-encodes of one another.

Equal digests are copies. Videos of one length that start with the same picture are suspects, and are
re-encodes if their sketches show the same motion. A shared backdrop is not enough, so footage in which
nothing moves is known only by its digest.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from t7port import cache
from t7port.console import progress
from t7port.data.groups import connected
from t7port.data.scan import PER_JOB, Scanned
from t7port.data.signatures import SKETCH_FRAMES, SKETCH_SIDE, sketch
from t7port.errors import VideoError
from t7port.tasks.task_queue import TaskQueue
from t7port.tasks.worker import report_progress
from t7port.video.opening import reopen

FRAME_SLACK, SECONDS_SLACK = 2, 0.15  # encoders drop or repeat a frame at the ends
THUMBNAIL_SLACK = 16  # levels of 255
LEAST_MOTION = 0.5  # root mean square, in levels; less is noise
LEAST_CORRELATION = 0.93  # different people who walk one path before one wall reach 0.91
MOST_RE_ENCODES = 12  # of one video; more are a staged scene that was repeated
ORDERINGS, NEIGHBOURS = 8, 4
ROWS_AT_ONCE = 4096

Positions = NDArray[np.intp]
Test = Callable[[Positions, Positions], NDArray[np.bool_]]


class Copies:
    """Among scanned videos. The byte copies are known at once, and `compare_suspects` adds the re-encodes."""

    def __init__(self, scanned: Mapping[str, Scanned]) -> None:
        first_with: dict[str, str] = {}
        self._pairs = []
        self._videos = []
        for path, found in scanned.items():
            if not found.video.n_frames:
                continue
            if (first := first_with.setdefault(found.signature.digest, path)) != path:
                self._pairs.append((first, path))
            elif found.signature.thumbnail:
                self._videos.append(found)
        self._frames = np.array([found.video.n_frames for found in self._videos])
        self._seconds = self._frames / np.array([found.video.fps or np.nan for found in self._videos])
        self.suspects: Positions = np.empty(0, np.intp)
        if len(self._videos) > 1:
            pixels = bytes.fromhex("".join(found.signature.thumbnail for found in self._videos))
            self._thumbnails = np.frombuffer(pixels, np.uint8).reshape(len(self._videos), -1).astype(np.int16)
            suspected = np.zeros(len(self._videos), bool)
            lengths = [self._frames, self._seconds]
            for a, b in _near_pairs(self._thumbnails, _contrast, lengths, self._start_alike):
                suspected[a] = suspected[b] = True
            self.suspects = np.flatnonzero(suspected)

    def originals(self) -> dict[str, str]:
        """Maps each video that has a copy to the one that stands for them all."""
        found = {}
        for members in connected(self._pairs):
            paths = [path for i in members for path in self._pairs[i]]
            found.update(dict.fromkeys(paths, min(paths)))
        return found

    def compare_suspects(self, queue: TaskQueue) -> None:
        sketches = self._sketches(queue)
        readable = np.array([i for i in self.suspects.tolist() if sketches[i]], np.intp)
        if len(readable) < 2:
            return
        rows = np.frombuffer(b"".join(sketches[i] for i in readable), np.uint8).reshape(len(readable), -1)

        def alike(a: Positions, b: Positions) -> NDArray[np.bool_]:
            same = self._start_alike(readable[a], readable[b])
            same[same] = _move_alike(_motion(rows[a[same]]), _motion(rows[b[same]]))
            return same

        found: set[tuple[int, int]] = set()
        for a, b in _near_pairs(rows, _motion, [self._frames[readable], self._seconds[readable]], alike):
            found.update(zip(readable[a].tolist(), readable[b].tolist()))
        pairs = sorted(found)
        for members in connected(pairs):
            paths = sorted({self._videos[i].video.path for member in members for i in pairs[member]})
            if len(paths) <= MOST_RE_ENCODES:
                self._pairs += [(paths[0], path) for path in paths[1:]]

    def _start_alike(self, a: Positions, b: Positions) -> NDArray[np.bool_]:
        same = np.abs(self._frames[a] - self._frames[b]) <= FRAME_SLACK
        same |= np.abs(self._seconds[a] - self._seconds[b]) <= SECONDS_SLACK
        # One value rules most pairs out, at a fraction of the cost of comparing them all.
        same &= np.abs(self._thumbnails[a, 0] - self._thumbnails[b, 0]) <= THUMBNAIL_SLACK
        same[same] = np.abs(self._thumbnails[a[same]] - self._thumbnails[b[same]]).max(axis=1) <= THUMBNAIL_SLACK
        return same

    def _sketches(self, queue: TaskQueue) -> dict[int, bytes]:
        suspects = self.suspects.tolist()
        found = {i: cache.load("sketch", self._videos[i].signature.digest) or b"" for i in suspects}
        fresh = [i for i in suspects if not found[i]]

        def keep(sketches: dict[int, bytes]) -> None:
            found.update(sketches)
            bar.update(len(sketches))

        with progress("looking for copies", len(fresh), "video") as bar:
            for start in range(0, len(fresh), PER_JOB):
                queue.addjob(partial(_draw, {i: self._videos[i] for i in fresh[start : start + PER_JOB]}), keep)
            queue.synchronize()
        return found


def _draw(videos: dict[int, Scanned]) -> dict[int, bytes]:
    sketches = {}
    for i, (video, signature) in videos.items():
        report_progress(video.path)
        try:
            with reopen(video) as source:
                sketches[i] = sketch(source, video)
            cache.store("sketch", signature.digest, sketches[i])
        except VideoError:
            sketches[i] = b""  # it is reported when its clips are read
    return sketches


def _contrast(thumbnails: NDArray[np.int16]) -> NDArray[np.float64]:
    """Less most of the brightness, which would otherwise put all dark pictures side by side."""
    return thumbnails - 0.9 * thumbnails.mean(axis=1, keepdims=True) - 0.1 * 127.5


def _motion(sketches: NDArray[np.uint8]) -> NDArray[np.float32]:
    """What is left without the backdrop, and without changes in the brightness of the whole picture."""
    frames = sketches.reshape(-1, SKETCH_FRAMES, SKETCH_SIDE**2).astype(np.float32)
    frames -= frames.mean(axis=1, keepdims=True)
    frames -= frames.mean(axis=2, keepdims=True)
    return frames.reshape(sketches.shape)


def _move_alike(a: NDArray[np.float32], b: NDArray[np.float32]) -> NDArray[np.bool_]:
    power_a, power_b = (a * a).mean(axis=1), (b * b).mean(axis=1)
    moving = np.minimum(power_a, power_b) >= LEAST_MOTION**2
    return moving & ((a * b).mean(axis=1) >= LEAST_CORRELATION * (power_a + power_b) / 2)


def _near_pairs(
    rows: np.ndarray, to_vectors: Callable[[np.ndarray], np.ndarray], lengths: list[np.ndarray], test: Test
) -> Iterator[tuple[Positions, Positions]]:
    """The pairs that pass `test`, out of those that are likely to.

    Comparing all pairs would take quadratic time. Instead the rows are sorted several times, by which side of
    some random planes they lie on (SimHash) and then by length, and each is compared with the next few.
    """
    planes = np.random.default_rng(0).standard_normal((rows.shape[1], ORDERINGS * 64), np.float32)
    chunks = (to_vectors(rows[start : start + ROWS_AT_ONCE]) for start in range(0, len(rows), ROWS_AT_ONCE))
    codes = np.concatenate([np.packbits(chunk.astype(np.float32) @ planes > 0, axis=1) for chunk in chunks])
    orders = [np.argsort(length, kind="stable") for length in lengths]
    for i, code in enumerate(codes.view(">u8").astype(np.uint64).T):
        by_length = orders[i % len(lengths)]
        orders.append(by_length[np.argsort(code[by_length], kind="stable")])
    for order in orders:
        for distance in range(1, NEIGHBOURS + 1):
            for start in range(0, len(order) - distance, ROWS_AT_ONCE):
                b = order[start + distance : start + distance + ROWS_AT_ONCE]
                a = order[start : start + len(b)]
                passed = test(a, b)
                yield a[passed], b[passed]
