"""What `t7port check` finds out about a dataset."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import median

from t7port.commands.check.rehearsal import Rehearsal
from t7port.config.clips import ClipOptions, LoaderOptions
from t7port.config.options import Options
from t7port.console import counted, progress, say
from t7port.data.annotations.entries import FRAMES, NO_LABEL, SECONDS, TRAINING, VALIDATION, Span
from t7port.data.background import recordings_among
from t7port.data.batches import Batch, batch_job, start_loaders
from t7port.data.dataset import SUBSETS, Dataset
from t7port.data.findings import noun_for
from t7port.data.plans import batched, training_clip
from t7port.data.samples import MISSING, Sample
from t7port.errors import InputError, VideoError
from t7port.outputs import Output
from t7port.tasks.task_queue import TaskQueue
from t7port.tasks.worker import report_progress
from t7port.torch7.random import Torch7RNG
from t7port.video import pictures
from t7port.video.crops import to_pictures
from t7port.video.opening import reopen
from t7port.video.source import VideoInfo

MOST_LISTED = 20
SHEET_CLIPS = 24
SLACK_SECONDS = 0.25  # people round the end of a video up


def inspect(options: Options, sheet: Output, thorough: bool) -> bool:
    """Print the findings and draw the sheet. True if nothing is wrong; what would stop `train` is raised."""
    with start_loaders(options) as queue:
        rehearsal = Rehearsal(options, queue)
        dataset, options = rehearsal.dataset, rehearsal.options
        dataset.require_any()
        videos = {video.path: video.scored.video for video in dataset.annotated}
        if os.path.abspath(sheet.path) in videos:
            raise InputError(f"{sheet.path}: is one of the inputs")
        say(f"{dataset.layout}: {dataset.summary()}")
        for note in dataset.notes:
            say(note)
        _print_classes(dataset)
        _print_lengths(dataset, list(videos.values()), options)
        bad = [f"{item.path}: {item.cause}" for item in dataset.left_out if item.cause != MISSING]
        trouble = {
            "missing": [item.path for item in dataset.left_out if item.cause == MISSING],
            "unreadable or empty": bad + _unreadable(list(videos.values()), thorough, queue),
            "segments past the end of their video": list(_past_the_end(dataset)),
            "overlapping segments with different labels": list(_overlaps(dataset)),
            "classes that are validated but never trained": _untrained(dataset),
            "held out, but seen in training": dataset.leaks,
        }
        for title, lines in trouble.items():
            _print_list(title, lines)
        rehearsal.finish()
        failures = _draw_sheet(dataset, options, queue, sheet)
        if failures:
            _print_list("sample clips that could not be read", failures)
    return not failures and not any(trouble.values())


def _print_list(title: str, lines: list[str]) -> None:
    say(f"{title}: {len(lines) or 'none'}")
    for line in lines[:MOST_LISTED]:
        say(f"  {line}")
    if len(lines) > MOST_LISTED:
        say(f"  and {len(lines) - MOST_LISTED:,} more")


def _print_classes(dataset: Dataset) -> None:
    subsets = [subset for subset in SUBSETS if dataset.videos[subset]]
    counts: Counter[tuple[str, int]] = Counter()
    for subset in subsets:
        for video in dataset.videos[subset]:
            counts.update((subset, sample.label) for sample in video.samples or [video.scored])
    names = dict(enumerate(dataset.labels))
    if any(label == NO_LABEL for _, label in counts):
        names[NO_LABEL] = "(no label)"
    width = max(map(len, [*names.values(), "class"]))
    say(f"\n{'class':{width}}" + "".join(f"{subset:>12}" for subset in subsets))
    for label, name in names.items():
        say(f"{name:{width}}" + "".join(f"{counts[subset, label]:>12,}" for subset in subsets))


def _print_lengths(dataset: Dataset, videos: list[VideoInfo], options: ClipOptions) -> None:
    say("")
    samples = [sample for video in dataset.annotated for sample in video.samples]
    frames = [sample.last - sample.first + 1 for sample in samples]
    seconds = [n / sample.video.fps for n, sample in zip(frames, samples) if sample.video.fps]
    noun = "segment" if any(n < s.video.n_frames for n, s in zip(frames, samples)) else noun_for(dataset.annotated)
    for unit, values in (("frames", frames), ("seconds", seconds)):
        if values:
            say(f"{noun} {unit}: shortest {min(values):.6g}, median {median(values):.6g}, longest {max(values):.6g}")
    if short := sum(n < options.clip_span for n in frames):
        say(f"{counted(short, noun)} shorter than a clip of {options.clip_span} frames, and so looped")
    if stale := sum(video.claimed_frames not in (None, video.n_frames) for video in videos):
        say(f"{counted(stale, 'n_frames file')} with a wrong count; only --legacy believes them")


def _describe(span: Span, labels: list[str]) -> str:
    if span.unit == FRAMES:
        return f"{labels[span.label]} at frames {span.start - 1:.0f} to {span.end - 1:.0f}"
    return f"{labels[span.label]} from {span.start:g} to {span.end:g} s"


def _past_the_end(dataset: Dataset) -> Iterator[str]:
    """Those of which a part remains. The others are left out, and listed as empty."""
    for path, videos in sorted(recordings_among(dataset.annotated).items()):
        info = videos[0].scored.video
        for span in (span for video in videos for span in video.entry.spans):
            if span.unit == FRAMES and span.end > max(info.n_frames, *info.frame_numbers[-1:]):
                yield f"{path}: {_describe(span, dataset.labels)}; it has {counted(info.n_frames, 'frame')}"
            elif span.unit == SECONDS and info.fps:
                with reopen(info) as source:
                    duration = source.seconds(info.n_frames)
                if span.end > duration + SLACK_SECONDS:
                    yield f"{path}: {_describe(span, dataset.labels)}; it ends at {duration:g} s"


def _overlaps(dataset: Dataset) -> Iterator[str]:
    for path, videos in sorted(recordings_among(dataset.annotated).items()):
        latest: dict[int, Span] = {}  # of each class, the segment that reaches furthest so far
        for span in sorted((span for video in videos for span in video.entry.spans), key=lambda span: span.start):
            latest = {label: other for label, other in latest.items() if other.end > span.start}
            for label, other in latest.items():
                if label != span.label:
                    yield f"{path}: {_describe(other, dataset.labels)} and {_describe(span, dataset.labels)}"
            latest[span.label] = max(span, latest.get(span.label, span), key=lambda span: span.end)


def _untrained(dataset: Dataset) -> list[str]:
    trained, held = ({sample.label for sample in dataset.samples(subset)} for subset in (TRAINING, VALIDATION))
    return [dataset.labels[label] for label in sorted(held - trained)] if trained else []


def _unreadable(videos: list[VideoInfo], thorough: bool, queue: TaskQueue) -> list[str]:
    found: list[str] = []

    def keep(errors: list[VideoError | None]) -> None:
        found.extend(str(error) for error in errors if error)
        bar.update(len(errors))

    with progress("reading", len(videos), "video") as bar:
        for group in batched(videos, 8):
            queue.addjob(partial(_try_reading, group, thorough), keep)
        queue.synchronize()
    return found


def _try_reading(videos: list[VideoInfo], thorough: bool) -> list[VideoError | None]:
    errors: list[VideoError | None] = []
    for video in videos:
        report_progress(video.path)
        n = video.n_frames
        # Reaching the middle of a file takes decoding, and a frame folder's does not.
        some = sorted({0, n // 2, n - 1}) if video.is_folder else [0]
        try:
            with reopen(video) as source:
                for _ in source.frames(range(n) if thorough else some[:n]):
                    report_progress()
            errors.append(None)
        except VideoError as error:
            errors.append(error)
    return errors


def _draw_sheet(dataset: Dataset, options: LoaderOptions, queue: TaskQueue, sheet: Output) -> list[str]:
    """Draw clips as training would crop them, taking the classes in turn. Returns why any could not be read."""
    by_class: dict[int, list[Sample]] = defaultdict(list)
    for subset in SUBSETS:
        for sample in dataset.samples(subset):
            by_class[sample.label].append(sample)
    turns = [by_class[c][i] for i in range(SHEET_CLIPS) for c in sorted(by_class) if i < len(by_class[c])]
    stream = Torch7RNG(1)
    plans = [training_clip(sample, stream.words(5).tolist(), options) for sample in turns[:SHEET_CLIPS]]
    batches: list[Batch] = []
    queue.addjob(batch_job(plans, options), batches.append)
    queue.synchronize()
    shown = []
    for i, clip in zip(batches[0].kept, batches[0].inputs):
        label = dataset.labels[plans[i].label] if plans[i].label != NO_LABEL else "(no label)"
        shown.append((to_pictures(clip), f"{label}: {os.path.basename(plans[i].video.path)}", pictures.WHITE))
    if shown:
        pictures.write_sheet(sheet.path, shown)
        sheet.record()
        say(f"sample clips: {os.path.abspath(sheet.path)}")
    return [str(error) for error in batches[0].failures]
