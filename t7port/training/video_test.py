"""`--test_video`: each video's mean log-probabilities over its clips."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from t7port import console
from t7port.analysis.scores import MeanScores, ranked
from t7port.config.settings import DEBUG_STEPS
from t7port.console import counted, say
from t7port.data.batches import Batch
from t7port.data.plans import ClipPlan, scoring_clips, scoring_step
from t7port.data.requirements import tested_subset
from t7port.data.samples import Video
from t7port.files import write_json
from t7port.models.formats.tree import Tree
from t7port.training.context import Context
from t7port.training.evaluation import Outputs, inference_networks, queue_clips
from t7port.training.reporter import shows_batch

BEST = 10
SAVE_EVERY = 500
MEANINGS = {"clip": "each clip alone, as in val.log", "video": "clips averaged, as in papers"}


@dataclass
class _Sheet:
    """The results of one network."""

    labels: list[str]
    results: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    details: list[dict[str, Any]] = field(default_factory=list)
    hits: dict[str, list[list[bool]]] = field(default_factory=lambda: {"clip": [], "video": []})
    mean: MeanScores = field(default_factory=MeanScores)
    scored: int = 0

    def judge(self, kind: str, scores: NDArray[np.float32], video: Video) -> None:
        if truth := video.labels:
            best = ranked(scores, 5) if np.isfinite(scores).any() else [-1]
            self.hits[kind].append([best[0] in truth, not truth.isdisjoint(best)])

    def add_clip(self, scores: NDArray[np.float32], video: Video) -> None:
        self.mean.add(scores)
        self.judge("clip", scores, video)

    def end_video(self, video: Video) -> None:
        mean, self.mean = self.mean, MeanScores()
        self.results[video.key] = []
        if mean.count == 0:
            return
        scores = mean.value()
        self.scored += 1
        self.judge("video", scores, video)
        for c in ranked(scores, BEST):
            label = {"label": self.labels[c]} if c < len(self.labels) else {}
            self.results[video.key].append({**label, "score": float(f"{scores[c]:.14g}")})
        if video.labels:
            source, first, last, *_ = video.scored
            frames = [min(first, source.n_frames), min(last, source.n_frames)]
            truth = [self.labels[c] for c in sorted(video.labels)]
            self.details.append({"key": video.key, "path": source.path, "frames": frames, "labels": truth})

    def accuracies(self) -> dict[str, float | None]:
        return {
            f"{kind}_top{k}": float(np.mean(hits, axis=0)[i]) if hits else None
            for kind, hits in self.hits.items()
            for i, k in enumerate((1, 5))
        }


class VideoTest:
    def __init__(self, context: Context, trees: dict[str, Tree]) -> None:
        self.context, self.options = context, context.options
        self.subset = tested_subset(self.options)
        self.videos = context.dataset.videos[self.subset][: DEBUG_STEPS if self.options.debug else None]
        self.networks = inference_networks(context, trees)
        self.sheets = {variant: _Sheet(context.dataset.labels) for variant in trees}
        self.ends: deque[int] = deque()  # for each video in the queue, the number after its last clip
        self.done = 0

    def run(self) -> None:
        say("test video\n==> test video accuracy")
        with console.progress("test", len(self.videos), "video") as self.bar:
            queue_clips(self.context, self.subset, self._plans(), self.networks, self._take)
            self.context.queue.synchronize()
            while self.ends:
                self._end_video()
        say("save json file")
        self._save()
        for variant, sheet in self.sheets.items():
            self._summarise(variant, sheet)

    def _plans(self) -> Iterator[ClipPlan]:
        """One stream over all videos, so that batches are full and the workers never wait for a video to end."""
        end = 0
        for video in self.videos:
            plans = list(scoring_clips(video.scored, self.options))
            end += len(plans)
            self.ends.append(end)
            yield from plans

    def _take(self, numbers: list[int], outputs: Outputs, batch: Batch) -> None:
        for row, number in enumerate(numbers):
            while number >= self.ends[0]:
                self._end_video()
            for variant, sheet in self.sheets.items():
                sheet.add_clip(outputs[variant][row].float().numpy(), self.videos[self.done])

    def _end_video(self) -> None:
        for sheet in self.sheets.values():
            sheet.end_video(self.videos[self.done])
        self.ends.popleft()
        self.done += 1
        self.bar.update()
        if shows_batch(self.context, self.done):
            say(f"[{self.done}/{len(self.videos)}]")
        if self.done % SAVE_EVERY == 0:
            self._save()

    def _write(self, kind: str, variant: str, content: dict[str, Any], indent: int | None) -> None:
        if self.context.ranks.first:
            write_json(self.context.folder.path / f"{self.options.test_subset}_{kind}{variant}.json", content, indent)

    def _save(self) -> None:
        for variant, sheet in self.sheets.items():
            about = {"version": "VERSION 1.3", "external_data": {"used": False, "details": "..."}}
            self._write("video", variant, {"results": sheet.results, **about}, None)

    def _summarise(self, variant: str, sheet: _Sheet) -> None:
        listed = len(self.videos) if self.options.debug else self.context.dataset.listed[self.subset]
        figures = sheet.accuracies()
        counts = {"videos_scored": sheet.scored, "videos_missing": listed - sheet.scored}
        method = {"test_crops": self.options.test_crops, "test_stride": scoring_step(self.options)}
        self._write("accuracy", variant, {**figures, **counts, **method, "videos": sheet.details}, 1)
        title = "EMA: " if variant else ""
        say(f"{title}{counted(sheet.scored, 'video')} scored, {listed - sheet.scored:,} missing")
        if shared := len(self.videos) - len(sheet.results):
            say(f"{counted(shared, 'result')} replaced by a later video's under the same shortened key")
        for kind, meaning in MEANINGS.items() if figures["video_top1"] is not None else ():
            top1, top5 = figures[f"{kind}_top1"], figures[f"{kind}_top5"]
            say(f"{title}{kind} accuracy: top-1 {top1:.2%}, top-5 {top5:.2%} ({meaning})")
