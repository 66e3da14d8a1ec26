"""What a run trained on and held out, in a form that outlasts renaming and `prepare`."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from t7port.data.annotations.entries import TRAINING, VALIDATION
from t7port.data.samples import Stretch
from t7port.errors import InputError
from t7port.files import PathLike, read_json_object

SPLIT_FILE = "split.json"
MARK_BYTES = 6


def mark(text: str) -> bytes:
    """A short hash of something by which a video is known: its content, its name or its group."""
    return hashlib.blake2b(text.encode("utf-8", "surrogatepass"), digest_size=MARK_BYTES).digest()


@dataclass
class SplitRecord:
    trained: set[bytes] = field(default_factory=set)  # marks
    held_out: set[bytes] = field(default_factory=set)
    held_out_frames: dict[str, list[Stretch]] = field(default_factory=dict)  # by digest, where a file was split by time
    fold: int = 0
    subsets: dict[str, str] = field(default_factory=dict)  # by key: all that a file without marks tells

    def to_plain(self) -> dict[str, Any]:
        """Strings, numbers, lists and dictionaries, to be stored with a model."""
        return {
            "trained": _packed(self.trained),
            "held_out": _packed(self.held_out),
            "held_out_frames": {digest: list(map(list, parts)) for digest, parts in self.held_out_frames.items()},
            "fold": self.fold,
        }

    @classmethod
    def from_plain(cls, plain: Any, path: PathLike = "the model") -> "SplitRecord":
        try:
            frames = {
                digest: [(int(first), int(last)) for first, last in parts]
                for digest, parts in plain["held_out_frames"].items()
            }
            return cls(_unpacked(plain["trained"]), _unpacked(plain["held_out"]), frames, int(plain["fold"]))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise InputError(f"{path}: its record of what was trained on is damaged") from None

    @classmethod
    def of_annotation(cls, path: PathLike) -> "SplitRecord | None":
        """The split in a `split.json`, or in the annotation that `prepare` wrote. None if there is no such file."""
        if not Path(path).is_file():
            return None
        data = read_json_object(path)
        if "record" in data:
            return cls.from_plain(data["record"], path)
        try:
            subsets = {key: video["subset"] for key, video in data["database"].items()}
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{path}: expected a 'database' of videos, each with its 'subset'") from None
        return cls(subsets={key: subset for key, subset in subsets.items() if subset in (TRAINING, VALIDATION)})

    @classmethod
    def of_run(cls, folder: PathLike) -> "SplitRecord | None":
        return cls.of_annotation(Path(folder, SPLIT_FILE))


def combined(records: Iterable[SplitRecord], fold: int) -> SplitRecord:
    """One record for several. What any of them trained on counts as trained on."""
    total = SplitRecord(fold=fold)
    for record in records:
        # What was held out of another fold says nothing about this one.
        same_fold = record.fold == fold
        held_out = record.held_out if same_fold else set()
        total.held_out = (total.held_out - (record.trained - held_out)) | (held_out - total.trained)
        total.trained |= record.trained
        for digest, parts in record.held_out_frames.items():
            others = total.held_out_frames.get(digest, parts)
            shared = ((max(a[0], b[0]), min(a[1], b[1])) for a in parts for b in others)
            total.held_out_frames[digest] = [(first, last) for first, last in shared if first <= last]
        for key, subset in record.subsets.items():
            if subset == TRAINING or (same_fold and key not in total.subsets):
                total.subsets[key] = subset
    return total


def _packed(marks: set[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(marks))).decode()


def _unpacked(text: str) -> set[bytes]:
    data = base64.b64decode(text, validate=True)
    return {data[i : i + MARK_BYTES] for i in range(0, len(data), MARK_BYTES)}
