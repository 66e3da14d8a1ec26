"""Annotated recordings with their segments in seconds, against which events are scored."""

import os
from collections import defaultdict
from pathlib import PurePath
from typing import NamedTuple

from t7port.data.annotations import read_annotation
from t7port.data.annotations.entries import FRAMES, NO_LABEL, SECONDS, Span, without_suffix
from t7port.data.background import recordings_among, stretches_by_subset
from t7port.data.dataset import Dataset
from t7port.errors import InputError
from t7port.video.opening import open_lazily
from t7port.video.source import Source


class Segment(NamedTuple):
    label: str
    start: float
    end: float


class Recording(NamedTuple):
    """The stretch of a file that belongs to a subset: all of it, unless it was split by time."""

    path: str
    start: float
    end: float
    segments: list[Segment]  # in order of time, without the background


def dataset_recordings(dataset: Dataset, subset: str) -> list[Recording]:
    """Frame folders without a frame rate have no seconds, and are left out."""
    recordings = []
    for path, videos in sorted(recordings_among(dataset.annotated).items()):
        stretches = [
            part for own, part in stretches_by_subset(videos, dataset.held_out_frames.get(path)) if own == subset
        ]
        if not stretches or not videos[0].scored.video.fps:
            continue
        spans = [span for video in videos if video.entry.subset == subset for span in video.entry.spans]
        with open_lazily(path) as source:
            segments = sorted((_segment(span, dataset.labels, source) for span in spans), key=lambda s: s.start)
            for first, last in sorted(stretches):
                start, end = source.seconds(first - 1), source.seconds(last)
                inside = (Segment(s.label, max(s.start, start), min(s.end, end)) for s in segments)
                kept = [s for s in inside if s.start < s.end and s.label != dataset.background]
                recordings.append(Recording(path, start, end, kept))
    return recordings


def table_recordings(table: str, video_paths: list[str], columns: str = "") -> dict[str, list[Segment]]:
    """The segments that an annotation gives each of these videos. One that it does not mention is absent.

    A row means the video whose path ends most like the row's.
    """
    annotation = read_annotation([table], columns=columns)
    spans_by_name: dict[str, list[Span]] = defaultdict(list)
    for entry in annotation.entries:
        spans_by_name[entry.name] += [span for span in entry.spans if span.label != NO_LABEL]
    names_by_stem = defaultdict(list)
    for name in spans_by_name:
        names_by_stem[_steps(name)[0]].append(name)
    steps_of = {path: _steps(os.path.abspath(path)) for path in video_paths}
    namesakes = defaultdict(list)
    for steps in steps_of.values():
        namesakes[steps[0]].append(steps)
    found = {}
    for path, steps in steps_of.items():
        likeness = {name: _shared_steps(_steps(name), steps) for name in names_by_stem[steps[0]]}
        most = max(likeness.values(), default=0)
        best = [name for name in likeness if likeness[name] == most]
        if len({_steps(name) for name in best}) > 1:
            raise InputError(f"{table}: both {best[0]} and {best[1]} could mean {path}")
        rivals = namesakes[steps[0]]
        if best and all(_shared_steps(_steps(best[0]), rival) <= most for rival in rivals):
            with open_lazily(path) as source:
                segments = [_segment(span, annotation.labels, source) for name in best for span in spans_by_name[name]]
            found[path] = sorted((s for s in segments if s.start < s.end), key=lambda s: s.start)
    return found


def _steps(path: str) -> tuple[str, ...]:
    """From the file's name upwards."""
    return PurePath(without_suffix(path).casefold()).parts[::-1] or ("",)


def _shared_steps(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def _segment(span: Span, labels: list[str], source: Source) -> Segment:
    if span.unit == SECONDS:
        return Segment(labels[span.label], span.start, span.end)
    first, last = (int(span.start), int(span.end)) if span.unit == FRAMES else (1, len(source))
    start, end = (source.seconds(min(max(position, 0), len(source))) for position in (first - 1, last))
    return Segment(labels[span.label], start, end)
