"""The videos that the paths on a command line stand for."""

import os
from collections.abc import Iterator

from t7port.console import counted, notify
from t7port.data.annotations.folders import RENDERED_ENDING, is_frame_folder, is_video, visible
from t7port.errors import InputError


def videos_in(path: str) -> Iterator[str]:
    """A file or frame folder as it is; another folder is searched."""
    waiting, entered = [path], set()
    while waiting:
        place = waiting.pop()
        if not os.path.isdir(place) or is_frame_folder(place):
            yield place
        elif os.path.realpath(place) not in entered:  # links may form a circle
            entered.add(os.path.realpath(place))
            waiting += [entry.path for entry in reversed(visible(place)) if is_video(entry)]


def find_videos(paths: list[str]) -> list[str]:
    """Each video once. Every path must give at least one."""
    found = []
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
        inside = list(videos_in(path))
        wanted = [video for video in inside if video == path or not video.endswith(RENDERED_ENDING)]
        if len(wanted) < len(inside):
            notify(f"{path}: leaving out {counted(len(inside) - len(wanted), 'video')} that --render wrote")
        if not wanted:
            raise InputError(f"{path}: holds no video file or frame folder")
        found += wanted
    return list(dict.fromkeys(found))
