"""Write a model's penultimate layer for each clip: NAME.npy (clips x features) and NAME.times.npy (start, end)."""

from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t7port.commands.predict import add_model_and_videos, output_names
from t7port.console import counted, say
from t7port.errors import VideoError
from t7port.files import replacing


def configure(parser: ArgumentParser) -> None:
    add_model_and_videos(parser)
    parser.add_argument("-o", "--output", default="features", metavar="DIR", help="(default: ./features)")
    parser.add_argument("--stride", type=int, metavar="N", help="frames between clips; the same as --test_stride")


def run(model: str, videos: list[str], output: str, stride: int | None, **flags: Any) -> int:
    from t7port.evaluation.inference import Inference, find_videos

    paths = find_videos(videos)
    inference = Inference(model, {"test_stride": stride, **flags}, features=True)
    names = output_names(paths)
    for path, clips in inference.videos(paths):
        try:
            count = _write(Path(output, names[path]), clips)
            say(f"{Path(output, names[path])}.npy: {counted(count, 'clip')}")
        except VideoError as error:
            inference.note_failure(error)
    return 1 if inference.failed else 0


def _write(stem: Path, clips: Iterator[Any]) -> int:
    """Row by row, so that memory does not grow with the video."""
    import numpy as np
    from numpy.lib.format import write_array_header_1_0

    with replacing(f"{stem}.times.npy") as times, replacing(f"{stem}.npy") as features:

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
