"""Where each prepared video goes, and what the annotation says of it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from t7port.commands.prepare.writers import frame_rate
from t7port.data.annotations.entries import FRAMES, NO_LABEL, SECONDS, TESTING, without_suffix
from t7port.data.dataset import Dataset
from t7port.data.samples import Sample, Video
from t7port.video.opening import reopen
from t7port.video.source import VideoInfo


class Item(NamedTuple):
    """One frame folder or file to write."""

    video: VideoInfo
    frames: range
    name: str  # its path below the output folder
    entries: dict[str, dict[str, Any]]  # of the annotation, by key


def classes(dataset: Dataset) -> dict[str, Any]:
    if dataset.layout != "activitynet":
        return {"labels": dataset.labels}
    return {"taxonomy": [{"nodeId": i, "nodeName": name, "parentId": None} for i, name in enumerate(dataset.labels)]}


def frame_folders(dataset: Dataset) -> Iterator[Item]:
    """The Lua's layouts. In that of Kinetics, a segment becomes a video."""
    taken: set[str] = set()
    for video in sorted((video for videos in dataset.videos.values() for video in videos), key=lambda v: v.key):
        sample = video.scored
        key = _safe(video.key.rpartition("/")[2])
        key = _unique(_safe(video.key) if key.casefold() in taken else key, taken)  # keys are shared by all classes
        entry = _entry(video, dataset)
        if dataset.layout == "activitynet":
            name = f"v_{key}"
            entry["annotations"] = [_note(s, _by_frame_rate(s), dataset) for s in video.samples]
        else:
            parent = "test" if video.entry.subset == TESTING else dataset.labels[sample.label]
            name = f"{_safe(parent)}/{key}"
            if _safe(parent) != parent:
                entry["video_path"] = name
        yield Item(sample.video, range(sample.first - 1, sample.last), name, {key: entry})


def video_files(dataset: Dataset) -> Iterator[Item]:
    """A file for each source, at the same place in the folder. Its segments share it."""
    taken: set[str] = set()
    if dataset.layout == "activitynet":
        for video in sorted(dataset.annotated, key=lambda video: video.key):
            key, entry, info = _unique(_safe(video.key), taken), _entry(video, dataset), video.scored.video
            entry["annotations"] = [_note(s, _by_timestamps(s), dataset) for s in video.samples]
            yield Item(info, range(info.n_frames), f"v_{key}.mp4", {key: entry})
        return
    by_file = defaultdict(list)
    for video in dataset.annotated:
        by_file[video.path].append(video)
    for path, videos in sorted(by_file.items()):
        steps = PurePath(os.path.relpath(path, dataset.root)).parts
        stem = without_suffix("/".join(_safe(step) for step in steps if step != os.pardir))
        name, entries = _unique(stem, taken) + ".mp4", {}
        for video in videos:
            entry = entries[video.key] = {**_entry(video, dataset), "video_path": name}
            if video.is_segment or any(span.unit in (SECONDS, FRAMES) for span in video.entry.spans):
                entry["annotations"]["segment"] = [video.scored.first, video.scored.last + 1]
        info = videos[0].scored.video
        yield Item(info, range(info.n_frames), name, entries)


def _entry(video: Video, dataset: Dataset) -> dict[str, Any]:
    label = video.scored.label
    notes = {} if label == NO_LABEL else {"label": dataset.labels[label]}
    return {"subset": video.entry.subset, **dataset.provenance(video), "annotations": notes}


def _note(sample: Sample, seconds: list[float], dataset: Dataset) -> dict[str, Any]:
    return {"label": dataset.labels[sample.label], "segment": seconds}


def _by_frame_rate(sample: Sample) -> list[float]:
    """The seconds that the Lua's ceil(time x fps) turns back into the same frames, even if the rate varied."""
    return [(number - 0.5) / frame_rate(sample.video) for number in (sample.first, sample.last)]


def _by_timestamps(sample: Sample) -> list[float]:
    """From the middle of the first frame to the middle of the last, which no rounding can move."""
    if sample.video.is_folder:
        return _by_frame_rate(sample)
    source = reopen(sample.video)
    return [(source.seconds(number - 1) + source.seconds(number)) / 2 for number in (sample.first, sample.last)]


def _safe(name: str) -> str:
    """One visible step of a path, whatever an annotation holds."""
    name = name.replace("/", "_").replace("\0", "_").encode(errors="replace")[:200].decode(errors="ignore")
    return name if name[:1] not in ("", ".") else f"_{name}"


def _unique(stem: str, taken: set[str]) -> str:
    """`stem`, numbered if it is taken. Some file systems ignore letter case."""
    name, copy = stem, 1
    while name.casefold() in taken:
        copy += 1
        name = f"{stem}_{copy}"
    taken.add(name.casefold())
    return name
