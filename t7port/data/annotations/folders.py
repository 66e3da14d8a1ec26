"""No annotation: `DIR/class/video`, or `DIR/{train,val,test}/class/video`."""

import os
import unicodedata

from t7port.data.annotations.entries import (
    TESTING,
    UNASSIGNED,
    Annotation,
    Row,
    from_rows,
    sorted_labels,
    subset_of_folder,
)
from t7port.errors import InputError
from t7port.video.names import has_video_suffix, is_frame_name

CLUTTER = ("__MACOSX", "@eaDir", "__pycache__", "lost+found", "Thumbs.db", "desktop.ini")
LAYOUT = "class folders"
# What the commands leave in their output folders.
RUN_FILE, PREPARED_FILE, PREPARED_ANNOTATION = "opts.json", ".origin", "annotation.json"
RENDERED_ENDING, FEATURES_ENDING = ".labelled.mp4", ".times.npy"

DirEntry = os.DirEntry[str]


def visible(folder: str) -> list[DirEntry]:
    """A folder's entries by name, less what file managers leave."""
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if e.name[0] != "." and e.name not in CLUTTER), key=lambda e: e.name)


def is_folder(entry: DirEntry) -> bool:
    """A link to itself or to a folder above it is none."""
    if not entry.is_symlink():
        return entry.is_dir()
    if not os.path.isdir(entry.path):
        return False
    target, parent = os.path.realpath(entry.path), os.path.realpath(os.path.dirname(entry.path))
    return os.path.commonpath([target, parent]) != target


def is_video(entry: DirEntry) -> bool:
    return has_video_suffix(entry.name) or is_folder(entry)


def is_frame_folder(folder: str) -> bool:
    entries = visible(folder)
    return any(is_frame_name(entry.name) for entry in entries) and not any(map(is_video, entries))


def is_prepared(folder: str) -> bool:
    """Whether this is the output folder of `prepare`, which also marks each frame folder in it."""
    mark = os.path.join(folder, PREPARED_FILE)
    return os.path.isfile(mark) and not is_frame_folder(folder)


def is_output_folder(folder: str, depth: int = 2) -> bool:
    """Whether it holds a run, prepared or rendered videos or features, or only folders that do."""
    if os.path.exists(os.path.join(folder, RUN_FILE)) or is_prepared(folder):
        return True
    if not os.access(folder, os.R_OK):
        return False
    found = False
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((RENDERED_ENDING, FEATURES_ENDING)):
                found = True
            elif entry.name[0] != "." and is_video(entry):
                if not (depth and is_folder(entry) and is_output_folder(entry.path, depth - 1)):
                    return False
                found = True
    return found


def describe_layout(root: str) -> str:
    """A few of the paths below `root`, for a user whose videos were not found."""
    seen = []
    for entry in visible(root)[:3]:
        path = entry.path
        for _ in range(3):
            if os.path.isdir(path) and os.access(path, os.R_OK) and (inside := visible(path)):
                path = inside[0].path
        seen.append(os.path.relpath(path, root))
    return f"The folder holds, for example: {', '.join(seen)}" if seen else "The folder is empty"


def read_folders(root: str) -> Annotation:
    tops = _folders(root)
    parts = [(f"{top.name}/", subset) for top in tops if (subset := subset_of_folder(top.name))]
    if not _has_subsets(root, parts, len(tops)):
        parts = [("", UNASSIGNED)]
    rows, classless, distinct = [], [], False
    for prefix, subset in parts:
        folders = _folders(os.path.join(root, prefix))
        # `Cat` beside `cat` in one folder is meant; in different subsets it is a slip.
        names = {unicodedata.normalize("NFC", folder.name) for folder in folders}
        distinct |= len({name.casefold() for name in names}) < len(names)
        unlabelled = [e for e in visible(os.path.join(root, prefix)) if has_video_suffix(e.name) and not is_folder(e)]
        for folder in folders:
            if videos := _videos(folder.path):
                rows += [Row(v.path, f"{prefix}{folder.name}/{v.name}", folder.name, subset) for v in videos]
            elif is_frame_folder(folder.path):
                unlabelled.append(folder)
        if subset == TESTING:
            rows += [Row(entry.path, prefix + entry.name, None, subset) for entry in unlabelled]
        elif unlabelled and not any(row.subset == subset for row in rows):
            classless.append(prefix or root)
    if classless or not rows:
        cause = f"the videos in {' and '.join(classless)} have no class" if classless else "no videos found"
        raise InputError(
            f"{root}: {cause}. Without --annotation_path, videos are looked for at CLASS/VIDEO or "
            f"train/CLASS/VIDEO in this folder, as files or frame folders. {describe_layout(root)}"
        )
    return from_rows(LAYOUT, rows, sorted_labels(row.label for row in rows if row.label) if distinct else None)


def _folders(parent: str) -> list[DirEntry]:
    return [entry for entry in visible(parent) if is_folder(entry) and not is_output_folder(entry.path)]


def _videos(folder: str) -> list[DirEntry]:
    found = []
    for entry in visible(folder):
        if has_video_suffix(entry.name):
            # A rendered video has its label written on it.
            if not entry.name.endswith(RENDERED_ENDING):
                found.append(entry)
        elif is_folder(entry) and not os.access(f"{entry.path}/{RUN_FILE}", os.F_OK):
            found.append(entry)
    return found


def _has_subsets(root: str, parts: list[tuple[str, str]], n_folders: int) -> bool:
    """`train` is also a vehicle: beside other folders, it is a subset only if it holds class folders."""
    if len(parts) == n_folders:
        return bool(parts)
    inner = (e for prefix, subset in parts if subset != TESTING for e in visible(os.path.join(root, prefix))[:3])
    return any(is_folder(entry) and any(map(is_video, visible(entry.path))) for entry in inner)
