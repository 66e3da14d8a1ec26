"""What every annotation format is read into."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from t7port.errors import InputError
from t7port.files import MEGABYTE

TRAINING, VALIDATION, TESTING, UNASSIGNED = "training", "validation", "testing", ""
SUBSET_WORDS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validate", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TESTING),
}
VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".mkv", ".webm", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".flv", ".wmv", ".ogv", ".gif", ".3gp", ".mxf", ".vob", ".y4m", ".h264", ".hevc", ".dv", ".nut"),
)
MAX_BYTES = 2048 * MEGABYTE
MAX_NAME = 4096
MAX_LABELS = 100_000
NO_LABEL = -1
SECONDS, FRAMES, IF_UNCUT = "seconds", "frames", "seconds, unless the file is already cut to them"


class Span(NamedTuple):
    """A labelled part of a video; without `unit`, all of it. Frames count from 1 and include `end`."""

    label: int
    start: float = 0.0
    end: float = 0.0
    unit: str = ""


class Entry(NamedTuple):
    key: str
    name: str  # where to look below the video folder; the extension may be missing
    subset: str
    spans: tuple[Span, ...]
    duration: float = 0.0


@dataclass
class Annotation:
    layout: str  # "kinetics" and "activitynet" are the Lua's; otherwise a description
    labels: list[str]
    entries: list[Entry]


class Row(NamedTuple):
    """A line of a list or table."""

    where: str  # file and line, for messages
    name: str
    label: str | None
    subset: str
    start: float = 0.0
    end: float = 0.0
    unit: str = ""
    key: str = ""


def has_video_suffix(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if has_video_suffix(name) else name


def subset_in_name(path: str) -> str:
    words = re.findall("[a-z]+", os.path.basename(path).lower().replace("list", " "))
    return next((SUBSET_WORDS[word] for word in reversed(words) if word in SUBSET_WORDS), UNASSIGNED)


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """In alphabetical order; numbers come first, by value."""
    return sorted(set(labels), key=lambda text: (0, len(text), text) if text.isdecimal() else (1, 0, text))


def from_rows(layout: str, rows: list[Row], labels: list[str] | None = None) -> Annotation:
    if labels is None:
        labels = sorted_labels(row.label for row in rows if row.label is not None)
        _refuse_near_twins(labels, rows)
    numbers = {label: number for number, label in enumerate(labels)}
    entries: dict[str, Entry] = {}
    first_label: dict[tuple[str, float, float], str] = {}
    repeats: dict[str, int] = defaultdict(int)
    for row in rows:
        if len(row.name) > MAX_NAME or "\0" in row.name:
            raise InputError(f"{row.where}: not a path (a NUL byte, or more than {MAX_NAME} characters)")
        if row.label is not None:
            if row.label not in numbers:
                raise InputError(f"{row.where}: the label {row.label!r} is not among the classes")
            if (other := first_label.setdefault((row.name, row.start, row.end), row.label)) != row.label:
                raise InputError(
                    f"{row.where}: {row.name} is labelled both {other!r} and {row.label!r}; "
                    "multi-label annotations are not supported"
                )
        name = row.name.replace("\\", "/").removeprefix("./")
        key = row.key or without_suffix(name) + (f"@{row.start:g}-{row.end:g}" if row.unit else "")
        stem = key
        while key in entries:
            repeats[stem] += 1
            key = f"{stem}#{repeats[stem] + 1}"
        span = Span(NO_LABEL if row.label is None else numbers[row.label], row.start, row.end, row.unit)
        entries[key] = Entry(key, name, row.subset, (span,))
    return Annotation(layout, labels, list(entries.values()))


def _refuse_near_twins(labels: list[str], rows: list[Row]) -> None:
    spellings: dict[str, str] = {}
    for label in labels:
        if (
            other := spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().strip(".\0"), label)
        ) != label:
            where = next(row.where for row in rows if row.label == label)
            raise InputError(f"{where}: the labels {other!r} and {label!r} differ only in letter case or form; use one")


def assign_subsets(entries: list[Entry], fraction: float, earlier: Mapping[str, str]) -> list[Entry]:
    """Hold out `fraction` of each class's unassigned recordings, the same ones on every machine.

    Recordings with an `earlier` subset keep it, so that added videos move none across the line.
    """
    classes: dict[int, set[str]] = defaultdict(set)
    subsets: dict[str, str] = {}
    for entry in entries:
        recording = _recording(entry)
        if entry.subset == UNASSIGNED:
            classes[entry.spans[0].label].add(recording)
        if subset := entry.subset or earlier.get(entry.key):
            subsets[recording] = subset
    for _, recordings in sorted(classes.items()):
        quota = min(max(round(len(recordings) * fraction), fraction > 0), len(recordings) - 1)
        quota -= sum(subsets.get(recording) == VALIDATION for recording in recordings)
        fresh = sorted((name for name in recordings if name not in subsets), key=_shuffled)
        subsets.update((name, VALIDATION if i < quota else TRAINING) for i, name in enumerate(fresh))
    return [entry._replace(subset=entry.subset or subsets[_recording(entry)]) for entry in entries]


def _recording(entry: Entry) -> str:
    """Segments of one file, and UCF-101's clips of one group, must fall on the same side."""
    return re.sub(r"(v_\w+_g\d\d)_c\d\d$", r"\1", without_suffix(entry.name))


def _shuffled(name: str) -> bytes:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()
