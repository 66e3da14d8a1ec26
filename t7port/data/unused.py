"""Counting what lies under --video_path and is not used."""

import os
from collections import Counter

from t7port.data.annotations.entries import some_of
from t7port.data.annotations.folders import is_folder, is_output_folder, visible
from t7port.video.names import is_frame_name

MOST_VISITED = 20_000  # folders; --video_path may be a whole disk


def unused_note(root: str, used: set[str]) -> list[str]:
    """Files are counted by ending, and a frame folder counts once. Folders that hold nothing used are named."""
    parents = {root}
    for folder in {path.rpartition(os.sep)[0] for path in used}:
        while folder not in parents and folder.startswith(root):
            parents.add(folder)
            folder = os.path.dirname(folder)
    kinds: Counter[str] = Counter()
    idle_folders, pending, seen, visited = [], [root], set(), 0
    while pending and visited < MOST_VISITED:
        folder = pending.pop()
        # A link may lead back to a folder above it.
        if (real := os.path.realpath(folder)) in seen and folder not in parents:
            continue
        seen.add(real)
        if not os.access(folder, os.R_OK | os.X_OK):
            kinds["folders that cannot be read"] += 1
            continue
        entries = [entry for entry in visible(folder) if entry.path not in used]
        visited += 1
        if folder not in parents and any(is_frame_name(entry.name) for entry in entries):
            kinds["frame folders"] += 1
            entries = [entry for entry in entries if not is_frame_name(entry.name) and "." in entry.name]
        for entry in entries:
            if not is_folder(entry):
                kinds[os.path.splitext(entry.name)[1].lower() or "without an ending"] += 1
                continue
            if entry.path not in parents and folder in parents:
                idle_folders.append(os.path.relpath(entry.path, root) + "/")
            if entry.path in parents or not is_output_folder(entry.path):
                pending.append(entry.path)
    notes = []
    if kinds:
        counts = some_of([f"{count:,} {kind}" for kind, count in sorted(kinds.items(), key=lambda k: (-k[1], k[0]))])
        notes.append(f"unused under --video_path: {'at least ' if pending else ''}{counts}")
    if idle_folders:
        notes.append(f"folders of which nothing is used: {some_of(sorted(idle_folders))}")
    return notes
