"""A saved model, ready to be applied to videos. The commands `predict`, `events` and `features` are built on it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from t7port.config.settings import make_options, with_model_flags
from t7port.console import notify
from t7port.data.annotations.labels import checked_labels, read_labels
from t7port.data.signatures import signature
from t7port.data.split_record import SplitRecord, mark
from t7port.errors import InputError, VideoError
from t7port.evaluation import prediction
from t7port.evaluation.events import COLUMNS, EventFinder, EventSettings, event_rows
from t7port.evaluation.finding import find_videos
from t7port.evaluation.scoring import Forward, Scored, Video, forward_on, output_labels, score_videos
from t7port.files import PathLike
from t7port.models import surgery
from t7port.models.formats.reading import read_model
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import device_for
from t7port.tasks.allocator import share_one_heap
from t7port.video.opening import open_lazily

Videos = PathLike | NDArray[np.uint8] | Iterable[PathLike]


class Classifier:
    """`model_or_run` is a model's file, or a result folder, which stands for the model that was scored.

    A network of your own needs `model` again, as in training. `labels` is a file of class names for a model that
    has none. Other keywords are flags of `t7port predict`, such as `test_crops=3` or `no_cuda=True`.

    The methods take a video file, a frame folder, a folder or list of those, or a uint8 array of T x H x W x 3
    RGB frames. `fps` gives an array's frames their times.
    """

    def __init__(self, model_or_run: PathLike, model: Any = None, labels: PathLike | None = None, **flags: Any) -> None:
        share_one_heap()
        options = make_options(**flags, model=model, premodel_path=os.fspath(model_or_run))
        saved = read_model(model_or_run, options.own_model)
        self.options = with_model_flags(options, saved.options)
        self.model = surgery.adapted(saved, self.options, self.options.bgr_premodel)
        self.labels = output_labels(self._given_labels(os.fspath(labels)) if labels else saved.labels, saved.n_classes)
        self._hardware = Hardware(device_for(self.options), self.options.amp)

    def __repr__(self) -> str:
        return f"<Classifier of {self.model}>"

    def predict(self, videos: Videos, top: int = 5, per_clip: bool = False, fps: float = 0.0) -> pd.DataFrame:
        """The `top` labels of each video, or of each clip: video, rank, label, probability and score."""
        if top < 1:
            raise InputError(f"top must be at least 1, not {top}")
        found = []
        for name, clips in self.scored_clips(_listed(videos, fps)):
            if per_clip:
                found += [prediction.predict_clip(name, clip, self.labels, top) for clip in clips]
            else:
                found.append(prediction.predict_video(name, clips, self.labels, top))
        return pd.DataFrame(prediction.rows(found, per_clip), columns=prediction.columns(per_clip))

    def events(self, videos: Videos, min_duration: float | None = None, fps: float = 0.0) -> pd.DataFrame:
        """The events that tile each video: path, label, start, end and confidence."""
        rows: list[list[Any]] = []
        for recording in self.event_finder(min_duration).find(_listed(videos, fps)):
            if isinstance(recording, VideoError):
                raise recording
            rows += event_rows(recording)
        return pd.DataFrame(rows, columns=COLUMNS)

    def features(self, videos: Videos, fps: float = 0.0) -> pd.DataFrame:
        """What the last layer gets: a row for each clip, indexed by video, start and end."""
        places, rows = [], []
        for name, clips in self.clip_features(_listed(videos, fps)):
            for clip, views in clips:
                places.append((name, clip.start, clip.end))
                rows.append(views.mean(0))
        return pd.DataFrame(np.array(rows), pd.MultiIndex.from_tuples(places, names=["video", "start", "end"]))

    def was_trained_on(self, video: PathLike) -> bool:
        """Whether this video, or a copy under any name, was among the training data that the model records."""
        if "split" not in self.model.extras:
            return False
        with open_lazily(os.fspath(video)) as source:
            digest = signature(source, source.describe()).digest
        return mark(digest) in SplitRecord.from_plain(self.model.extras["split"]).trained

    # The commands use the next three, which take constant memory.

    def scored_clips(self, videos: Sequence[Video]) -> Iterator[tuple[str, Iterator[Scored]]]:
        return score_videos(videos, self.options, self._scores)

    def clip_features(self, videos: Sequence[Video]) -> Iterator[tuple[str, Iterator[Scored]]]:
        return score_videos(videos, self.options, self._features, tile=False)

    def event_finder(self, min_duration: float | None = None) -> EventFinder:
        return EventFinder(self._scores, self.labels, self.options, EventSettings.of(self.model), min_duration)

    @cached_property
    def _scores(self) -> Forward:
        return forward_on(self._hardware, self._hardware.scorer(self.model.require_classes()))

    @cached_property
    def _features(self) -> Forward:
        return forward_on(self._hardware, self._hardware.feature_extractor(self.model))

    def _given_labels(self, path: str) -> list[str]:
        names, outputs = checked_labels(self.model.labels, read_labels(path), path), self.model.n_classes
        if len(names) > outputs:
            raise InputError(f"{path}: {len(names)} names for the {outputs} outputs of {self.model.path}")
        if len(names) < outputs:
            notify(f"{path} names {len(names)} of the model's {outputs} outputs")
        return names


def _listed(videos: Videos, fps: float) -> Sequence[Video]:
    if isinstance(videos, np.ndarray):
        return [open_lazily(videos, fps)]
    paths: list[Any] = list(videos) if isinstance(videos, Iterable) and not isinstance(videos, str) else [videos]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("expected a path, a list of paths, or a uint8 NumPy array of T x H x W x 3")
    return find_videos([os.fspath(path) for path in paths])
