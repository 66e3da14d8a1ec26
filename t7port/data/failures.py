"""Videos that fail after the scan had passed them."""

from collections.abc import Iterable
from pathlib import Path

from t7port.console import notify
from t7port.data.dataset import Dataset
from t7port.data.samples import LeftOut, left_out_table
from t7port.errors import T7portError, VideoError

FILE = "failed_videos.tsv"


class Failures:
    """Reports each such video once, records it in `folder`, and ends the run when there are many."""

    def __init__(self, dataset: Dataset, folder: Path | None) -> None:
        n_videos = sum(map(len, dataset.videos.values()))
        self.limit = min(max(n_videos // 10, 3), 1000, max(n_videos - 1, 0))
        self.file = folder and folder / FILE
        self.paths: set[str] = set()

    def add(self, errors: Iterable[VideoError], subset: str) -> None:
        for error in errors:
            if error.path in self.paths:
                continue
            self.paths.add(error.path)
            notify(f"left out of its batch: {error}")
            if self.file:
                with open(self.file, "a", encoding="utf-8", errors="backslashreplace") as file:
                    file.write(left_out_table([LeftOut(error.path, subset, error.cause)], file.tell() == 0))
            if len(self.paths) > self.limit:
                listed = f" They are listed in {self.file}." if self.file else ""
                raise T7portError(f"stopped after {len(self.paths)} videos failed, the last being {error}.{listed}")
