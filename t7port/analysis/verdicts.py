"""Each tested video's true and predicted class."""

import os
from typing import Any

import numpy as np
import pandas as pd

from t7port.analysis.runs import Run
from t7port.config.legacy import Rules
from t7port.data.annotations import read_annotation
from t7port.data.annotations.entries import NO_LABEL
from t7port.data.locate import Locator
from t7port.errors import InputError

Facts = dict[str, dict[str, Any]]  # by result key: labels and, if known, path and frames


def verdicts(run: Run) -> pd.DataFrame:
    """Columns: video, truth, guess, probability, path, frames. Empty where the truth is not known."""
    best = run.results[run.results["rank"] == 1]
    for subset in ("val", "test"):
        guesses = best[best["subset"] == subset]
        if guesses.empty:
            continue
        stored = run.accuracy.get(subset, {}).get("videos")
        facts = {video["key"]: video for video in stored} if stored is not None else _from_annotation(run)
        rows = []
        for video, guess, score in zip(guesses["video"], guesses["label"].fillna("(no label)"), guesses["score"]):
            about = facts.get(video, {})
            # The Lua's Kinetics keys start with the true label.
            labels = about.get("labels") or ([video.rpartition("/")[0]] if subset == "val" and "/" in video else [])
            if labels:
                truth = guess if guess in labels else labels[0]
                rows.append((video, truth, guess, np.exp(score), about.get("path"), about.get("frames")))
        if rows:
            return pd.DataFrame(rows, columns=["video", "truth", "guess", "probability", "path", "frames"])
    return pd.DataFrame()


def _from_annotation(run: Run) -> Facts:
    """For a run of the Lua, if its annotation is still there."""
    paths = (str(run.options.get(name, "")) for name in ("annotation_path", "video_path"))
    annotation_path, video_path = (path if os.path.exists(path) else str(run.path.parent / path) for path in paths)
    try:
        annotation = read_annotation([annotation_path], lua_only=True) if os.path.isfile(annotation_path) else None
    except InputError:
        return {}
    if annotation is None:
        return {}
    locator, tested, facts = Locator(video_path, True), set(run.results["video"]), {}
    for entry in annotation.entries:
        key = Rules(True).kinetics_result_key(entry.name, entry.key) if annotation.layout == "kinetics" else entry.key
        if key in tested:
            labels = [annotation.labels[span.label] for span in entry.spans if span.label != NO_LABEL]
            facts[key] = {"labels": labels, "path": locator.find(entry, None)}
    return facts
