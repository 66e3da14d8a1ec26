"""Finding the events of long recordings, with settings that were learnt from the training annotation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain, pairwise
from typing import Any

import numpy as np

from t7port.analysis.events import Event, Recording, completed
from t7port.analysis.scores import probabilities
from t7port.config.clips import LoaderOptions
from t7port.data.annotations.entries import TRAINING
from t7port.data.dataset import Dataset
from t7port.data.plans import Windows
from t7port.data.recordings import dataset_recordings
from t7port.errors import InputError, VideoError
from t7port.evaluation.scoring import Forward, Scored, Video, score_videos
from t7port.evaluation.smoothing import Moment, learn_durations, smooth
from t7port.models.model import Model

COLUMNS = ["path", "label", "start", "end", "confidence"]
OVERLAP = 4  # clips that see each moment, at least
NO_FRAME_RATE = "has no frame rate, so events have no times; a frame folder needs an 'fps' file, and an array fps="


@dataclass
class EventSettings:
    """What a model remembers of its training annotation. It is stored with the model as plain data."""

    background: str = ""
    durations: dict[str, dict[str, float]] = field(default_factory=dict)  # see `learn_durations`
    window: int = 0  # frames of a short training sample, for models whose clips are spread over a whole sample

    @classmethod
    def learn(cls, dataset: Dataset) -> "EventSettings":
        events: list[Event] = []
        for recording in dataset_recordings(dataset, TRAINING):
            segments = (Event(*segment) for segment in recording.segments)
            events += completed(segments, recording.start, recording.end, dataset.background)
        lengths = [sample.last - sample.first + 1 for sample in dataset.samples(TRAINING)]
        return cls(dataset.background, learn_durations(events), max(int(np.quantile(lengths or [0], 0.25)), 0))

    def to_plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def of(cls, model: Model) -> "EventSettings":
        """A model that has none gets settings that go by the length of its clips."""
        stored = model.extras.get("events", {})
        try:
            durations = {
                label: {name: float(item[name]) for name in ("min", "mean")}
                for label, item in stored.get("durations", {}).items()
            }
            return cls(str(stored.get("background", "")), durations, max(int(stored.get("window", 0)), 0))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise InputError(f"{model.path}: its settings for events are damaged") from None


@dataclass
class EventFinder:
    forward: Forward
    labels: Sequence[str]
    options: LoaderOptions
    settings: EventSettings
    min_duration: float | None = None

    def __post_init__(self) -> None:
        if self.min_duration is not None and not 0 <= self.min_duration < math.inf:
            raise InputError(f"--min_duration must be a number of seconds from 0, not {self.min_duration}")
        options = self.options
        self.window = max(self.settings.window, options.sample_duration) if options.spread_frames else 0
        self.span = Windows.of(options, self.window).span
        self.step = min(options.test_stride, self.span) or max(self.span // OVERLAP, 1)

    def find(self, videos: Sequence[Video]) -> Iterator[Recording | VideoError]:
        """Each video's events, or the reason why it has none."""
        for name, clips in score_videos(videos, self.options, self.forward, self.window, self.step):
            try:
                yield Recording(name, self._events(name, clips))
            except VideoError as error:
                yield error

    def _events(self, name: str, clips: Iterator[Scored]) -> list[Event]:
        first = next(clips)
        clip = first[0]
        if math.isnan(clip.end):
            raise VideoError(name, NO_FRAME_RATE)
        # A video of a single frame may have no length, and a table's rows need one.
        frame_seconds = (clip.end - clip.start) / (clip.last - clip.first + 1) or 1 / 25
        moments = self._moments(chain([first], clips), clip.start + frame_seconds)
        durations, clip_seconds = self.settings.durations, self.span * frame_seconds
        return smooth(moments, self.labels, durations, clip.start, clip_seconds, self.min_duration)

    def _moments(self, clips: Iterator[Scored], earliest_end: float) -> Iterator[Moment]:
        """Each clip speaks for the frames at its middle, and the first and last also for the video's ends."""
        for (clip, views), following in pairwise(chain(clips, [None])):  # type: ignore[misc]
            end = following[0].middle if following else max(clip.end, earliest_end)
            yield Moment(end, probabilities(views.mean(0)), self.step / self.span)


def event_rows(recording: Recording) -> Iterator[list[Any]]:
    """A recording's events under `COLUMNS`."""
    for label, start, end, confidence in recording.found:
        yield [recording.path, label, round(start, 6), round(end, 6), round(confidence, 4)]
