"""The folder that `prepare` writes. It takes one dataset, and none of the inputs."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from t7port.config.data import DataOptions
from t7port.data.dataset import Dataset
from t7port.data.split_record import SplitRecord
from t7port.errors import InputError
from t7port.files import read_json_object, write_json, write_text

ORIGIN = ".origin"  # at the top and in each frame folder: what it was made from, and how
ANNOTATION = "annotation.json"


class Destination:
    def __init__(self, path: str, options: DataOptions, kind: str) -> None:
        self.root, self.options = Path(os.path.abspath(path)), options
        self.annotation, self._marker = self.root / ANNOTATION, self.root / ORIGIN
        self._origin: dict[str, Any] = {
            "format": kind,
            "video_path": os.path.realpath(options.video_path),
            "annotation_path": [os.path.realpath(path) for path in options.annotation_paths],
            "split": options.split,
        }
        if options.video_path and self.root.resolve().is_relative_to(self._origin["video_path"]):
            raise InputError(f"{self.root}: is inside --video_path, where its files would pass for more videos")
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root}: is not a folder")

    def earlier_splits(self) -> list[SplitRecord]:
        record = SplitRecord.of_annotation(self.annotation) if self._marker.exists() else None
        return [record] if record else []

    def check(self, dataset: Dataset, force: bool) -> None:
        """Refuse to write among the inputs and, without `force`, over anything but this dataset's earlier output."""
        real_root = self.root.resolve()
        for path in (self.options.video_path, *self.options.annotation_paths, *dataset.digests):
            if Path(os.path.realpath(path)).is_relative_to(real_root):
                raise InputError(f"{self.root}: holds the input {path}; choose another folder")
        if not force and (content := self._foreign_content(dataset)):
            raise InputError(f"{self.root}: holds {content}; choose another folder, or give --force to write over it")

    def _foreign_content(self, dataset: Dataset) -> str:
        if not self._marker.exists():
            is_used = self.root.is_dir() and any(name[0] != "." for name in os.listdir(self.root))
            return "files that `t7port prepare` did not write" if is_used else ""
        earlier = self._earlier_origin()
        if earlier["format"] != self._origin["format"]:
            return f"the output of --format {earlier['format']}"
        if self.annotation.exists() and "annotations" in earlier and self._digest() not in earlier["annotations"]:
            return f"an {ANNOTATION} that has been edited"
        if any(earlier[name] != value for name, value in self._origin.items()) and not self._has_moved(
            earlier, dataset
        ):
            return f"another dataset, from {' '.join([earlier['video_path'], *earlier['annotation_path']])}"
        return ""

    def _earlier_origin(self) -> dict[str, Any]:
        if self._marker.stat().st_size:
            return {**self._origin, **read_json_object(self._marker)}
        # Release 0.1 left the marker empty, but named the source in each frame folder.
        earlier = {**self._origin, "format": "frames"}
        for pattern in (f"*/{ORIGIN}", f"*/*/{ORIGIN}"):
            if (found := next(self.root.glob(pattern), None)) is not None:
                source = json.loads(found.read_text())[0]
                if not Path(source).is_relative_to(self.options.video_path):
                    earlier["video_path"] = os.path.dirname(source)
        return earlier

    def _has_moved(self, earlier: dict[str, Any], dataset: Dataset) -> bool:
        """Whether the paths have changed, but the annotation has its name and every video is still there."""
        names = [list(map(os.path.basename, origin["annotation_path"])) for origin in (earlier, self._origin)]
        if names[0] != names[1] or earlier["split"] != self.options.split or not self.annotation.exists():
            return False
        entries = read_json_object(self.annotation)["database"].values()
        return {entry.get("source") for entry in entries} <= set(dataset.digests.values())

    def claim(self, *coming: str) -> None:
        """Mark the folder as this dataset's, with the digests that its annotation may have."""
        present = [self._digest()] if self.annotation.exists() else []
        write_json(self._marker, {**self._origin, "annotations": [*present, *coming]})

    def write_annotation(self, content: dict[str, Any]) -> None:
        text = json.dumps(content, indent=1, ensure_ascii=False) + "\n"
        self.claim(hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest())  # first, in case of a crash
        write_text(self.annotation, text)

    def _digest(self) -> str:
        return hashlib.sha256(self.annotation.read_bytes()).hexdigest()
