"""From flags to the samples of each subset, in the Lua's order."""

import os
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from t7port.config.data import DataOptions
from t7port.console import counted
from t7port.data import findings, segments
from t7port.data.annotations import annotation_for
from t7port.data.annotations.entries import (
    LUA_LAYOUTS,
    NO_LABEL,
    SECONDS,
    TESTING,
    TRAINING,
    UNASSIGNED,
    VALIDATION,
    Annotation,
    Entry,
    matching_label,
    sorted_labels,
)
from t7port.data.annotations.folders import describe_layout
from t7port.data.annotations.json_formats import to_json
from t7port.data.background import gaps_note, with_background
from t7port.data.copies import Copies
from t7port.data.groups import find_groups, with_groups
from t7port.data.locate import Locator
from t7port.data.samples import MISSING, LeftOut, Sample, Stretch, Video
from t7port.data.scan import Scanned, scan
from t7port.data.split_record import SplitRecord, combined, mark
from t7port.data.splits import Splitter, marks_of
from t7port.data.unused import unused_note
from t7port.errors import InputError, VideoError
from t7port.tasks.allocator import without_collector
from t7port.tasks.task_queue import TaskQueue
from t7port.torch7.key_order import pairs_order

SUBSETS = (TRAINING, VALIDATION, TESTING)
# Where the user gave the split, re-encodes only make a remark, which is not worth decoding a large dataset for.
MOST_SUSPECTS = 2000


@dataclass
class Dataset:
    root: str
    layout: str
    labels: list[str]
    earlier: SplitRecord  # of the runs that this one builds on
    notes: list[str]  # what a run prints at its start
    listed: Counter[str] = field(default_factory=Counter)  # entries of the annotation, by subset
    videos: dict[str, list[Video]] = field(default_factory=dict)  # of the subsets that were asked for
    left_out: list[LeftOut] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)  # a line for each scored video that is like a training one
    background: str = ""  # the class of unlabelled time
    annotated: list[Video] = field(default_factory=list)  # all that was scanned, before any background was added
    split_here: bool = False  # whether the validation subset was chosen, rather than given
    digests: dict[str, str] = field(default_factory=dict)  # by path; a prepared video has its source's
    held_out_frames: dict[str, list[Stretch]] = field(default_factory=dict)  # by path, for files split by time

    def samples(self, subset: str) -> list[Sample]:
        return [sample for video in self.videos.get(subset, ()) for sample in video.samples]

    def summary(self) -> str:
        noun = findings.noun_for(self.annotated)
        parts = [counted(len(videos), f"{subset} {noun}") for subset, videos in self.videos.items()]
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

    @cached_property
    def record(self) -> SplitRecord:
        """This split, added to what earlier runs trained on."""
        record = SplitRecord(set(self.earlier.trained), fold=self.earlier.fold)
        sides = {TRAINING: record.trained, VALIDATION: record.held_out, TESTING: set()}
        for video in self.annotated:
            sides[video.entry.subset].update(marks_of(video, self.digests[video.path]))
        record.held_out |= self.earlier.held_out - record.trained
        record.held_out_frames = {self.digests[path]: parts for path, parts in self.held_out_frames.items()}
        return record

    def split_json(self) -> dict[str, Any] | None:
        """A split that was chosen here, as an annotation that also holds its record."""
        if not self.split_here:
            return None
        return {**to_json(self.labels, [video.entry for video in self.annotated]), "record": self.record.to_plain()}

    def provenance(self, video: Video) -> dict[str, str]:
        """The fields of a JSON annotation that keep a prepared video with its source and its group."""
        fields = {"source": self.digests[video.path], "group": video.entry.group}
        return {name: value for name, value in fields.items() if value}

    def relabel(self, labels: list[str]) -> None:
        """Number the classes as `labels` does. It must have them all."""
        numbers = {name: number for number, name in enumerate(labels)}
        new = {NO_LABEL: NO_LABEL, **{old: numbers[name] for old, name in enumerate(self.labels)}}
        for videos in (self.annotated, *self.videos.values()):
            for i, (key, entry, scored, samples) in enumerate(videos):
                entry = entry._replace(spans=tuple(span._replace(label=new[span.label]) for span in entry.spans))
                scored, *samples = (sample._replace(label=new[sample.label]) for sample in (scored, *samples))
                videos[i] = Video(key, entry, scored, samples)
        self.labels = labels

    def require_any(self) -> None:
        if not any(self.videos.values()):
            self.require(next(iter(self.listed)))

    def require(self, subset: str) -> None:
        if any(video.samples or subset != TRAINING for video in self.videos.get(subset, ())):
            return
        failures = [item for item in self.left_out if item.subset == subset]
        if not failures:
            others = ", ".join(f"{count:,} for {name}" for name, count in self.listed.items())
            raise InputError(f"{self.root}: there are no {subset} videos (there are {others})")
        example = next((item for item in failures if item.cause != MISSING), failures[0])
        raise InputError(
            f"{self.root}: none of the {counted(self.listed[subset], subset + ' video')} can be used. "
            f"Tried {example.path} ({example.cause}). {describe_layout(self.root)}"
        )


def load_dataset(
    options: DataOptions,
    subsets: Collection[str],
    queue: TaskQueue,
    earlier: Sequence[SplitRecord] = (),
    resuming: bool = False,
    fold: int = 0,
) -> Dataset:
    """Read the annotation, scan the videos, and hold some out where the user has not.

    Nothing that an `earlier` run trained on is chosen for validation; with `resuming`, that run is this one.
    A `fold` counts from 1 to `options.folds`, and takes the place of any validation subset that was given.
    """
    if options.folds == 1:
        raise InputError("--folds must be at least 2")
    with without_collector():
        annotation = annotation_for(options)
        dataset = Dataset(
            options.video_path, annotation.layout, annotation.labels, combined(earlier, fold), annotation.notes
        )
        located = _locate(annotation, options)
        if fold:
            located = [(e if e.subset == TESTING else e._replace(subset=UNASSIGNED), path) for e, path in located]
        entries = [entry for entry, _ in located]
        dataset.split_here = any(entry.subset == UNASSIGNED for entry in entries)
        wanted = {*subsets, UNASSIGNED, TRAINING, VALIDATION} if dataset.split_here else set(subsets)
    scanned = _scan(dataset, [pair for pair in located if pair[0].subset in wanted], options, queue)
    with without_collector():
        copies = Copies(scanned)
    if dataset.split_here or len({video.entry.subset for video in dataset.annotated}) > 1:
        if dataset.split_here or len(copies.suspects) <= MOST_SUSPECTS:
            copies.compare_suspects(queue)
        else:
            dataset.notes.append(f"{len(copies.suspects):,} videos start alike, too many to search for re-encodes")
    with without_collector():
        originals = copies.originals()
        dataset.listed = Counter(entry.subset for entry in entries if entry.subset not in wanted)
        if dataset.split_here:
            _split(dataset, originals, options, resuming)
        else:
            dataset.leaks = findings.leaks(dataset.annotated, originals)
        dataset.listed.update(video.entry.subset for video in dataset.annotated)
        dataset.listed.update(item.subset for item in dataset.left_out)
        dataset.left_out = [item for item in dataset.left_out if dataset.split_here or item.subset in subsets]
        _keep_trained_out_of_validation(dataset)
        dataset.annotated = _in_lua_order(dataset.annotated, entries)
        _fill_subsets(dataset, subsets, options)
        dataset.notes += findings.leak_notes(dataset.leaks)
        dataset.notes += findings.class_notes(dataset.videos, dataset.labels, dataset.split_here)
        dataset.notes += unused_note(dataset.root, {*annotation.files, *(path for _, path in located if path)})
    return dataset


def _locate(annotation: Annotation, options: DataOptions) -> list[tuple[Entry, str | None]]:
    """The entries, each with its file or frame folder if that exists."""
    entries = annotation.entries
    if options.group_by:
        entries = with_groups(entries, options.group_by, annotation.notes)
    # Where the Lua would have found nothing, it left the video out; looking further would shift its draws.
    locator = Locator(options.video_path, options.legacy and annotation.layout in LUA_LAYOUTS)
    located = []
    for entry in entries:
        label = entry.spans[0].label if entry.spans else NO_LABEL
        located.append((entry, locator.find(entry, None if label == NO_LABEL else annotation.labels[label])))
    return located


def _scan(
    dataset: Dataset, located: list[tuple[Entry, str | None]], options: DataOptions, queue: TaskQueue
) -> dict[str, Scanned]:
    """Add each entry to the dataset's videos, or to what is left out."""
    outcomes = scan(list(dict.fromkeys(path for _, path in located if path)), options.video_path, queue)
    with without_collector():
        for entry, path in located:
            found = outcomes[path] if path else MISSING
            if isinstance(found, str):
                path = path or os.path.join(dataset.root, entry.name)
                dataset.left_out.append(LeftOut(path, entry.subset or TRAINING, found))
            else:
                dataset.digests[found.video.path] = entry.source or found.signature.digest
                _add(dataset, entry, found, options)
        return {path: found for path, found in outcomes.items() if isinstance(found, Scanned)}


def _add(dataset: Dataset, entry: Entry, found: Scanned, options: DataOptions) -> None:
    video, rules, samples, causes = found.video, options.rules, [], []
    for span in entry.spans:
        if span.unit == SECONDS and span.start == span.end and dataset.layout != "activitynet":
            causes.append(f"the segment at {span.start:g} s is empty")
            continue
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
    if causes:
        dataset.left_out += [LeftOut(video.path, entry.subset or TRAINING, cause) for cause in dict.fromkeys(causes)]
    if scored is not None:
        key = rules.kinetics_result_key(entry.name, entry.key) if dataset.layout == "kinetics" else entry.key
        dataset.annotated.append(Video(key, entry, scored, samples))


def _split(dataset: Dataset, originals: dict[str, str], options: DataOptions, resuming: bool) -> None:
    groups = find_groups([video for video in dataset.annotated if video.entry.subset != TESTING], originals)
    splitter = Splitter(options, dataset.digests, dataset.earlier)
    splitter.split(groups)
    may_leak = resuming and splitter.restore(groups)
    dataset.held_out_frames = splitter.held_out_frames
    for i, (key, entry, scored, samples) in enumerate(dataset.annotated):
        subset = splitter.subsets.get(entry.key, TESTING)
        dataset.annotated[i] = Video(key, Entry(entry.key, entry.name, subset, *entry[3:]), scored, samples)
    dataset.notes += findings.split_notes(groups, splitter, originals)
    if may_leak:
        dataset.leaks = findings.leaks(dataset.annotated, originals)


def _keep_trained_out_of_validation(dataset: Dataset) -> None:
    """A given split may validate on what the model has learnt. That of `prepare` is mended, the user's is named."""
    trained = dataset.earlier.trained - dataset.earlier.held_out
    if not trained:
        return
    kept = []
    for video in dataset.annotated:
        if video.entry.subset == VALIDATION and mark(dataset.digests[video.path]) in trained:
            if video.entry.source:
                video = video._replace(entry=video.entry._replace(subset=TRAINING))
            else:
                dataset.leaks.append(f"{video.path} was trained on by the model that is loaded")
        kept.append(video)
    if moved := sum(old is not new for old, new in zip(dataset.annotated, kept)):
        dataset.notes.append(f"{counted(moved, 'video')} taken out of validation: the loaded model trained on them")
    dataset.annotated = kept


def _in_lua_order(videos: list[Video], entries: list[Entry]) -> list[Video]:
    """The order depends on all the entries, including those that gave no video."""
    by_key = {video.entry.key: video for video in videos}
    keys = [entry.key for entry in entries]
    found = list(map(by_key.get, keys))
    return list(filter(None, (found[i] for i in pairs_order(keys))))


def _fill_subsets(dataset: Dataset, subsets: Collection[str], options: DataOptions) -> None:
    dataset.videos = {subset: [] for subset in SUBSETS if subset in subsets}
    videos = dataset.annotated
    if options.background:
        labels = dataset.labels
        dataset.background = matching_label(options.background, labels) or options.background
        if dataset.background not in labels:
            # Alphabetical classes stay so, and a table that names the background gives the same order.
            more = [*labels, dataset.background]
            dataset.relabel(sorted_labels(more) if labels == sorted_labels(labels) else more)
        label = dataset.labels.index(dataset.background)
        videos = with_background(videos, label, dataset.held_out_frames, dataset.notes)
        # The background's samples count in place of the rows that named it.
        dataset.listed.subtract(video.entry.subset for video in dataset.annotated)
        dataset.listed.update(video.entry.subset for video in videos)
    else:
        dataset.notes += gaps_note(videos)
    for video in videos:
        if video.entry.subset in dataset.videos:
            dataset.videos[video.entry.subset].append(video)
