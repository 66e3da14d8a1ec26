"""What `predict`, `events` and `features` share: their arguments, and where their outputs may go."""

import io
import math
import os
import shutil
import tempfile
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from t7port.commands.arguments import add_flags
from t7port.config.clips import MODEL_INPUT_FLAGS
from t7port.console import notify
from t7port.errors import InputError, VideoError
from t7port.files import spreadsheet_text
from t7port.outputs import Output
from t7port.video.names import has_video_suffix

if TYPE_CHECKING:
    from t7port.evaluation.classifier import Classifier

FLAGS = (
    *MODEL_INPUT_FLAGS,
    *("bgr_premodel", "test_crops", "test_stride", "test_batch_size", "precision"),
    *("n_threads", "no_cuda", "gpu_id", "amp"),
)
# Where these flags mean something else than in training, or have another default.
HELP = {
    "sample_size": "side of a clip in pixels, or HxW (default: the model's)",
    "sample_duration": "frames in a clip (default: the model's)",
    "frame_stride": "take every Nth frame (default: the model's)",
    "spread_frames": "spread a clip's frames over the whole video (default: as the model was trained)",
    "crop": "whole: the whole frame; c or r: its centre (default: the model's)",
    "roi": "X,Y,W,H in pixels: use only this region of every frame (default: the model's)",
    "bgr_premodel": "the model expects BGR",
    "test_stride": "frames between clips (default: a clip's length)",
    "test_batch_size": "clips in a batch (default: 32)",
    "n_threads": "videos that are decoded at once (default: 4)",
}


def add_model_and_videos(parser: ArgumentParser, **own_help: str) -> None:
    parser.add_argument("source", metavar="MODEL", help="a result folder, or a model such as model_best.pt or a .t7")
    parser.add_argument("videos", nargs="+", metavar="VIDEO_OR_FOLDER", help="files, frame folders, or folders of them")
    parser.add_argument("--model", metavar="FILE.py:FUNCTION", help="for a network of your own, as in training")
    parser.add_argument("--force", action="store_true", help="replace files that are not this command's earlier output")
    add_flags(parser, FLAGS, texts=HELP | own_help)


def add_labels_and_render(parser: ArgumentParser, rendered: str) -> None:
    parser.add_argument("--labels", metavar="FILE", help="class names for a model that has none, such as the Lua's")
    parser.add_argument("--render", nargs="?", const="rendered", metavar="DIR", help=f"{rendered} (alone: ./rendered)")


def load_classifier(source: str, **settings: Any) -> "Classifier":
    from t7port.evaluation.classifier import Classifier

    classifier = Classifier(source, **settings)
    notify(f"using {classifier.model}")
    return classifier


def output_names(paths: Sequence[str], endings: Sequence[str] = ("",)) -> dict[str, str]:
    """For each video a relative name, from as much of its path as keeps all names apart under all `endings`."""
    absolute = {path: Path(os.path.abspath(path)) for path in paths}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    whole = {path: str(place.relative_to(root)) for path, place in absolute.items()}
    stems = {path: name if os.path.isdir(path) else os.path.splitext(name)[0] for path, name in whole.items()}
    for names in (stems, whole):
        owners = defaultdict(set)
        for path, ending in product(paths, endings):
            owners[(names[path] + ending).casefold()].add(str(absolute[path]))  # some file systems ignore letter case
        rivals = max(owners.values(), key=len)
        if len(rivals) == 1:
            return names
    raise InputError(f"{' and '.join(sorted(rivals))} would have outputs of the same name; rename one")


def outputs_by_video(
    folder: str, paths: Sequence[str], endings: Sequence[str], command: str, force: bool
) -> dict[str, list[Output]]:
    """Each video's files in `folder`. One that was made from another video is not replaced."""
    from t7port.data.annotations.folders import RENDERED_ENDING
    from t7port.evaluation.finding import videos_in

    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder}: is a file, but the outputs of {command} need a folder")
    # In `--render videos/a videos/b` the first folder was meant as an input.
    if os.path.isdir(folder) and not force and any(not video.endswith(RENDERED_ENDING) for video in videos_in(folder)):
        raise InputError(f"{folder}: holds videos, so it is not taken for the outputs; --force writes there anyway")
    return {
        path: [Output(Path(folder, name + end), f"{command} {os.path.realpath(path)}", force, paths) for end in endings]
        for path, name in output_names(paths, endings).items()
    }


class Failures:
    """The videos that could not be read. The others are still done."""

    def __init__(self, n_videos: int) -> None:
        self.n_videos, self.count = n_videos, 0

    def note(self, error: VideoError) -> None:
        self.count += 1
        notify(f"error: {error}")

    @property
    def exit_status(self) -> int:
        return 1 if self.count else 0


class Table:
    """One text file about all the videos."""

    def __init__(self, path: str, command: str, force: bool, inputs: Sequence[str | None]) -> None:
        if has_video_suffix(path):  # as in `-o videos/*.mp4`
            raise InputError(f"{path}: is a video's name, but --output takes the name of the table to write")
        self.force = force
        self.output = Output(path, command, force, filter(None, inputs))

    @contextmanager
    def writing(self, failures: Failures) -> Iterator[TextIO]:
        """A table that lacks some videos goes beside an earlier one, and one that lacks them all goes nowhere."""
        with io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", "backslashreplace", "") as text:
            yield text
            if failures.count == failures.n_videos:
                return
            path = self.output.path
            if failures.count and path.exists() and not self.force:
                self.output = Output(path.with_stem(f"{path.stem}.incomplete"), self.output.origin)
                notify(f"{path} is kept, since not every video could be read")
            text.seek(0)
            with self.output.open() as file:
                shutil.copyfileobj(text.buffer, file)
        notify(f"wrote {self.output.path}")


def spreadsheet_row(row: Sequence[Any]) -> list[Any]:
    return [spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row]


def write_rendered(path: str, target: Output, decorate: Callable[[Any, int, float], Any]) -> None:
    """Write a copy of a video, with `decorate(frame, position, seconds)` in place of each frame."""
    from t7port.video.opening import open_lazily
    from t7port.video.pictures import video_writer

    with video_writer(target.path, 25) as write, open_lazily(path) as video:
        for position, (time, frame) in enumerate(video.play()):
            write(decorate(frame[..., :3], position, time), None if math.isnan(time) else time)
    target.record()
    notify(f"wrote {target.path}")
