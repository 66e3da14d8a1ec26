"""One self-contained HTML page about runs."""

import base64
import io
import math
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from t7port.analysis import charts, folds, timeline
from t7port.analysis.compare import options_table
from t7port.analysis.runs import Run, readable
from t7port.analysis.summary import Score, last_accuracy, scores
from t7port.console import counted
from t7port.errors import VideoError
from t7port.video.opening import open_video

MOST_MISTAKES = 12
MOST_CLASSES = 60  # in the confusion matrix
MOST_TIMELINES = 50
THUMBNAIL = (160, 120)
BAND_WIDTH = 1100


def page(runs: list[Run]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(percent=_percent, counted=counted, clock=timeline.clock)
    template = environment.from_string(files("t7port.analysis").joinpath("report.html").read_text("utf-8"))
    drawn = charts.with_folds(runs)
    text = template.render(
        runs=[_about(run) for run in runs],
        charts={title: _address(picture, "png") for title, picture in charts.panels(drawn).items()},
        legend={run.name: charts.run_colour(i) for i, run in enumerate(drawn)},
        differing=options_table(runs),
        measures=folds.MEASURES,
        shown=folds.shown,
    )
    return readable(text)


def _percent(share: Any) -> str:
    return f"{share:.1%}" if isinstance(share, int | float) and not math.isnan(share) else "–"


def _address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _embedded(picture: Image.Image, kind: str) -> str:
    data = io.BytesIO()
    picture.save(data, kind)
    return _address(data.getvalue(), kind)


def _about(run: Run) -> dict[str, Any]:
    found = scores(run)
    about: dict[str, Any] = {
        "name": run.name,
        "options": run.options,
        "scores": found,
        "train": last_accuracy(run.train),
        "val": last_accuracy(run.val),
        "folds": folds.summarize_folds(run.path) if run.folds else None,
    }
    if not found:
        return about
    videos = found[0].verdicts
    about["noun"] = "segment" if videos["path"].dropna().duplicated().any() else "video"
    if found[0].events:
        about["timelines"] = _timelines(found[0])
    if len(videos):
        about.update(classes=_classes(videos), confusion=_confusion(videos), mistakes=_mistakes(videos))
    return about


def _timelines(score: Score) -> dict[str, Any]:
    drawing, recordings = timeline.Timelines(score.recordings, score.background), []
    for recording in score.recordings[:MOST_TIMELINES]:
        rows = drawing.bands(recording, BAND_WIDTH)
        bands = {side: _embedded(Image.fromarray(row), "png") for side, row in rows.items()}
        ticks = np.linspace(recording.start, recording.end, 5)
        recordings.append({"path": recording.path, "bands": bands, "ticks": ticks})
    colours = {label: "#{:02x}{:02x}{:02x}".format(*colour) for label, colour in drawing.colours.items()}
    return {"recordings": recordings, "colours": colours}


def _classes(videos: pd.DataFrame) -> list[Any]:
    """Each class's accuracy, worst first."""
    classes = videos.groupby("truth").agg(accuracy=("right", "mean"), right=("right", "sum"), videos=("right", "size"))
    wrong = videos[~videos["right"]]
    classes["mistaken_for"] = wrong.groupby("truth")["guess"].agg(lambda guesses: guesses.mode().iloc[0])
    return classes.sort_values("accuracy", kind="stable").fillna("").reset_index().to_dict("records")


def _confusion(videos: pd.DataFrame) -> dict[str, Any]:
    """For each true class, the count and share of each predicted one.

    With more classes than can be read, it has those of the commonest mistakes.
    """
    classes = sorted({*videos["truth"], *videos["guess"]})
    shown = classes
    if len(classes) > MOST_CLASSES:
        pairs = videos[~videos["right"]].value_counts(["truth", "guess"]).index
        shown = list(dict.fromkeys([*(name for pair in pairs for name in pair), *classes]))[:MOST_CLASSES]
    counts, sizes = videos.value_counts(["truth", "guess"]).to_dict(), videos["truth"].value_counts().to_dict()
    rows = {truth: [counts.get((truth, guess), 0) for guess in shown] for truth in shown}
    return {"rows": rows, "sizes": sizes, "total": len(classes)}


def _mistakes(videos: pd.DataFrame) -> list[dict[Any, Any]]:
    worst = videos[~videos["right"]].nlargest(MOST_MISTAKES, "probability").to_dict("records")
    return [{**video, "thumbnail": _thumbnail(video["path"], video["frames"])} for video in worst]


def _thumbnail(path: Any, frames: Any) -> str | None:
    """Two frames of the video, if it is still there."""
    if not isinstance(path, str):
        return None
    width, height = THUMBNAIL
    strip = Image.new("RGB", (2 * width, height))
    try:
        with open_video(path) as video:
            first, last = frames or (1, len(video))
            for i, position in enumerate(np.linspace(first - 1, last - 1, 4)[1:3].astype(int).tolist()):
                picture = Image.fromarray(video.read(position, 1)[0])
                picture.thumbnail(THUMBNAIL)
                strip.paste(picture, (i * width + (width - picture.width) // 2, (height - picture.height) // 2))
    except (VideoError, IndexError):
        return None
    return _embedded(strip, "jpeg")
