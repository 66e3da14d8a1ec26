"""`--test_video` with `--background`: the held-out recordings are scored whole, as `t7port events` would."""

import math
from collections import defaultdict
from typing import Any

from t7port.analysis.events import Event, EventScores, Recording, completed
from t7port.console import say
from t7port.data.dataset import Dataset
from t7port.data.recordings import dataset_recordings
from t7port.errors import VideoError
from t7port.evaluation.batches import Feed
from t7port.evaluation.events import EventFinder, EventSettings
from t7port.evaluation.scoring import forward_on, output_labels
from t7port.models.model import Model


class RecordingTest:
    def __init__(self, dataset: Dataset, subset: str, feed: Feed) -> None:
        self.subset, self.feed, self.background = subset, feed, dataset.background
        # A recording that was split by time has several parts, or one that is less than all of it.
        self.parts = defaultdict(list)
        for part in dataset_recordings(dataset, subset):
            self.parts[part.path].append(part)

    def run(self, model: Model, model_name: str) -> dict[str, Any]:
        """Prints the scores, and returns the content of `val_events.json`."""
        recordings = self._find_events(model)
        scores = EventScores(recordings, self.background)
        say(f"{'EMA: ' if model.is_ema else ''}{model} on the whole recordings of the {self.subset} set:\n{scores}")
        about = {"model": model_name, "epoch": model.epoch, "subset": self.subset, "background": self.background}
        figures = {name: None if math.isnan(value) else value for name, value in scores.figures().items()}
        return {**about, **figures, "recordings": [recording._asdict() for recording in recordings]}

    def _find_events(self, model: Model) -> list[Recording]:
        hardware, ranks = self.feed.hardware, self.feed.ranks
        forward, labels = forward_on(hardware, hardware.scorer(model)), output_labels(model.labels, model.n_classes)
        finder = EventFinder(forward, labels, self.feed.options, EventSettings.of(model))
        results = []
        paths = list(self.parts)
        # The ranks take a file each and then meet, so that none waits for longer than one recording takes.
        for first in range(0, len(paths), ranks.count):
            own = list(finder.find(ranks.share(paths[first : first + ranks.count])))
            results += [result for share in ranks.all_gather(own) for result in share]
        self.feed.failures.add((result for result in results if isinstance(result, VideoError)), self.subset)
        return [
            Recording(whole.path, found, [Event(*segment) for segment in part.segments])
            for whole in results
            if isinstance(whole, Recording)
            for part in self.parts[whole.path]
            if (found := completed(whole.found, part.start, part.end, ""))
        ]
