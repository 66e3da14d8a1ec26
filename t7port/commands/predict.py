"""Label videos with a trained model. No annotation or architecture flags are needed."""

import csv
import io
import json
import math
import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from t7port.commands.arguments import add_flags, at_least
from t7port.console import notify, print_line
from t7port.errors import InputError, VideoError
from t7port.files import replacing, spreadsheet_text

MODEL_FLAGS = (
    *("sample_size", "sample_duration", "frame_stride", "bgr_premodel", "test_crops", "test_stride"),
    *("test_batch_size", "precision", "n_threads", "no_cuda", "gpu_id", "amp"),
)
Result = dict[str, Any]


def add_model_and_videos(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a checkpoint, such as model_best.pt, or a .t7")
    parser.add_argument("videos", nargs="+", metavar="VIDEO_OR_FOLDER", help="files, frame folders, or folders of them")
    add_flags(parser, MODEL_FLAGS)


def configure(parser: ArgumentParser) -> None:
    add_model_and_videos(parser)
    parser.add_argument(
        "--labels", metavar="FILE", help="class names for a .t7 of the Lua's: one per line, or an annotation"
    )
    parser.add_argument("--top", type=int, default=5, metavar="N", help="labels to give (default: 5)")
    parser.add_argument("--per_clip", action="store_true", help="a result for each clip, with its times")
    parser.add_argument("--format", choices=WRITERS, help="(default: by --output's ending, or table)")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to the screen")
    parser.add_argument(
        "--render",
        nargs="?",
        const="rendered",
        metavar="DIR",
        help="write each video with its labels (alone: ./rendered)",
    )


def run(
    model: str,
    videos: list[str],
    labels: str | None,
    top: int,
    per_clip: bool,
    format: str | None,
    output: str | None,
    render: str | None,
    **flags: Any,
) -> int:
    from t7port.evaluation.inference import Inference, find_videos

    at_least("top", top, 1)
    paths = find_videos(videos)
    if output and os.path.realpath(output) in map(os.path.realpath, (model, labels or model, *paths)):
        raise InputError(f"{output}: is one of the inputs")
    inference = Inference(model, flags, labels)
    write = WRITERS.get(format or Path(output or "").suffix.lower()[1:], _table)
    with ExitStack() as stack:
        stream: TextIO = sys.stdout
        if output:
            stream = io.TextIOWrapper(stack.enter_context(replacing(output)), "utf-8", "backslashreplace", "")
            stack.callback(stream.detach)
        write(_results(inference, paths, top, per_clip, render), per_clip, stream)
        stream.flush()
    return 1 if inference.failed else 0


def output_names(paths: list[str]) -> dict[str, str]:
    """For each video a relative name of its own, from as much of its path as tells it from the others."""
    absolute = {path: Path(os.path.abspath(path)) for path in paths}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    names = {path: whole.relative_to(root) for path, whole in absolute.items()}
    stems = {path: str(name.with_suffix("") if os.path.isfile(path) else name) for path, name in names.items()}
    return stems if len(set(stems.values())) == len(stems) else {path: str(name) for path, name in names.items()}


def _results(inference: Any, paths: list[str], top: int, per_clip: bool, render: str | None) -> Iterator[Result]:
    import numpy as np

    from t7port.analysis.scores import MeanScores, ranked

    def best(mean: MeanScores) -> list[dict[str, Any]]:
        scores = mean.value()
        # A mean of log-probabilities is not normalised; the ranking is the same either way.
        probabilities = np.exp(scores - np.logaddexp.reduce(scores.astype(float)))
        return [
            {"label": inference.labels[c], "probability": float(probabilities[c]), "score": float(scores[c])}
            for c in ranked(scores, top)
        ]

    names = output_names(paths)
    for path, clips in inference.videos(paths):
        whole, captions = MeanScores(), {}
        try:
            for clip, outputs in clips:
                own = MeanScores()
                for view in outputs:
                    whole.add(view)
                    own.add(view)
                found = best(own) if per_clip or render else []
                if render:
                    captions[clip.first] = "{label}  {probability:.0%}".format(**found[0])
                if per_clip:
                    start, end = (None if math.isnan(t) else round(t, 6) for t in (clip.start, clip.end))
                    where = {"start": start, "end": end, "first_frame": clip.first, "last_frame": clip.last}
                    yield {"video": path, **where, "labels": found}
            if not per_clip:
                yield {"video": path, "labels": best(whole)}
            if render:
                _render(path, captions, Path(render, f"{names[path]}.labelled.mp4"))
        except VideoError as error:
            inference.note_failure(error)


def _render(path: str, captions: dict[int, str], target: Path) -> None:
    from t7port.video.opening import open_lazily
    from t7port.video.pictures import video_writer, with_caption

    caption = ""
    with video_writer(target, 25) as write:
        for position, (time, frame) in enumerate(open_lazily(path).play()):
            caption = captions.get(position, caption)
            write(with_caption(frame[..., :3], caption), None if math.isnan(time) else time)
    notify(f"wrote {target}")


def _table(results: Iterator[Result], per_clip: bool, stream: TextIO) -> None:
    video = None
    for result in results:
        lines = [] if result["video"] == video else [result["video"]]
        video = result["video"]
        if not per_clip:
            lines += ["  {probability:6.1%}  {label}".format(**found) for found in result["labels"]]
        else:
            form = "frames {first_frame}-{last_frame}" if result["start"] is None else "{start:8.2f} -{end:8.2f} s"
            labels = ", ".join("{label} {probability:.1%}".format(**found) for found in result["labels"])
            lines.append(f"  {form.format(**result)}  {labels}")
        print_line("\n".join(lines), stream)


def _json(results: Iterator[Result], per_clip: bool, stream: TextIO) -> None:
    stream.write("[")
    for i, result in enumerate(results):
        stream.write(("," if i else "") + "\n" + json.dumps(result))
    stream.write("\n]\n")


def _csv(results: Iterator[Result], per_clip: bool, stream: TextIO) -> None:
    times = ["start", "end", "first_frame", "last_frame"] if per_clip else []
    columns = ["video", *times, "rank", "label", "probability", "score"]
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(columns)
    for result in results:
        for rank, found in enumerate(result["labels"], 1):
            row = {**result, **found, "rank": rank}
            writer.writerow(spreadsheet_text(row[c]) if isinstance(row[c], str) else row[c] for c in columns)


WRITERS = {"table": _table, "json": _json, "csv": _csv}
