"""Each tested video's true and predicted class."""

import os
from typing import Any

import numpy as np
import pandas as pd

from t7port.analysis.runs import Run, readable
from t7port.analysis.scores import probabilities
from t7port.config.legacy import Rules
from t7port.data.annotations import read_annotation
from t7port.data.annotations.entries import NO_LABEL
from t7port.data.locate import Locator
from t7port.errors import InputError

COLUMNS = ["video", "truth", "guess", "right", "probability", "path", "frames"]
Facts = dict[str, dict[str, Any]]  # by result key: labels and, if known, path and frames


def verdicts(run: Run, subset: str) -> pd.DataFrame:
    """A row for each video of 'val' or 'test' whose true class is known."""
    results = run.results[run.results["subset"] == subset]
    stored = run.accuracy.get(subset, {}).get("videos")
    if stored is not None:
        facts = {readable(video["key"]): video for video in stored}
    else:
        facts = _from_annotation(run) if len(results) else {}
    starts = np.flatnonzero(results["rank"] == 1)
    best = results.iloc[starts]
    listed_scores = np.split(results["score"].to_numpy(float), starts[1:])
    rows = []
    for video, guess, scores in zip(best["video"], best["label"].fillna("(no label)"), listed_scores):
        about = facts.get(video, {})
        labels = [readable(label) for label in about.get("labels", ())]
        if not labels and subset == "val" and "/" in video:  # the Lua's Kinetics keys start with the true label
            labels = [video.rpartition("/")[0]]
        if labels:
            truth = guess if guess in labels else labels[0]
            # Where no probability was stored, the ten best classes stand for all.
            probability = about["probability"] if "probability" in about else probabilities(scores)[0]
            rows.append((video, truth, guess, truth == guess, probability, about.get("path"), about.get("frames")))
    # As objects, because a path need not be valid text.
    return pd.DataFrame(rows, columns=COLUMNS, dtype=object).astype({"right": bool, "probability": float})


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
