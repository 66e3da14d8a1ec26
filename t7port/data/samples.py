"""The pieces that a dataset is made of."""

import csv
import io
from collections.abc import Iterable
from typing import NamedTuple

from t7port.data.annotations.entries import NO_LABEL, Entry
from t7port.files import spreadsheet_text
from t7port.video.source import VideoInfo

MISSING = "missing"
Stretch = tuple[int, int]  # the first and last frame, counted from 1


class Sample(NamedTuple):
    """Frames `first` .. `last` of a video, counted from 1."""

    video: VideoInfo
    first: int
    last: int
    label: int
    pool: tuple[Stretch, ...] = ()  # if it stands for several stretches of background: all of them

    def drawn(self, number: int) -> "Sample":
        """The stretch that a random `number` picks from the pool, each in proportion to its length."""
        if not self.pool:
            return self
        number %= sum(last - first + 1 for first, last in self.pool)
        for first, last in self.pool:
            number -= last - first + 1
            if number < 0:
                break
        return Sample(self.video, first, last, self.label)


class Video(NamedTuple):
    """A usable entry of the annotation."""

    key: str  # in the results
    entry: Entry
    scored: Sample  # what the test looks at
    samples: list[Sample]

    @property
    def path(self) -> str:
        return self.scored.video.path

    @property
    def is_segment(self) -> bool:
        return self.scored.last - self.scored.first + 1 < self.scored.video.n_frames

    @property
    def labels(self) -> set[int]:
        return {span.label for span in self.entry.spans} - {NO_LABEL}


class LeftOut(NamedTuple):
    path: str
    subset: str
    cause: str


def left_out_table(items: Iterable[LeftOut], header: bool = True) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    if header:
        writer.writerow(LeftOut._fields)
    writer.writerows(map(spreadsheet_text, item) for item in items)
    return text.getvalue()
