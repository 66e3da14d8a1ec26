"""One self-contained HTML page about runs."""

import base64
import io
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from t7port.analysis import charts
from t7port.analysis.compare import differing_options
from t7port.analysis.runs import Run
from t7port.analysis.verdicts import verdicts
from t7port.errors import VideoError
from t7port.video.opening import open_video

WORST = 12
THUMBNAIL = (160, 120)


def page(runs: list[Run]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["percent"] = lambda share: f"{share:.1%}" if isinstance(share, int | float) else "–"
    template = environment.from_string(files("t7port.analysis").joinpath("report.html").read_text("utf-8"))
    differing = sorted({name for run in runs[1:] for name in differing_options(runs[0].options, run.options)})
    return template.render(
        runs=list(map(_about, runs)), curves=_address(charts.curves(runs), "png"), differing=differing
    )


def _address(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _last(frame: pd.DataFrame, column: str) -> float | None:
    return float(frame[column].iloc[-1]) if column in frame and len(frame) else None


def _about(run: Run) -> dict[str, Any]:
    about = {
        "name": run.name,
        "options": run.options,
        "epoch": _last(run.train, "epoch"),
        "train_acc": _last(run.train, "acc"),
        "val_acc": _last(run.val, "acc"),
        "test": next(iter(run.accuracy.values()), {}),
    }
    videos = verdicts(run)
    if videos.empty:
        return about
    videos["right"] = videos["truth"] == videos["guess"]
    wrong = videos[~videos["right"]]
    classes = videos.groupby("truth")["right"].agg(["mean", "sum", "size"]).sort_values("mean", kind="stable")
    classes["mistaken_for"] = wrong.groupby("truth")["guess"].agg(lambda guesses: guesses.mode().iloc[0])
    matrix, shown, total = charts.confusion(videos)
    worst = wrong.nlargest(WORST, "probability").to_dict("records")
    return {
        **about,
        "test": about["test"] or {"video_top1": float(videos["right"].mean()), "videos_scored": len(videos)},
        "classes": classes.fillna("").reset_index().to_dict("records"),
        "confusion": {"image": _address(matrix, "png"), "shown": shown, "total": total},
        "worst": [{**video, "thumbnail": _thumbnail(video["path"], video["frames"])} for video in worst],
    }


def _thumbnail(path: Any, frames: Any) -> str | None:
    """Two frames of the video, if it is still there."""
    if not isinstance(path, str):
        return None
    strip = Image.new("RGB", (2 * THUMBNAIL[0], THUMBNAIL[1]))
    try:
        with open_video(path) as video:
            first, last = frames or (1, len(video))
            for i, position in enumerate(np.linspace(first - 1, last - 1, 4)[1:3].astype(int).tolist()):
                picture = Image.fromarray(video.read(position, 1)[0])
                picture.thumbnail(THUMBNAIL)
                strip.paste(
                    picture,
                    (i * THUMBNAIL[0] + (THUMBNAIL[0] - picture.width) // 2, (THUMBNAIL[1] - picture.height) // 2),
                )
    except (VideoError, IndexError):
        return None
    data = io.BytesIO()
    strip.save(data, "JPEG", quality=80)
    return _address(data.getvalue(), "jpeg")
