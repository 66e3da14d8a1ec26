"""`--test_video`: each video's mean log-probabilities over its clips."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from t7port import console
from t7port.analysis.scores import MeanScores, has_top5, probabilities, ranked
from t7port.console import counted, is_nth, say
from t7port.data.dataset import Dataset
from t7port.data.plans import ClipPlan, scoring_clips, scoring_step
from t7port.data.samples import Video
from t7port.evaluation.batches import Feed, RankBatch
from t7port.models.model import Model

BEST = 10
SAVE_EVERY = 500
MEANINGS = {"clip": "each clip alone, as in val.log", "video": "clips averaged, as in papers"}


@dataclass
class VideoScores:
    """The results of one model."""

    model: Model
    labels: list[str]
    results: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    details: list[dict[str, Any]] = field(default_factory=list)
    hits: dict[str, list[list[bool]]] = field(default_factory=lambda: {"clip": [], "video": []})
    mean: MeanScores = field(default_factory=MeanScores)
    n_scored: int = 0

    def _judge(self, kind: str, scores: NDArray[np.float32], video: Video) -> None:
        if truth := video.labels:
            best = ranked(scores, 5) if np.isfinite(scores).any() else [-1]
            self.hits[kind].append([best[0] in truth, not truth.isdisjoint(best)])

    def add_clip(self, scores: NDArray[np.float32], video: Video) -> None:
        self.mean.add(scores)
        self._judge("clip", scores, video)

    def end_video(self, video: Video) -> None:
        mean, self.mean = self.mean, MeanScores()
        self.results[video.key] = []
        if mean.count == 0:
            return
        scores = mean.value()
        self.n_scored += 1
        self._judge("video", scores, video)
        for c in ranked(scores, BEST):
            label = {"label": self.labels[c]} if c < len(self.labels) else {}
            self.results[video.key].append({**label, "score": float(f"{scores[c]:.14g}")})
        if video.labels:
            sample = video.scored
            self.details.append(
                {
                    "key": video.key,
                    "path": sample.video.path,
                    "frames": [min(sample.first, sample.video.n_frames), min(sample.last, sample.video.n_frames)],
                    "labels": [self.labels[c] for c in sorted(video.labels)],
                    "probability": round(float(probabilities(scores).max()), 6),
                }
            )

    def lua_json(self) -> dict[str, Any]:
        """The content of `val_video.json`."""
        return {"results": self.results, "version": "VERSION 1.3", "external_data": {"used": False, "details": "..."}}

    def accuracies(self) -> dict[str, float | None]:
        """None where the videos have no labels."""
        tops = (1, 5) if has_top5(len(self.labels)) else (1,)
        return {
            f"{kind}_top{k}": float(np.mean(hits, axis=0)[i]) if hits else None
            for kind, hits in self.hits.items()
            for i, k in enumerate(tops)
        }


class VideoTest:
    def __init__(self, models: list[Model], dataset: Dataset, subset: str, feed: Feed, print_every: int) -> None:
        self.feed, self.subset, self.print_every = feed, subset, print_every
        self.videos, self.n_listed = dataset.videos[subset], dataset.listed[subset]
        self.scores = [VideoScores(model, dataset.labels) for model in models]
        self._ends: deque[int] = deque()  # for each video in the queue, the number after its last clip
        self._n_done = 0

    def run(self, save_so_far: Callable[[VideoScores], None]) -> None:
        """As the Lua did, it saves what it has every few hundred videos."""
        self._save_so_far = save_so_far
        say("test video\n==> test video accuracy")
        networks = [self.feed.hardware.scorer(scores.model) for scores in self.scores]
        with console.progress("test", len(self.videos), "video") as self._bar:
            self.feed.add_evaluation(self._plans(), self.subset, networks, self._test_batch)
            self.feed.queue.synchronize()
            while self._ends:
                self._end_video()
        say("save json file")

    def _plans(self) -> Iterator[ClipPlan]:
        """One sequence over all videos, so that batches are full and the workers never wait for a video to end."""
        end = 0
        for video in self.videos:
            plans = list(scoring_clips(video.scored, self.feed.options))
            end += len(plans)
            self._ends.append(end)
            yield from plans

    def _test_batch(self, numbers: list[int], outputs: list[Tensor], batch: RankBatch) -> None:
        for row, number in enumerate(numbers):
            while number >= self._ends[0]:
                self._end_video()
            for scores, model_outputs in zip(self.scores, outputs):
                scores.add_clip(model_outputs[row].float().numpy(), self.videos[self._n_done])

    def _end_video(self) -> None:
        for scores in self.scores:
            scores.end_video(self.videos[self._n_done])
        self._ends.popleft()
        self._n_done += 1
        self._bar.update()
        if is_nth(self._n_done, self.print_every):
            say(f"[{self._n_done}/{len(self.videos)}]")
        if is_nth(self._n_done, SAVE_EVERY):
            for scores in self.scores:
                self._save_so_far(scores)

    def accuracy_json(self, scores: VideoScores, model_name: str) -> dict[str, Any]:
        """The content of `val_accuracy.json`: the figures, and what they are figures of."""
        about = {"model": model_name, "epoch": scores.model.epoch, "subset": self.subset}
        counts = {"videos_scored": scores.n_scored, "videos_missing": self.n_listed - scores.n_scored}
        method = {"test_crops": self.feed.options.test_crops, "test_stride": scoring_step(self.feed.options)}
        return {**about, **scores.accuracies(), **counts, **method, "videos": scores.details}

    def print_accuracy(self, scores: VideoScores) -> None:
        title = "EMA: " if scores.model.is_ema else ""
        counts = f"{counted(scores.n_scored, 'video')} scored, {self.n_listed - scores.n_scored:,} missing"
        say(f"{title}{scores.model} on the {self.subset} set: {counts}")
        if shared := len(self.videos) - len(scores.results):
            say(f"{counted(shared, 'result')} replaced by a later video's under the same shortened key")
        figures = scores.accuracies()
        for kind, meaning in MEANINGS.items():
            known = {k: figures.get(f"{kind}_top{k}") for k in (1, 5)}
            if tops := ", ".join(f"top-{k} {share:.2%}" for k, share in known.items() if share is not None):
                say(f"{title}{kind} accuracy: {tops} ({meaning})")
