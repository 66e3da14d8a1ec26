"""A video's or a clip's best labels, from the log-probabilities of its clips."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from t7port.analysis.scores import MeanScores, probabilities, ranked
from t7port.evaluation.scoring import Scored

# The video, for a clip also where it lies, and "labels": a list of label, probability and score, best first.
Prediction = dict[str, Any]


def columns(per_clip: bool) -> list[str]:
    where = ["start", "end", "first_frame", "last_frame"] if per_clip else []
    return ["video", *where, "rank", "label", "probability", "score"]


def rows(predictions: Iterable[Prediction], per_clip: bool) -> Iterator[list[Any]]:
    """The predictions as a table, with a row for each label."""
    for prediction in predictions:
        for rank, found in enumerate(prediction["labels"], 1):
            row = {**prediction, **found, "rank": rank}
            yield [row[name] for name in columns(per_clip)]


def predict_video(video: str, clips: Iterable[Scored], labels: Sequence[str], top: int) -> Prediction:
    mean = MeanScores()
    for _, views in clips:
        for scores in views:
            mean.add(scores)
    scores = mean.value()
    shares = probabilities(scores)
    best = [
        {"label": labels[c], "probability": float(shares[c]), "score": float(scores[c])} for c in ranked(scores, top)
    ]
    return {"video": video, "labels": best}


def predict_clip(video: str, scored: Scored, labels: Sequence[str], top: int) -> Prediction:
    clip = scored[0]
    start, end = (None if math.isnan(time) else round(time, 6) for time in (clip.start, clip.end))
    where = {"video": video, "start": start, "end": end, "first_frame": clip.first, "last_frame": clip.last}
    return where | predict_video(video, [scored], labels, top)
