"""From flags to the samples of each subset, in the Lua's order."""

import csv
import io
import os
import zlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from t7port.config.options import Options
from t7port.console import counted
from t7port.data import segments
from t7port.data.annotations import read_annotation, without_collector
from t7port.data.annotations.entries import (
    NO_LABEL,
    TESTING,
    TRAINING,
    UNASSIGNED,
    VALIDATION,
    Annotation,
    Entry,
    assign_subsets,
)
from t7port.data.annotations.folders import describe_layout, read_folders
from t7port.data.locate import Locator
from t7port.data.scan import Scanned, scan
from t7port.errors import InputError, VideoError
from t7port.files import spreadsheet_text
from t7port.tasks.task_queue import TaskQueue
from t7port.torch7.key_order import pairs_order
from t7port.video.source import VideoInfo

SUBSETS = (TRAINING, VALIDATION, TESTING)
SPLIT_FILE = "split.json"
MISSING = "missing"


class Sample(NamedTuple):
    """Frames `first` .. `last` of a video, counted from 1."""

    video: VideoInfo
    first: int
    last: int
    label: int


class Video(NamedTuple):
    """A usable entry of the annotation."""

    key: str  # in the results
    entry: Entry
    scored: Sample  # what the test looks at
    samples: list[Sample]

    @property
    def labels(self) -> set[int]:
        return {span.label for span in self.entry.spans} - {NO_LABEL}


class LeftOut(NamedTuple):
    path: str
    subset: str
    cause: str


@dataclass
class Dataset:
    root: str
    layout: str
    labels: list[str]
    listed: Counter[str]  # entries of the annotation, by subset
    split: Annotation | None  # with the subsets filled in, if they had to be chosen here
    videos: dict[str, list[Video]] = field(default_factory=dict)
    left_out: list[LeftOut] = field(default_factory=list)

    def samples(self, subset: str) -> list[Sample]:
        return [sample for video in self.videos.get(subset, ()) for sample in video.samples]

    def summary(self) -> str:
        parts = [counted(len(videos), f"{subset} video") for subset, videos in self.videos.items()]
        text = f"{counted(len(self.labels), 'class')}; {', '.join(parts)}"
        missing = sum(item.cause == MISSING for item in self.left_out)
        if self.left_out:
            text += f"; left out: {missing:,} missing, {len(self.left_out) - missing:,} unreadable or empty"
        return text

    @cached_property
    def fingerprint(self) -> int:
        """Differs if the training samples do."""
        described = ((v.entry.key, s.first, s.last, s.label) for v in self.videos.get(TRAINING, ()) for s in v.samples)
        return zlib.crc32(ascii(list(described)).encode())

    def relabel(self, labels: list[str]) -> None:
        """Number the classes as `labels` does. It must have them all."""
        numbers = {name: number for number, name in enumerate(labels)}
        new = {NO_LABEL: NO_LABEL, **{old: numbers[name] for old, name in enumerate(self.labels)}}
        for videos in self.videos.values():
            for i, (key, entry, scored, samples) in enumerate(videos):
                entry = entry._replace(spans=tuple(span._replace(label=new[span.label]) for span in entry.spans))
                scored, *samples = (sample._replace(label=new[sample.label]) for sample in (scored, *samples))
                videos[i] = Video(key, entry, scored, samples)
        self.labels = labels

    def require_any(self) -> None:
        if not any(self.videos.values()):
            self.require(next(iter(self.listed)))

    def require(self, subset: str) -> None:
        if any(video.samples or subset != TRAINING for video in self.videos[subset]):
            return
        failures = [item for item in self.left_out if item.subset == subset]
        if not failures:
            others = ", ".join(f"{count:,} for {name}" for name, count in self.listed.items())
            raise InputError(f"{self.root}: there are no {subset} videos (the annotation has {others})")
        example = next((item for item in failures if item.cause != MISSING), failures[0])
        raise InputError(
            f"{self.root}: none of the {counted(self.listed[subset], subset + ' video')} can be used. "
            f"Tried {example.path} ({example.cause}). {describe_layout(self.root)}"
        )


def left_out_table(items: Iterable[LeftOut], header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows([LeftOut._fields] * header + [tuple(map(spreadsheet_text, item)) for item in items])
    return text.getvalue()


def tested_subset(options: Options) -> str:
    return VALIDATION if options.test_subset == "val" else TESTING


def annotation_for(options: Options) -> Annotation:
    if not options.video_path:
        raise InputError("--video_path is needed: the folder that holds the videos")
    if not os.path.isdir(options.video_path):
        raise InputError(f"{options.video_path}: no such folder (--video_path)")
    if not options.annotation_paths:
        return read_folders(options.video_path, options.result_path)
    annotation = read_annotation(options.annotation_paths, options.split, options.legacy)
    if options.dataset and annotation.layout in ("kinetics", "activitynet") and annotation.layout != options.dataset:
        raise InputError(
            f"{options.annotation_paths[0]}: is in the {annotation.layout} format, not --dataset {options.dataset}"
        )
    return annotation


def load_dataset(options: Options, annotation: Annotation, subsets: Collection[str], queue: TaskQueue) -> Dataset:
    with without_collector():
        split = _chosen_split(annotation.entries, options)
        entries = split or annotation.entries
        listed = Counter(entry.subset for entry in entries)
        chosen = replace(annotation, entries=split) if split else None
        dataset = Dataset(options.video_path, annotation.layout, annotation.labels, listed, chosen)
        dataset.videos = {subset: [] for subset in SUBSETS if subset in subsets}
        entries = [entries[i] for i in pairs_order([entry.key for entry in entries]) if entries[i].subset in subsets]
        # Where the Lua would have found nothing, it left the video out; looking further would shift its draws.
        locator = Locator(options.video_path, options.legacy and annotation.layout in ("kinetics", "activitynet"))
        paths = [locator.find(entry, _label_name(entry, annotation)) for entry in entries]
    scanned = scan(list(dict.fromkeys(filter(None, paths))), options.video_path, queue)
    with without_collector():
        for entry, path in zip(entries, paths):
            if path is None:
                dataset.left_out.append(LeftOut(locator.first_guess(entry), entry.subset, MISSING))
            else:
                _add(dataset, entry, path, scanned[path], options)
    return dataset


def _label_name(entry: Entry, annotation: Annotation) -> str | None:
    return annotation.labels[entry.spans[0].label] if entry.spans and entry.spans[0].label != NO_LABEL else None


def _chosen_split(entries: list[Entry], options: Options) -> list[Entry]:
    """Choose a validation set where the annotation has none, keeping to that of any run being built on."""
    if all(entry.subset != UNASSIGNED for entry in entries):
        return []
    earlier: dict[str, str] = {}
    for path in filter(None, (options.premodel_path, options.continue_from, options.result_path)):
        folder = os.path.dirname(path) if os.path.isfile(path) or path.endswith(".pt") else path
        run = Path(folder.removesuffix("/checkpoints"))
        if (run / SPLIT_FILE).is_file() and (run / "opts.json").is_file():
            earlier.update((entry.key, entry.subset) for entry in read_annotation([str(run / SPLIT_FILE)]).entries)
    return assign_subsets(entries, options.val_fraction, earlier)


def _add(dataset: Dataset, entry: Entry, path: str, video: Scanned, options: Options) -> None:
    if isinstance(video, str):
        dataset.left_out.append(LeftOut(path, entry.subset, video))
        return
    rules, samples, causes = options.rules, [], []
    for span in entry.spans:
        try:
            samples.append(Sample(video, *segments.frames_of(span, entry, video, rules), span.label))
        except VideoError as error:
            causes.append(error.cause)
    scored = samples[0] if samples else None
    if dataset.layout == "activitynet":  # tested as a whole, whatever its segments are
        try:
            scored = Sample(video, *segments.whole(video, rules, counted=False), NO_LABEL)
        except VideoError as error:
            causes.append(error.cause)
            scored = scored and Sample(video, 1, 0, NO_LABEL)
    dataset.left_out += [LeftOut(path, entry.subset, cause) for cause in dict.fromkeys(causes)]
    if scored is not None:
        key = rules.kinetics_result_key(entry.name, entry.key) if dataset.layout == "kinetics" else entry.key
        dataset.videos[entry.subset].append(Video(key, entry, scored, samples))
