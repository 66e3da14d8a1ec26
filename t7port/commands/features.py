"""Write a model's penultimate layer for each clip: NAME.npy (clips x features) and NAME.times.npy (start, end)."""

from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from t7port.commands import applying
from t7port.console import counted, say
from t7port.errors import VideoError
from t7port.outputs import Output


def configure(parser: ArgumentParser) -> None:
    applying.add_model_and_videos(parser)
    parser.add_argument("-o", "--output", default="features", metavar="DIR", help="(default: ./features)")
    parser.add_argument("--stride", type=int, metavar="N", help="the same as --test_stride")


def run(source: str, videos: list[str], output: str, stride: int | None, force: bool, **settings: Any) -> int:
    from t7port.data.annotations.folders import FEATURES_ENDING
    from t7port.evaluation.finding import find_videos

    paths = find_videos(videos)
    outputs = applying.outputs_by_video(output, paths, [".npy", FEATURES_ENDING], "features", force)
    classifier = applying.load_classifier(source, **{"test_stride": stride, **settings})
    failures = applying.Failures(len(paths))
    for path, clips in classifier.clip_features(paths):
        features, times = outputs[path]
        try:
            count = _write(features, times, clips)
            say(f"{features.path}: {counted(count, 'clip')}")
        except VideoError as error:
            failures.note(error)
    return failures.exit_status


def _write(features_output: Output, times_output: Output, clips: Iterator[Any]) -> int:
    """Row by row, so that memory does not grow with the video."""
    import numpy as np
    from numpy.lib.format import write_array_header_1_0

    with times_output.open() as times, features_output.open() as features:

        def headers(rows: int, width: int) -> None:
            # NumPy pads a header so that the number of rows can grow in place.
            for file, shape, kind in ((times, (rows, 2), "<f8"), (features, (rows, width), "<f4")):
                file.seek(0)
                write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": shape})

        for count, (clip, outputs) in enumerate(clips, 1):
            if count == 1:
                headers(0, outputs[0].size)
            times.write(np.array([clip.start, clip.end], "<f8").tobytes())
            features.write(outputs.mean(0).astype("<f4").tobytes())
        headers(count, outputs[0].size)
    return count
