"""A run's figures, each with the model and the subset that it belongs to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from t7port.analysis.compare import options_table
from t7port.analysis.events import Event, EventScores, Recording
from t7port.analysis.runs import Run, by_epoch, named_runs
from t7port.analysis.scores import confidence_interval, has_top5
from t7port.analysis.verdicts import verdicts
from t7port.errors import InputError
from t7port.files import PathLike

SUBSET_NAMES = {"test": "test", "val": "validation"}  # the one that says more comes first


@dataclass
class Score:
    """What `--test_video` found on one subset. What the run did not record is None."""

    subset: str
    verdicts: pd.DataFrame
    recordings: list[Recording]  # held-out recordings that were scored whole
    background: str = ""
    model: str | None = None
    epoch: int | None = None
    videos: int = 0  # that have a true label
    missing: int | None = None
    video_top1: float | None = None
    video_top5: float | None = None
    clip_top1: float | None = None

    def __post_init__(self) -> None:
        self.events = EventScores(self.recordings, self.background) if self.recordings else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return confidence_interval(self.video_top1, self.videos) if self.video_top1 is not None else None


def scores(run: Run) -> list[Score]:
    """One for each subset that was scored against true labels. Those of folds are pooled."""
    read = _pooled if run.folds else _score
    return [score for subset in SUBSET_NAMES if (score := read(run, subset))]


def best_score(run: Run) -> Score | None:
    """The test subset's if there is one, and otherwise the validation subset's."""
    return next(iter(scores(run)), None)


def _score(run: Run, subset: str) -> Score | None:
    stored, judged, events = run.accuracy.get(subset, {}), verdicts(run, subset), run.events.get(subset, {})
    try:
        recordings = [
            Recording(item["path"], *([Event(*event) for event in item[side]] for side in ("found", "truth")))
            for item in events.get("recordings", ())
        ]
        score = Score(SUBSET_NAMES[subset], judged, recordings, events.get("background", ""))
    except (KeyError, TypeError, IndexError):
        raise InputError(f"{run.path / subset}_events.json: not a list of recordings and their events") from None
    score.model, score.epoch = ((stored or events).get(name) for name in ("model", "epoch"))
    score.videos = len(stored.get("videos") or judged)
    if not score.videos:
        return score if recordings else None
    score.video_top1 = stored.get("video_top1") if stored else float(judged["right"].mean())
    score.clip_top1, score.missing = stored.get("clip_top1"), stored.get("videos_missing")
    # Earlier runs stored top-5 for any number of classes. A video's results list up to ten.
    if not run.results.empty and has_top5(run.results["rank"].max()):
        score.video_top5 = stored.get("video_top5")
    return score


def _pooled(run: Run, subset: str) -> Score | None:
    """Every video as judged by the model of the fold that held it out."""
    parts = [score for fold in run.folds if (score := _score(fold, subset))]
    if not parts:
        return None
    judged = pd.concat([part.verdicts for part in parts], ignore_index=True)
    recordings = [recording for part in parts for recording in part.recordings]
    score = Score(parts[0].subset, judged, recordings, parts[0].background)
    score.model = f"the models of {len(parts)} of {run.options.get('folds') or len(run.folds)} folds"
    score.videos = sum(part.videos for part in parts)
    score.missing = sum(part.missing or 0 for part in parts)
    if score.videos:
        score.video_top1 = sum((part.video_top1 or 0) * part.videos for part in parts) / score.videos
    return score


def last_accuracy(log: pd.DataFrame) -> tuple[int, float] | tuple[None, None]:
    """The last epoch of `train.log` or `val.log`, and its clip accuracy."""
    series = by_epoch(log, "acc")
    return (None, None) if series is None else (int(series.index[-1]), float(series.iloc[-1]))


def summarize_runs(folders: Iterable[PathLike]) -> pd.DataFrame:
    """One row a run: its accuracy, what that was measured on, and the options in which the runs differ."""
    runs = named_runs(folders)
    figures = pd.DataFrame([_row(run) for run in runs])
    return pd.concat([figures, pd.DataFrame(options_table(runs))], axis=1)


def _row(run: Run) -> dict[str, Any]:
    score = best_score(run) or Score("", pd.DataFrame(), [])
    low, high = score.interval or (None, None)
    epochs, train_accuracy = last_accuracy(run.train)
    accuracies = {
        "video_accuracy": score.video_top1,
        "video_accuracy_low": low,
        "video_accuracy_high": high,
        "val_clip_accuracy": last_accuracy(run.val)[1],
        "train_clip_accuracy": train_accuracy,
    }
    if score.events:
        accuracies.update(event_f1=score.events.event_f1, frame_accuracy=score.events.frame_accuracy)
    return {
        "run": run.name,
        **{name: float("nan") if value is None else value for name, value in accuracies.items()},
        "scored_subset": score.subset or None,
        "scored_videos": score.videos,
        "scored_model": score.model,
        "scored_epoch": score.epoch,
        "epochs": epochs,
    }
