"""Lists with a video on each line: UCF-101's, HMDB-51's and MMAction2's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from t7port.data.annotations.cells import read_any_text
from t7port.data.annotations.entries import (
    MAX_LABELS,
    TRAINING,
    VALIDATION,
    Annotation,
    Row,
    from_rows,
    has_video_suffix,
    some_of,
    subset_in_name,
    without_suffix,
)
from t7port.errors import InputError

HMDB_NAME = re.compile(r"(.+)_test_split([123])\.txt", re.IGNORECASE)
UCF_NAME = re.compile(r"(train|test)list0([123])\.txt|classind\.txt", re.IGNORECASE)
HMDB_SUBSETS = {0: None, 1: TRAINING, 2: VALIDATION}
SEPARATORS = " \t,;|"
MOST_TITLES = 5


def _lines(path: Path | str, text: str | None = None) -> list[tuple[str, str]]:
    """Each line that has content, with its place."""
    lines = (read_any_text(path) if text is None else text).split("\n")
    stripped = ((number, line.strip().strip(SEPARATORS)) for number, line in enumerate(lines, 1))
    return [(f"{path}, line {number}", line) for number, line in stripped if line and not _is_comment(line)]


def _is_comment(line: str) -> bool:
    """Some of HMDB-51's videos have names that start with `#`."""
    if line[0] != "#":
        return False
    name, numbers = split_line(line)
    return line.lstrip("#")[:1].isspace() or not (numbers or has_video_suffix(name))


def split_line(line: str) -> tuple[str, list[int]]:
    """The path, which may contain spaces, and the whole numbers after it."""
    end, numbers = len(line), list[int]()
    while len(numbers) < 8:
        start = max(line.rfind(separator, max(end - 12, 0), end) for separator in SEPARATORS)
        if start <= 0 or not line[start + 1 : end].isdecimal():
            break
        numbers.append(int(line[start + 1 : end]))
        end = len(line[:start].rstrip(SEPARATORS))
    return line[:end].strip().strip('"').replace("\\", "/"), numbers[::-1]


def _video_lines(path: Path | str, notes: list[str], text: str | None = None) -> Iterator[tuple[str, str, list[int]]]:
    """Place, path and numbers of each line, less title lines above the first video."""
    lines = [(where, *split_line(line)) for where, line in _lines(path, text)]
    if not lines:
        raise InputError(f"{path}: lists no videos")
    _, last_name, last_numbers = lines[-1]

    def like_the_last(name: str, numbers: list[int]) -> bool:
        if has_video_suffix(last_name):
            return has_video_suffix(name)
        return len(numbers) >= min(len(last_numbers), 2) and ("/" in name or "/" not in last_name)

    titles = next(i for i, (_, name, numbers) in enumerate(lines) if like_the_last(name, numbers))
    if 0 < titles <= MOST_TITLES:
        notes.append(f"{path}: passed over as a title: {some_of([name for _, name, _ in lines[:titles]])}")
        lines = lines[titles:]
    yield from lines


def read_ucf(folder: Path, split: int) -> Annotation:
    files = {name.lower(): folder / name for name in os.listdir(folder)}

    def file(name: str) -> Path:
        if name.lower() not in files:
            raise InputError(f"{folder}: UCF-101's lists for --split {split} need {name}")
        return files[name.lower()]

    numbered: dict[int, str] = {}
    for where, line in _lines(file("classInd.txt")):
        match = re.fullmatch(rf"([0-9]{{1,9}})[{SEPARATORS}]+(.+)", line)
        if match and int(match[1]) not in numbered:
            numbered[int(match[1])] = match[2]
        elif numbered:
            raise InputError(f"{where}: expected a new number and a class name")
    labels = [numbered[number] for number in sorted(numbered)]
    spelling = {label.casefold(): label for label in labels}
    rows, notes = [], list[str]()
    for kind, subset in (("train", TRAINING), ("test", VALIDATION)):
        for where, name, _ in _video_lines(file(f"{kind}list0{split}.txt"), notes):
            label, slash, video = name.rpartition("/")
            if not slash:
                raise InputError(f"{where}: expected Class/video.avi")
            rows.append(Row(where, name, spelling.get(label.casefold(), label), subset, key=without_suffix(video)))
    return from_rows("UCF-101 lists", rows, labels, notes)


def read_hmdb(files: list[Path], split: int) -> Annotation:
    named = ((file, HMDB_NAME.fullmatch(file.name)) for file in files)
    classes = {match[1]: file for file, match in named if match and int(match[2]) == split}
    if not classes:
        raise InputError(f"{files[0].parent}: no CLASS_test_split{split}.txt for --split {split}")
    rows, notes, n_unused = [], list[str](), 0
    for label, file in sorted(classes.items()):
        for where, name, numbers in _video_lines(file, notes):
            if len(numbers) != 1 or numbers[0] not in HMDB_SUBSETS:
                raise InputError(f"{where}: expected a video and 0, 1 or 2")
            if subset := HMDB_SUBSETS[numbers[0]]:
                rows.append(Row(where, f"{label}/{name}", label, subset, key=without_suffix(name)))
            else:
                n_unused += 1
    if n_unused:
        notes.append(f"split {split} marks {n_unused:,} of the videos as unused")
    return from_rows("HMDB-51 splits", rows, sorted(classes), notes)


def mmaction_rows(text: str, path: str, notes: list[str]) -> list[Row]:
    """`video label`, or `frame_folder n_frames label`. The count is not needed."""
    rows, subset = [], subset_in_name(path)
    for where, name, numbers in _video_lines(path, notes, text):
        if not numbers:
            raise InputError(f"{where}: not a known annotation format; expected 'path label' or a table")
        if len(numbers) == 3 and not has_video_suffix(name):
            raise InputError(
                f"{where}: three numbers are 'folder first count label' or a count and two labels. For the first, "
                "use a table of path,label,start_frame,end_frame; a video cannot have two labels"
            )
        if len(numbers) > (1 if has_video_suffix(name) else 2):
            raise InputError(f"{where}: {name} has several labels; multi-label lists are not supported")
        if numbers[-1] >= MAX_LABELS:
            raise InputError(f"{where}: the label {numbers[-1]} is beyond the limit of {MAX_LABELS:,}")
        rows.append(Row(where, name, str(numbers[-1]), subset))
    return rows


def from_mmaction_rows(rows: list[Row]) -> Annotation:
    """A label is the number of an output. Classes take their folders' names where those agree."""
    annotation = from_rows("MMAction2 lists", rows, [str(n) for n in range(max(int(r.label or 0) for r in rows) + 1)])
    pairs = {(str(row.label), os.path.basename(os.path.dirname(row.name))) for row in rows}
    names = dict(pairs)
    renamed = [names.get(label, label) for label in annotation.labels]
    if len(names) == len(pairs) > 1 and all(renamed) and len(set(renamed)) == len(renamed):
        annotation.labels = renamed
    return annotation
