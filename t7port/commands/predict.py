"""Label videos with a trained model. No annotation or architecture flags are needed."""

import csv
import json
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

from t7port.commands import applying
from t7port.commands.arguments import at_least
from t7port.console import print_line
from t7port.errors import VideoError
from t7port.outputs import Output

Prediction = dict[str, Any]  # see `evaluation.prediction`


def configure(parser: ArgumentParser) -> None:
    applying.add_model_and_videos(parser)
    parser.add_argument("--top", type=int, default=5, metavar="N", help="labels to give (default: 5)")
    parser.add_argument("--per_clip", action="store_true", help="a result for each clip, with its times")
    parser.add_argument("--format", choices=WRITERS, help="(default: by --output's ending, or table)")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to the screen")
    applying.add_labels_and_render(parser, "write each video with its clips' labels")


def run(
    source: str,
    videos: list[str],
    labels: str | None,
    top: int,
    per_clip: bool,
    format: str | None,
    output: str | None,
    render: str | None,
    force: bool,
    **settings: Any,
) -> int:
    from t7port.data.annotations.folders import RENDERED_ENDING
    from t7port.evaluation.finding import find_videos
    from t7port.evaluation.prediction import predict_clip, predict_video

    at_least("top", top, 1)
    paths = find_videos(videos)
    renders = applying.outputs_by_video(render, paths, [RENDERED_ENDING], "predict", force) if render else {}
    classifier = applying.load_classifier(source, labels=labels, **settings)
    inputs = [str(classifier.model.path), labels, *paths]
    table = applying.Table(output, "predict", force, inputs) if output else None
    failures = applying.Failures(len(paths))

    def predictions() -> Iterator[Prediction]:
        for path, clips in classifier.scored_clips(paths):
            captions: dict[int, str] = {}
            if render:
                clips = _noting_captions(clips, classifier.labels, captions)
            try:
                if per_clip:
                    yield from (predict_clip(path, clip, classifier.labels, top) for clip in clips)
                else:
                    yield predict_video(path, clips, classifier.labels, top)
                if render:
                    _render(path, renders[path][0], captions)
            except VideoError as error:
                failures.note(error)

    write = WRITERS.get(format or Path(output or "").suffix.lower()[1:], _table)
    with table.writing(failures) if table else nullcontext(sys.stdout) as stream:
        write(predictions(), per_clip, stream)
        stream.flush()
    return failures.exit_status


def _noting_captions(clips: Iterator[Any], labels: list[str], captions: dict[int, str]) -> Iterator[Any]:
    """Pass the clips on, and put each one's best label in `captions` under its first frame."""
    from t7port.evaluation.prediction import predict_clip

    for clip in clips:
        prediction = predict_clip("", clip, labels, 1)
        captions[prediction["first_frame"]] = "{label}  {probability:.0%}".format(**prediction["labels"][0])
        yield clip


def _render(path: str, target: Output, captions: dict[int, str]) -> None:
    from t7port.video.pictures import with_caption

    caption = ""

    def decorate(frame: Any, position: int, _: float) -> Any:
        nonlocal caption
        caption = captions.get(position, caption)
        return with_caption(frame, caption)

    applying.write_rendered(path, target, decorate)


def _table(predictions: Iterator[Prediction], per_clip: bool, stream: TextIO) -> None:
    video = None
    for prediction in predictions:
        lines = [] if prediction["video"] == video else [prediction["video"]]
        video = prediction["video"]
        if not per_clip:
            lines += ["  {probability:6.1%}  {label}".format(**found) for found in prediction["labels"]]
        else:
            form = "frames {first_frame}-{last_frame}" if prediction["start"] is None else "{start:8.2f} -{end:8.2f} s"
            labels = ", ".join("{label} {probability:.1%}".format(**found) for found in prediction["labels"])
            lines.append(f"  {form.format(**prediction)}  {labels}")
        print_line("\n".join(lines), stream)


def _json(predictions: Iterator[Prediction], per_clip: bool, stream: TextIO) -> None:
    stream.write("[")
    for i, prediction in enumerate(predictions):
        stream.write(("," if i else "") + "\n" + json.dumps(prediction))
    stream.write("\n]\n")


def _csv(predictions: Iterator[Prediction], per_clip: bool, stream: TextIO) -> None:
    from t7port.evaluation.prediction import columns, rows

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(columns(per_clip))
    writer.writerows(map(applying.spreadsheet_row, rows(predictions, per_clip)))


WRITERS = {"table": _table, "json": _json, "csv": _csv}
