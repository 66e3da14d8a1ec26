"""What every annotation format is read into."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from t7port.errors import InputError
from t7port.files import MEGABYTE
from t7port.video.names import has_video_suffix

TRAINING, VALIDATION, TESTING, UNASSIGNED = "training", "validation", "testing", ""
SUBSET_WORDS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validate", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TESTING),
}
SUBSET_FOLDER = re.compile(r"(?:(?:videos?|rawframes|frames)[ _-])?([a-z]+)(?:[ _-](?:videos|frames|set|data))?")
LUA_LAYOUTS = ("kinetics", "activitynet")
MAX_BYTES = 2048 * MEGABYTE
MAX_NAME = 4096
MAX_LABELS = 100_000
MOST_NAMED = 10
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
    group: str = ""  # entries of one group stay on one side of a split
    source: str = ""  # of a prepared video: the digest of the one that it was made from


@dataclass
class Annotation:
    layout: str  # one of LUA_LAYOUTS, or a description
    labels: list[str]
    entries: list[Entry]
    notes: list[str] = field(default_factory=list)  # how it was read, and what was passed over
    files: list[str] = field(default_factory=list)  # that it was read from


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
    group: str = ""


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(names[:MOST_NAMED]) + more


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if has_video_suffix(name) else name


def subsets_in_name(path: str) -> list[str]:
    """The subsets that a file's name mentions, as in `trainlist01.txt`."""
    words = re.findall("[a-z]+", os.path.basename(path).lower().replace("list", " "))
    return list(dict.fromkeys(SUBSET_WORDS[word] for word in words if word in SUBSET_WORDS))


def subset_in_name(path: str) -> str:
    subsets = subsets_in_name(path)
    if len(subsets) > 1:
        raise InputError(
            f"{path}: its name gives two subsets, {subsets[0]} and {subsets[1]}; "
            "rename it, or add a subset column to a table"
        )
    return subsets[0] if subsets else UNASSIGNED


def subset_of_folder(name: str) -> str:
    """The subset that a folder such as `val` or MMAction2's `videos_train` stands for."""
    match = SUBSET_FOLDER.fullmatch(name.lower())
    return SUBSET_WORDS.get(match[1], UNASSIGNED) if match else UNASSIGNED


def sorted_labels(labels: Iterable[str]) -> list[str]:
    """In alphabetical order; numbers come first, by value."""
    return sorted(set(labels), key=lambda text: (0, len(text), text) if text.isdecimal() else (1, 0, text))


def folded(label: str) -> str:
    """The same for labels that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def matching_label(name: str, labels: list[str]) -> str | None:
    if name in labels:
        return name
    return next((label for label in labels if folded(label) == folded(name)), None)


def with_one_spelling(rows: list[Row], notes: list[str]) -> list[Row]:
    """Rows whose labels, where they differ only in spelling, are spelt as most of the training rows have them."""
    spellings = defaultdict(list)
    for label in sorted({row.label for row in rows if row.label is not None}):
        spellings[folded(label)].append(label)
    twins = [labels for labels in spellings.values() if len(labels) > 1]
    if not twins:
        return rows
    uses = Counter(row.label for row in rows if row.subset in (TRAINING, UNASSIGNED))
    chosen: dict[str | None, str] = {label: max(labels, key=uses.__getitem__) for labels in twins for label in labels}
    notes.append("taken as one class: " + some_of([" = ".join(labels) for labels in twins]))
    return [row._replace(label=chosen[row.label]) if row.label in chosen else row for row in rows]


def from_rows(layout: str, rows: list[Row], labels: list[str] | None = None, notes: Iterable[str] = ()) -> Annotation:
    notes = list(notes)
    if labels is None:
        rows = with_one_spelling(rows, notes)
        labels = sorted_labels(row.label for row in rows if row.label is not None)
    numbers: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
    numbers[None] = NO_LABEL
    whole = {number: (Span(number),) for number in numbers.values()}  # shared, to save memory
    entries: dict[str, Entry] = {}
    first_label: dict[tuple[str, float, float], str] = {}
    repeats: Counter[str] = Counter()
    for where, name, label, subset, start, end, unit, key, group in rows:
        if len(name) > MAX_NAME or "\0" in name:
            raise InputError(f"{where}: not a path (a NUL byte, or more than {MAX_NAME} characters)")
        if label not in numbers:
            raise InputError(f"{where}: the label {label!r} is not among the classes")
        name = name.replace("\\", "/").removeprefix("./")
        is_empty = unit == SECONDS and start == end
        if label is not None and not is_empty and (other := first_label.setdefault((name, start, end), label)) != label:
            raise InputError(
                f"{where}: {name} is labelled both {other!r} and {label!r}; multi-label annotations are not supported"
            )
        key = stem = key or without_suffix(name) + (f"@{start:g}-{end:g}" if unit else "")
        while key in entries:
            repeats[stem] += 1
            key = f"{stem}#{repeats[stem] + 1}"
        spans = (Span(numbers[label], start, end, unit),) if unit else whole[numbers[label]]
        entries[key] = Entry(key, name, subset, spans, 0.0, group)
    if repeats:
        notes.append(f"listed more than once, and used each time: {some_of(list(repeats))}")
    return Annotation(layout, labels, list(entries.values()), notes)
