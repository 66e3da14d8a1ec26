"""No annotation: `DIR/class/video`, or `DIR/{train,val,test}/class/video`."""

import os

from t7port.data.annotations.entries import (
    SUBSET_WORDS,
    TESTING,
    UNASSIGNED,
    Annotation,
    Row,
    from_rows,
    has_video_suffix,
    sorted_labels,
)
from t7port.errors import InputError
from t7port.video.names import is_frame_name

CLUTTER = ("__MACOSX", "@eaDir", "__pycache__", "lost+found")
LAYOUT = "class folders"


def visible(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries by name, less what file managers leave."""
    with os.scandir(folder) as entries:
        return sorted((e for e in entries if e.name[0] != "." and e.name not in CLUTTER), key=lambda e: e.name)


def is_video(entry: os.DirEntry[str]) -> bool:
    return has_video_suffix(entry.name) or entry.is_dir()


def is_frame_folder(folder: str) -> bool:
    entries = visible(folder)
    return any(is_frame_name(entry.name) for entry in entries) and not any(map(is_video, entries))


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


def read_folders(root: str, result_path: str) -> Annotation:
    def folders(parent: str) -> list[os.DirEntry[str]]:
        return [e for e in visible(parent) if e.is_dir() and not (result_path + os.sep).startswith(e.path + os.sep)]

    tops = folders(root)
    parts = [(f"{top.name}/", SUBSET_WORDS[top.name.lower()]) for top in tops if top.name.lower() in SUBSET_WORDS]
    if not _has_subsets(root, parts, len(tops)):
        parts = [("", UNASSIGNED)]
    rows = []
    for prefix, subset in parts:
        for entry in folders(os.path.join(root, prefix)):
            if subset == TESTING and is_frame_folder(entry.path):
                rows.append(Row(entry.path, prefix + entry.name, None, subset))
                continue
            videos = filter(is_video, visible(entry.path))
            rows += [Row(video.path, f"{prefix}{entry.name}/{video.name}", entry.name, subset) for video in videos]
        if subset == TESTING:
            loose = (e for e in visible(os.path.join(root, prefix)) if has_video_suffix(e.name) and not e.is_dir())
            rows += [Row(entry.path, prefix + entry.name, None, subset) for entry in loose]
    if not rows:
        raise InputError(
            f"{root}: no videos found. Without --annotation_path they are looked for at "
            f"{os.path.join(root, 'CLASS', 'VIDEO')}, as files or frame folders. {describe_layout(root)}"
        )
    return from_rows(LAYOUT, rows, sorted_labels(row.label for row in rows if row.label is not None))


def _has_subsets(root: str, parts: list[tuple[str, str]], n_folders: int) -> bool:
    """`train` is also a vehicle: beside other folders, it is a subset only if it holds class folders."""
    if len(parts) == n_folders:
        return True
    inner = (e for prefix, subset in parts if subset != TESTING for e in visible(os.path.join(root, prefix))[:3])
    return any(entry.is_dir() and any(map(is_video, visible(entry.path))) for entry in inner)
