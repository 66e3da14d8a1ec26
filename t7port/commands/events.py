"""Turn long recordings into a table of events: path, label, start, end and confidence. It is itself an annotation."""

import csv
import json
import unicodedata
from argparse import ArgumentParser
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from t7port.commands import applying
from t7port.console import counted, notify, say
from t7port.errors import InputError, VideoError
from t7port.outputs import Output

if TYPE_CHECKING:
    from t7port.analysis.events import Event, Recording

MOST_TIMELINES = 200


def configure(parser: ArgumentParser) -> None:
    applying.add_model_and_videos(parser, test_stride="frames between clips (default: a quarter of a clip's span)")
    parser.add_argument(
        "-o",
        "--output",
        default="events.csv",
        metavar="FILE",
        help="the table, or with .json ActivityNet's detections; a timeline goes beside it (default: events.csv)",
    )
    parser.add_argument(
        "--min_duration", type=float, metavar="SECONDS", help="the shortest event (default: learnt for each label)"
    )
    parser.add_argument("--truth", metavar="TABLE", help="an annotation to score the events against")
    parser.add_argument("--columns", default="", metavar="path=X,...", help="which of its columns is which")
    applying.add_labels_and_render(parser, "write each video with the timeline under it")


def run(
    source: str,
    videos: list[str],
    output: str,
    min_duration: float | None,
    truth: str | None,
    columns: str,
    labels: str | None,
    render: str | None,
    force: bool,
    **settings: Any,
) -> int:
    from t7port.analysis.timeline import Timelines
    from t7port.data.annotations.entries import some_of
    from t7port.data.annotations.folders import RENDERED_ENDING
    from t7port.evaluation.finding import find_videos

    if Path(output).suffix.lower() not in WRITERS:
        raise InputError(f"{output}: the name of the table must end in .csv, or in .json for ActivityNet's format")
    paths = find_videos(videos)
    table = applying.Table(output, "events", force, [source, labels, truth, *paths])
    _timeline_beside(table.output.path, force)  # a refusal should come before the work
    renders = applying.outputs_by_video(render, paths, [RENDERED_ENDING], "events", force) if render else {}
    classifier = applying.load_classifier(source, labels=labels, **settings)
    true_events = _read_truth(truth, columns, paths, classifier.labels) if truth else {}

    finder, failures, recordings = classifier.event_finder(min_duration), applying.Failures(len(paths)), []
    for result in finder.find(paths):
        if isinstance(result, VideoError):
            failures.note(result)
        else:
            recordings.append(result._replace(truth=true_events.get(result.path)))
    if not recordings:
        return failures.exit_status

    background = finder.settings.background
    with table.writing(failures) as stream:
        WRITERS[Path(output).suffix.lower()](recordings, background, stream)
    _print_summary(recordings, background, f"{classifier.model} against {truth}")
    if seen := [item.path for item in recordings if item.truth is not None and classifier.was_trained_on(item.path)]:
        say(f"these scores look better than they are: the model was trained on {some_of(seen)}")
    timelines, picture = Timelines(recordings, background), _timeline_beside(table.output.path, force)
    with picture.open() as file:
        timelines.sheet(recordings[:MOST_TIMELINES]).save(file, "PNG")
    shown = f", of the first {MOST_TIMELINES} recordings" if len(recordings) > MOST_TIMELINES else ""
    notify(f"wrote {picture.path}{shown}")
    for recording in recordings if render else ():
        try:
            applying.write_rendered(recording.path, renders[recording.path][0], timelines.under_video(recording))
        except VideoError as error:
            failures.note(error)
    return failures.exit_status


def _timeline_beside(table: Path, force: bool) -> Output:
    return Output(table.with_suffix(".png"), "events", force)


def _read_truth(table: str, columns: str, paths: list[str], labels: list[str]) -> dict[str, list["Event"]]:
    from t7port.analysis.events import Event
    from t7port.data.recordings import table_recordings

    def plain(label: str) -> str:
        return unicodedata.normalize("NFKC", label).casefold()

    spellings = {plain(label): label for label in labels}
    events = {
        path: [Event(spellings.get(plain(label), label), start, end) for label, start, end in segments]
        for path, segments in table_recordings(table, paths, columns).items()
    }
    if not events:
        raise InputError(f"{table}: has no row for {paths[0]}" + (" or the other videos" if paths[1:] else ""))
    if absent := [path for path in paths if path not in events]:
        notify(f"{table} has no row for {counted(len(absent), 'video')}, which go unscored: {', '.join(absent[:5])}")
    if unknown := sorted({event.label for each in events.values() for event in each} - set(labels)):
        notify(f"{table} has labels that the model lacks, which count as missed: {', '.join(unknown[:20])}")
    return events


def _print_summary(recordings: list["Recording"], background: str, compared: str) -> None:
    from t7port.analysis.events import EventScores, totals

    say("  events  total time  label")
    for label, (count, seconds) in totals(event for item in recordings for event in item.found).items():
        say(f"{count:8,} {seconds:9,.1f} s  {label}")
    if (scores := EventScores(recordings, background)).recordings:
        say(f"\n{compared}:\n{scores}")


def _csv(recordings: list["Recording"], background: str, stream: TextIO) -> None:
    from t7port.evaluation.events import COLUMNS, event_rows

    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS)
    for recording in recordings:
        writer.writerows(map(applying.spreadsheet_row, event_rows(recording)))


def _activitynet(recordings: list["Recording"], background: str, stream: TextIO) -> None:
    """Detections leave out the background. ActivityNet's files are named `v_` and the key."""
    from t7port.evaluation.events import event_rows

    names = applying.output_names([recording.path for recording in recordings])
    prefix = "v_" if all(name.startswith("v_") for name in names.values()) else ""
    results = {
        names[recording.path].removeprefix(prefix): [
            {"label": label, "score": confidence, "segment": [start, end]}
            for _, label, start, end, confidence in event_rows(recording)
            if label != background
        ]
        for recording in recordings
    }
    json.dump(
        {"version": "VERSION 1.3", "results": results, "external_data": {"used": False, "details": "..."}}, stream
    )


WRITERS = {".csv": _csv, ".json": _activitynet}
