"""What `t7port check` finds out about a dataset."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median

from t7port.config.options import Options
from t7port.console import counted, progress, say
from t7port.data.annotations.entries import NO_LABEL, TRAINING, VALIDATION
from t7port.data.batches import Batch, batch_job, start_loaders
from t7port.data.dataset import MISSING, SUBSETS, Dataset, Sample, annotation_for, load_dataset
from t7port.data.plans import batched, training_clip
from t7port.errors import VideoError
from t7port.tasks.task_queue import TaskQueue
from t7port.tasks.worker import report_progress
from t7port.torch7.random import Torch7RNG
from t7port.video import pictures
from t7port.video.crops import to_pictures
from t7port.video.opening import reopen
from t7port.video.source import VideoInfo

MOST_LISTED = 20
SHEET_CLIPS = 24


def inspect(options: Options, sheet: str, thorough: bool) -> bool:
    """Print the findings and draw the sheet. True if nothing is wrong."""
    with start_loaders(options) as queue:
        dataset = load_dataset(options, annotation_for(options), SUBSETS, queue)
        videos = {v.scored.video.path: v.scored.video for subset in dataset.videos.values() for v in subset}
        dataset.require_any()
        say(f"{dataset.layout}: {dataset.summary()}")
        _print_classes(dataset)
        _print_lengths(list(videos.values()), options)
        bad = [f"{item.path}: {item.cause}" for item in dataset.left_out if item.cause != MISSING]
        digests = _look_inside(list(videos.values()), thorough, queue, bad)
        trouble = {
            "missing": [item.path for item in dataset.left_out if item.cause == MISSING],
            "unreadable": bad,
            "in both training and validation": list(_leaks(dataset, digests)),
        }
        for title, lines in trouble.items():
            say(f"{title}: {len(lines) or 'none'}")
            for line in lines[:MOST_LISTED] + [f"and {len(lines) - MOST_LISTED:,} more"] * (len(lines) > MOST_LISTED):
                say(f"  {line}")
        _draw_sheet(dataset, options, queue, sheet)
    return not any(trouble.values())


def _print_classes(dataset: Dataset) -> None:
    subsets = [subset for subset in SUBSETS if dataset.videos[subset]]
    counts = Counter((s, c) for s in subsets for video in dataset.videos[s] for c in video.labels or {NO_LABEL})
    names = dict(enumerate(dataset.labels)) | (
        {NO_LABEL: "(no label)"} if any(c == NO_LABEL for _, c in counts) else {}
    )
    width = max(map(len, [*names.values(), "class"]))
    say(f"\n{'class':{width}}" + "".join(f"{subset:>12}" for subset in subsets))
    for c, name in names.items():
        say(f"{name:{width}}" + "".join(f"{counts[subset, c]:>12,}" for subset in subsets))


def _print_lengths(videos: list[VideoInfo], options: Options) -> None:
    say("")
    lengths: dict[str, list[float]] = {
        "frames": [v.n_frames for v in videos],
        "seconds": [v.n_frames / v.fps for v in videos if v.fps],
    }
    for unit, values in lengths.items():
        if values:
            say(f"{unit}: shortest {min(values):.6g}, median {median(values):.6g}, longest {max(values):.6g}")
    if short := sum(video.n_frames < options.clip_span for video in videos):
        say(f"{counted(short, 'video')} shorter than a clip of {options.clip_span} frames, and so looped")
    if stale := sum(video.claimed_frames not in (None, video.n_frames) for video in videos):
        say(f"{counted(stale, 'n_frames file')} with a wrong count; only --legacy believes them")


def _look_inside(videos: list[VideoInfo], thorough: bool, queue: TaskQueue, bad: list[str]) -> dict[str, str]:
    digests = {}

    def keep(found: dict[str, str | VideoError]) -> None:
        for path, outcome in found.items():
            if isinstance(outcome, VideoError):
                bad.append(str(outcome))
            else:
                digests[path] = outcome
        bar.update(len(found))

    with progress("reading", len(videos), "video") as bar:
        for group in batched(videos, 8):
            queue.addjob(partial(_digests, group, thorough), keep)
        queue.synchronize()
    return digests


def _digests(videos: list[VideoInfo], thorough: bool) -> dict[str, str | VideoError]:
    """The same for copies of a video: a hash of its length and of its first, middle and last frames or bytes."""
    found: dict[str, str | VideoError] = {}
    for video in videos:
        report_progress(video.path)
        digest, n = hashlib.sha256(b"%d" % video.n_frames), video.n_frames
        try:
            with reopen(video) as source:
                if thorough or video.is_folder:
                    wanted = range(n) if thorough else sorted({0, n // 2, n - 1})[:n]
                    for frame in source.frames(wanted):
                        report_progress()
                        digest.update(frame.data if video.is_folder else b"")
            if not video.is_folder:
                with open(video.path, "rb") as file:
                    for part in (0, 0.5, 0.9):
                        file.seek(int(os.path.getsize(video.path) * part))
                        digest.update(file.read(1 << 16))
            found[video.path] = digest.hexdigest()
        except VideoError as error:
            found[video.path] = error
    return found


def _leaks(dataset: Dataset, digests: dict[str, str]) -> Iterator[str]:
    trained = {digests.get(v.scored.video.path): v.scored.video.path for v in dataset.videos[TRAINING]}
    for path in dict.fromkeys(video.scored.video.path for video in dataset.videos[VALIDATION]):
        if path in digests and (twin := trained.get(digests[path])):
            yield path if twin == path else f"{path} is a copy of {twin}"


def _draw_sheet(dataset: Dataset, options: Options, queue: TaskQueue, path: str) -> None:
    """Clips as training would crop them, taking the classes in turn."""
    by_class: dict[int, list[Sample]] = defaultdict(list)
    for subset in SUBSETS:
        for sample in dataset.samples(subset):
            by_class[sample.label].append(sample)
    turns = [by_class[c][i] for i in range(SHEET_CLIPS) for c in sorted(by_class) if i < len(by_class[c])]
    stream = Torch7RNG(1)
    plans = [training_clip(sample, stream.words(5).tolist(), options) for sample in turns[:SHEET_CLIPS]]

    def draw(batch: Batch) -> None:
        shown = []
        for i, clip in zip(batch.kept, batch.inputs):
            label = dataset.labels[plans[i].label] if plans[i].label != NO_LABEL else "(no label)"
            shown.append((to_pictures(clip), f"{label}: {os.path.basename(plans[i].video.path)}", pictures.WHITE))
        if shown:
            pictures.write_sheet(path, shown)
            say(f"sample clips: {os.path.abspath(path)}")

    queue.addjob(batch_job(plans, options), draw)
    queue.synchronize()
