"""Annotations in any known format, told apart by their content."""

import os
import re
from pathlib import Path

from t7port.config.data import DataOptions
from t7port.data.annotations import lists
from t7port.data.annotations.cells import DELIMITERS, WORKBOOK_SUFFIXES, read_any_text
from t7port.data.annotations.entries import (
    LUA_LAYOUTS,
    MAX_BYTES,
    UNASSIGNED,
    Annotation,
    Row,
    from_rows,
    some_of,
    subset_of_folder,
    subsets_in_name,
    without_suffix,
)
from t7port.data.annotations.folders import PREPARED_ANNOTATION, is_folder, is_prepared, read_folders, visible
from t7port.data.annotations.headings import candidates, parse_columns
from t7port.data.annotations.json_formats import read_json
from t7port.data.annotations.tables import table_rows
from t7port.errors import InputError
from t7port.files import read_text
from t7port.tasks.allocator import without_collector

SUFFIXES = (".json", ".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
METADATA = "metadata.csv"  # Hugging Face keeps one beside the videos of each subset


def annotation_for(options: DataOptions) -> Annotation:
    """The annotation that the flags name or, without one, the one that the folders imply."""
    root, paths = options.video_path, options.annotation_paths
    if not root:
        raise InputError("--video_path is needed: the folder that holds the videos")
    if not os.path.isdir(root):
        raise InputError(f"{root}: no such folder (--video_path)")
    if not paths:
        paths = [str(file) for file in _metadata_files(root)]
        # Such a file may hold only captions, and leave the classes to the folders.
        if not any(_has_labels(path, options.columns) for path in paths):
            paths = []
    if not paths:
        if options.columns:
            raise InputError("--columns needs a table: give --annotation_path")
        return _with_provenance(read_folders(root), root)
    annotation = read_annotation(paths, options.split, options.legacy, options.columns, root)
    if options.dataset and annotation.layout in LUA_LAYOUTS and annotation.layout != options.dataset:
        raise InputError(f"{paths[0]}: is in the {annotation.layout} format, not --dataset {options.dataset}")
    return annotation


def read_annotation(
    paths: list[str], split: int = 1, lua_only: bool = False, columns: str = "", root: str = ""
) -> Annotation:
    """Read one file, several, or a folder of them. `root` is the folder of the videos, if it is known."""
    notes: list[str] = []
    files = [file for path in paths for file in _files(path, split, notes)]
    with without_collector():
        annotation = _read(files, split, lua_only, parse_columns(columns), root, notes)
    if not annotation.entries:
        raise InputError(f"{', '.join(paths)}: lists no videos")
    annotation.notes[:0] = notes
    annotation.files = list(map(str, files))
    return annotation


def _with_provenance(annotation: Annotation, root: str) -> Annotation:
    """Prepared videos keep their sources and groups, also where their annotation is not asked for."""
    path = os.path.join(root, PREPARED_ANNOTATION)
    if is_prepared(root) and os.path.isfile(path):
        entries = read_json(read_text(path, MAX_BYTES), path, lua_only=False).entries
        prepared = {without_suffix(entry.name): entry for entry in entries}
        for i, entry in enumerate(annotation.entries):
            if known := prepared.get(without_suffix(entry.name)):
                annotation.entries[i] = entry._replace(group=known.group, source=known.source)
        annotation.files.append(path)
    return annotation


def _metadata_files(folder: str) -> list[Path]:
    """One for the whole folder, or one for each of its subsets."""
    if os.path.isfile(os.path.join(folder, METADATA)):
        return [Path(folder, METADATA)]
    subsets = (entry for entry in visible(folder) if subset_of_folder(entry.name) and is_folder(entry))
    files = [Path(entry.path, METADATA) for entry in subsets]
    return files if all(map(os.path.isfile, files)) else []


def _has_labels(table: str, columns: str) -> bool:
    headings = re.split(f"[{DELIMITERS}]", read_any_text(table).lstrip().partition("\n")[0])
    return bool(candidates(headings, "label", parse_columns(columns)))


def _files(path: str, split: int, notes: list[str]) -> list[Path]:
    if not os.path.isdir(path):
        if not os.path.exists(path):
            raise InputError(f"{path}: no such annotation file or folder")
        return [Path(path)]
    # Excel keeps a lock file, ~$NAME, beside an open workbook.
    names = (entry for entry in visible(path) if entry.name.lower().endswith(SUFFIXES) and entry.name[:2] != "~$")
    files = [Path(entry.path) for entry in names if os.path.isfile(entry.path)] or _metadata_files(path)
    if not files:
        raise InputError(f"{path}: holds no annotation ({', '.join(SUFFIXES)})")
    if any(lists.HMDB_NAME.fullmatch(file.name) or lists.UCF_NAME.fullmatch(file.name) for file in files):
        return files
    # Beside lists that are named for their subset, other files are notes or label maps.
    named = [file for file in files if subsets_in_name(file.name)] or files
    chosen = [file for file in named if re.findall(r"split_?0?(\d)", file.name.lower()) in ([], [str(split)])]
    if not chosen:
        raise InputError(f"{path}: holds no list for --split {split}")
    if unread := sorted(file.name for file in set(files) - set(chosen)):
        notes.append(f"not read in {path}: {some_of(unread)}")
    return chosen


def _read(
    files: list[Path], split: int, lua_only: bool, columns: dict[str, str], root: str, notes: list[str]
) -> Annotation:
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
        text = read_any_text(file)
        if text[:4096].lstrip().startswith("{") or file.suffix.lower() == ".json":
            if len(files) > 1:
                raise InputError(f"{file}: a JSON annotation stands alone; name the one file to use")
            return read_json(text, str(file), lua_only)
        rows = table_rows(text, str(file), columns, notes, _subset_of_metadata(file, root))
        if rows is None:
            listed += lists.mmaction_rows(text, str(file), notes)
        else:
            tables += _beside_their_table(rows, file, root)
    return lists.from_mmaction_rows(listed) if listed and not tables else from_rows("table", tables + listed)


def _subset_of_metadata(file: Path, root: str) -> str:
    """Known before the rows are read, since those of a test set need no labels."""
    return subset_of_folder(file.parent.name) if file.name == METADATA and file.parent != Path(root) else UNASSIGNED


def _beside_their_table(rows: list[Row], table: Path, root: str) -> list[Row]:
    """A table inside the video folder may name the files beside it."""
    if not root or Path(root) not in table.parent.parents:
        return rows
    names = [row.name for row in rows[:20]]
    n_beside, n_in_root = (sum(os.path.exists(os.path.join(at, name)) for name in names) for at in (table.parent, root))
    if n_beside <= n_in_root:
        return rows
    prefix, subset = str(table.parent.relative_to(root)), subset_of_folder(table.parent.name)
    return [row._replace(name=os.path.join(prefix, row.name), subset=row.subset or subset) for row in rows]
