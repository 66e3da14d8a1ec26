"""Annotations in any known format, told apart by their content."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from t7port.data.annotations import lists
from t7port.data.annotations.entries import MAX_BYTES, Annotation, Row, from_rows, subset_in_name
from t7port.data.annotations.folders import visible
from t7port.data.annotations.json_formats import read_json
from t7port.data.annotations.tables import table_rows
from t7port.errors import InputError
from t7port.files import read_text

SUFFIXES = (".json", ".csv", ".tsv", ".txt")


@contextmanager
def without_collector() -> Iterator[None]:
    """Millions of small objects with no cycles: the garbage collector would only walk them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def read_annotation(paths: list[str], split: int = 1, lua_only: bool = False) -> Annotation:
    """Read one file, several, or a folder of them."""
    files = [file for path in paths for file in _files(path, split)]
    with without_collector():
        annotation = _read(files, split, lua_only)
    if not annotation.entries:
        raise InputError(f"{', '.join(paths)}: lists no videos")
    return annotation


def _files(path: str, split: int) -> list[Path]:
    if not os.path.isdir(path):
        if not os.path.exists(path):
            raise InputError(f"{path}: no such annotation file or folder")
        return [Path(path)]
    files = [Path(e.path) for e in visible(path) if e.name.lower().endswith(SUFFIXES) and e.is_file()]
    if not files:
        raise InputError(f"{path}: holds no annotation ({', '.join(SUFFIXES)})")
    if any(lists.HMDB_NAME.fullmatch(file.name) or lists.UCF_NAME.fullmatch(file.name) for file in files):
        return files
    # Beside lists that are named for their subset, other files are notes or label maps.
    files = [file for file in files if subset_in_name(file.name)] or files
    chosen = [file for file in files if re.findall(r"split_?0?(\d)", file.name.lower()) in ([], [str(split)])]
    if not chosen:
        raise InputError(f"{path}: holds no list for --split {split}")
    return chosen


def _read(files: list[Path], split: int, lua_only: bool) -> Annotation:
    # These two are folders of files whose names carry the subset or the class.
    ucf = [match for file in files if (match := lists.UCF_NAME.fullmatch(file.name))]
    if ucf:
        named = {match[2] for match in ucf if match[2]} if len(files) <= 2 else set()
        return lists.read_ucf(files[0].parent, int(named.pop()) if len(named) == 1 and split == 1 else split)
    if any(lists.HMDB_NAME.fullmatch(file.name) for file in files):
        return lists.read_hmdb(files, split)
    tables: list[Row] = []
    listed: list[Row] = []
    for file in files:
        text = read_text(file, MAX_BYTES)
        if text[:4096].lstrip().startswith("{") or file.suffix.lower() == ".json":
            if len(files) > 1:
                raise InputError(f"{file}: a JSON annotation stands alone; name the one file to use")
            return read_json(text, str(file), lua_only)
        rows = table_rows(text, str(file))
        if rows is None:
            listed += lists.mmaction_rows(text, str(file))
        else:
            tables += rows
    return lists.from_mmaction_rows(listed) if listed and not tables else from_rows("table", tables + listed)
