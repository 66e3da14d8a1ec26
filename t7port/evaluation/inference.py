"""A saved model applied to videos, for `predict` and `features`."""

import os
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from t7port.config.settings import make_options, with_model_flags
from t7port.console import notify, progress
from t7port.data.annotations.folders import is_frame_folder, is_video, visible
from t7port.data.annotations.labels import read_labels
from t7port.data.stream import Clip, read_ahead
from t7port.errors import InputError, VideoError
from t7port.models import surgery
from t7port.models.formats.reading import read_model
from t7port.runtime.hardware import Hardware
from t7port.runtime.ranks import gpus_for

BATCH = 32
Scored = tuple[Clip, NDArray[np.float32]]  # the clip, less its pixels, and an output for each view


def find_videos(paths: list[str]) -> list[str]:
    """Files and frame folders as they are; other folders are searched."""
    found, entered = [], set()
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
        waiting = [path]
        while waiting:
            place = waiting.pop()
            if not os.path.isdir(place) or is_frame_folder(place):
                found.append(place)
            elif os.path.realpath(place) not in entered:  # links may form a circle
                entered.add(os.path.realpath(place))
                waiting += [entry.path for entry in reversed(visible(place)) if is_video(entry)]
        if not found:
            raise InputError(f"{path}: holds no video file or frame folder")
    return list(dict.fromkeys(found))


class Inference:
    def __init__(self, model: str, flags: dict[str, Any], labels: str | None = None, features: bool = False) -> None:
        options = make_options(**flags, premodel_path=model)
        saved = read_model(model, options.own_model)
        self.options = options = with_model_flags(options, saved.options)
        saved = surgery.adapted(saved, options, options.bgr_premodel)
        outputs = saved.n_classes
        names = read_labels(labels) if labels else saved.labels
        if labels and len(names) > outputs:
            raise InputError(f"{labels}: {len(names)} names for the {outputs} outputs of {model}")
        if labels and len(names) < outputs:
            notify(f"{labels} names {len(names)} of the model's {outputs} outputs")
        self.labels = [*names, *(f"class {c}" for c in range(len(names), outputs))]
        gpus = gpus_for(options)
        self.hardware = Hardware(torch.device("cuda", gpus[0]) if gpus else torch.device("cpu"), options.amp)
        self.network = self.hardware.feature_extractor(saved) if features else self.hardware.scorer(saved)
        self.failed: list[VideoError] = []

    def videos(self, paths: list[str]) -> Iterator[tuple[str, Iterator[Scored]]]:
        """Each video with its clips' outputs. Going through those raises `VideoError` if it cannot be read."""

        def clips(items: Iterator[tuple[str, Any, Any]]) -> Iterator[Scored]:
            for _, item, outputs in items:
                if isinstance(item, VideoError):
                    raise item
                if item is not None:
                    yield item, outputs

        for path, items in progress("videos", len(paths), "video", items=groupby(self._outputs(paths), lambda i: i[0])):
            yield path, clips(items)

    def _outputs(self, paths: list[str]) -> Iterator[tuple[str, Any, Any]]:
        """Batches run across videos, so that short ones fill them too."""
        held: list[tuple[str, Any]] = []
        for pair in read_ahead(paths, self.options):
            held.append(pair)
            if sum(len(item.views) for _, item in held if isinstance(item, Clip)) >= (
                self.options.test_batch_size or BATCH
            ):
                yield from self._evaluate(held)
                held = []
        yield from self._evaluate(held)

    def _evaluate(self, held: list[tuple[str, Any]]) -> Iterator[tuple[str, Any, Any]]:
        inputs = [item.views for _, item in held if isinstance(item, Clip)]
        if inputs:
            outputs = self.hardware.evaluate(self.network, self.hardware.put(np.concatenate(inputs))).float().numpy()
            each = iter(np.split(outputs, len(inputs)))
        for path, item in held:
            yield (path, item._replace(views=np.empty(0)), next(each)) if isinstance(item, Clip) else (path, item, None)

    def note_failure(self, error: VideoError) -> None:
        self.failed.append(error)
        notify(f"error: {error}")
