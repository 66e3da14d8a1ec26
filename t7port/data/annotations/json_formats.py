"""The Lua's two JSON formats, and that of 3D-ResNets-PyTorch."""

from typing import Any

from t7port.data.annotations.entries import (
    FRAMES,
    MAX_NAME,
    NO_LABEL,
    SECONDS,
    SUBSET_WORDS,
    TESTING,
    TRAINING,
    VALIDATION,
    Annotation,
    Entry,
    Span,
    folded,
    some_of,
)
from t7port.errors import InputError
from t7port.files import parse_json

KNOWN_FIELDS = {"subset", "annotations", "video_path", "duration", "group", "source"}


def read_json(text: str, path: str, lua_only: bool) -> Annotation:
    """With `lua_only`, fields and spellings that the Lua did not know have no effect."""
    data = parse_json(text, path)
    if not isinstance(data, dict) or not isinstance(data.get("database"), dict):
        results = isinstance(data, dict) and "results" in data
        raise InputError(f"{path}: no 'database' of videos" + ("; this is a file of predictions" if results else ""))
    timed = "taxonomy" in data
    labels = _leaves(data["taxonomy"], path) if timed else data.get("labels")
    if not isinstance(labels, list) or not all(isinstance(label, str | int) for label in labels):
        raise InputError(f"{path}: needs 'labels', a list of names, or a 'taxonomy'")
    numbers = {str(label): number for number, label in enumerate(labels)}
    if len(numbers) < len(labels):
        twice = next(label for number, label in enumerate(labels) if numbers[str(label)] != number)
        raise InputError(f"{path}: the label {twice!r} is listed twice")
    reader = _Reader(numbers, lua_only)
    read_entry = reader.activitynet if timed else reader.kinetics
    entries = []
    for key, video in data["database"].items():
        try:
            if len(key) > MAX_NAME:
                raise ValueError(f"a key longer than {MAX_NAME} characters")
            entries.append(read_entry(key, video))
        except ValueError as error:
            raise InputError(f"{path}: video {key[:100]!r}: {error}") from None
        except (KeyError, TypeError, AttributeError, OverflowError):
            form = '[{"label": ..., "segment": [start, end]}]' if timed else '{"label": ...}'
            raise InputError(f'{path}: video {key!r}: expected {{"subset": ..., "annotations": {form}}}') from None
    notes = []
    if left := set().union(*data["database"].values()) - KNOWN_FIELDS:
        notes.append(f"{path}: fields left: {some_of(sorted(left))}")
    # Of equal keys, JSON keeps only the last.
    if (n_lost := text.count('"subset":') - len(entries)) > 0:
        notes.append(f"{path}: {n_lost:,} of its videos repeat the key of another; only the last of each is used")
    return Annotation("activitynet" if timed else "kinetics", list(numbers), entries, notes)


def to_json(labels: list[str], entries: list[Entry]) -> dict[str, Any]:
    """Entries of one span each, in the Kinetics format with the fields that `read_json` knows beyond it."""
    database = {}
    for entry in entries:
        span = entry.spans[0]
        notes: dict[str, Any] = {} if span.label == NO_LABEL else {"label": labels[span.label]}
        if span.unit == SECONDS:
            notes["seconds"] = [span.start, span.end]
        elif span.unit == FRAMES:
            notes["segment"] = [span.start, span.end + 1]
        database[entry.key] = {"subset": entry.subset, "video_path": entry.name, "annotations": notes}
        if entry.group:
            database[entry.key]["group"] = entry.group
    return {"labels": labels, "database": database}


def _leaves(taxonomy: Any, path: str) -> list[str]:
    try:
        parents = {node.get("parentId") for node in taxonomy}
        return [node["nodeName"] for node in taxonomy if node["nodeId"] not in parents]
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path}: each 'taxonomy' node needs nodeId, nodeName and parentId") from None


class _Reader:
    def __init__(self, numbers: dict[str, int], lua_only: bool) -> None:
        self.numbers, self.lua_only = numbers, lua_only
        self.whole = {number: (Span(number),) for number in (NO_LABEL, *numbers.values())}  # shared, to save memory
        self.spellings = {} if lua_only else {folded(label): number for label, number in numbers.items()}

    def subset(self, video: dict[str, Any]) -> str:
        word = video["subset"]
        if self.lua_only:
            return word if word in (TRAINING, TESTING) else VALIDATION
        if subset := SUBSET_WORDS.get(word) or SUBSET_WORDS.get(word.strip().lower()):
            return subset
        raise ValueError(f"the subset {word!r} is not training, validation or testing")

    def number(self, label: Any) -> int:
        if (number := self.numbers.get(str(label))) is not None:
            return number
        if isinstance(label, list):
            raise ValueError("has a list of labels; multi-label annotations are not supported")
        if folded(str(label)) in self.spellings:
            return self.spellings[folded(str(label))]
        raise ValueError(f"its label {label!r} is missing from the labels")

    def kinetics(self, key: str, video: dict[str, Any]) -> Entry:
        subset, notes = self.subset(video), video.get("annotations") or {}
        if subset == TESTING:
            label, name = self.numbers.get(str(notes.get("label")), NO_LABEL), f"test/{key}"
        else:
            label, name = self.number(notes["label"]), f"{notes['label']}/{key}"
        spans = self.whole[label]
        if not self.lua_only:
            name = (str(video["video_path"]) if "video_path" in video else name).replace("\\", "/")
            if "seconds" in notes:
                spans = (Span(label, *_segment(notes["seconds"]), SECONDS),)
            elif "segment" in notes:
                start, end = _segment(notes["segment"])
                # Kinetics' own files repeat the seconds in the key, to which the video is already cut.
                if not key.endswith(f"_{start:06.0f}_{end:06.0f}"):
                    spans = (Span(label, start, end - 1, FRAMES),)
        group = str(video["group"]) if "group" in video else ""
        source = str(video["source"]) if "source" in video else ""
        return Entry._make((key, name, subset, spans, 0.0, group, source))

    def activitynet(self, key: str, video: dict[str, Any]) -> Entry:
        spans = tuple(
            Span(self.number(note["label"]), *_segment(note["segment"]), SECONDS)
            for note in video.get("annotations") or ()
        )
        duration, group, source = video.get("duration") or 0, video.get("group", ""), video.get("source", "")
        return Entry(key, f"v_{key}", self.subset(video), spans, float(duration), str(group), str(source))


def _segment(segment: Any) -> tuple[float, float]:
    if len(segment) != 2 or not all(isinstance(time, int | float) and -1e9 <= time <= 1e9 for time in segment):
        raise ValueError(f"the segment {segment} is not [start, end]")
    return float(segment[0]), float(segment[1])
