"""Videos into frame folders and an annotation that both the port and the Lua read."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import simplejpeg
from av.video.reformatter import VideoReformatter

from t7port import cache
from t7port.config.options import Options
from t7port.console import counted, progress, say
from t7port.data.annotations.entries import NO_LABEL, TESTING
from t7port.data.batches import start_loaders
from t7port.data.dataset import SUBSETS, Dataset, load_dataset
from t7port.data.samples import LeftOut, Video, left_out_table
from t7port.data.split_record import SplitRecord
from t7port.errors import InputError, VideoError
from t7port.files import locked_folder, partial_name, write_json, write_text
from t7port.tasks.worker import report_progress
from t7port.video.opening import reopen
from t7port.video.source import VideoInfo

ORIGIN = ".origin"  # in each finished folder: what it was made from, and how
ANNOTATION = "annotation.json"


class Format(NamedTuple):
    side: int
    quality: int


class Task(NamedTuple):
    video: VideoInfo
    frames: range
    folder: str


def prepare(options: Options, output: str, form: Format) -> None:
    root = Path(os.path.abspath(output))
    if root.resolve().is_relative_to(Path(options.video_path).resolve()):
        raise InputError(f"{root}: is inside --video_path, where the frames would pass for more videos")
    with start_loaders(options) as queue:
        earlier = SplitRecord.of_annotation(root / ANNOTATION) if (root / ORIGIN).exists() else None
        dataset = load_dataset(options, SUBSETS, queue, [earlier] if earlier else [])
        dataset.require_any()
        say("\n".join([dataset.summary(), *dataset.notes]))
        planned = list(_plan(dataset, root))
        mine = root / ORIGIN
        if root.is_dir() and not mine.exists() and any(name[0] != "." for name in os.listdir(root)):
            raise InputError(f"{root}: holds files that `t7port prepare` did not write; choose an empty folder")
        with locked_folder(root), progress("extracting", len(planned), "video") as bar:
            mine.touch()
            database: dict[str, Any] = {}
            fresh: list[bool] = []

            def note(key: str, entry: dict[str, Any], outcome: bool | VideoError) -> None:
                if isinstance(outcome, VideoError):
                    dataset.left_out.append(LeftOut(outcome.path, entry["subset"], outcome.cause))
                else:
                    database[key] = entry
                    fresh.append(outcome)
                bar.update()

            for key, entry, task in planned:
                queue.addjob(partial(extract, task, form), partial(note, key, entry))
            queue.synchronize()
            write_json(
                root / ANNOTATION, {**_classes(dataset), "database": database, "record": dataset.record.to_plain()}
            )
            if dataset.left_out or (root / "left_out.tsv").exists():
                write_text(root / "left_out.tsv", left_out_table(dataset.left_out))
    left_out = f", {len(dataset.left_out):,} left out (see {root / 'left_out.tsv'})" if dataset.left_out else ""
    say(f"{counted(sum(fresh), 'video')} extracted, {len(fresh) - sum(fresh):,} already there{left_out}")
    say("train with: " + shlex.join(["--video_path", str(root), "--annotation_path", str(root / ANNOTATION)]))


def _classes(dataset: Dataset) -> dict[str, Any]:
    if dataset.layout != "activitynet":
        return {"labels": dataset.labels}
    return {"taxonomy": [{"nodeId": i, "nodeName": name, "parentId": None} for i, name in enumerate(dataset.labels)]}


def _safe(name: str) -> str:
    """One visible step of a path, whatever an annotation holds."""
    name = name.replace("/", "_").replace("\0", "_").encode(errors="replace")[:200].decode(errors="ignore")
    return name if name[:1] not in ("", ".") else f"_{name}"


def _plan(dataset: Dataset, root: Path) -> Iterator[tuple[str, dict[str, Any], Task]]:
    """The key, annotation entry and task of each video. In the Kinetics layout a segment becomes a video."""
    taken: set[str] = set()
    for video in sorted((video for videos in dataset.videos.values() for video in videos), key=lambda v: v.key):
        source, first, last, label, _ = video.scored
        key = stem = _safe(video.key.rpartition("/")[2])
        copy = 1
        if key.casefold() in taken:  # keys are shared by all classes
            key = stem = _safe(video.key)
        while key.casefold() in taken:
            copy += 1
            key = f"{stem}_{copy}"
        taken.add(key.casefold())
        entry: dict[str, Any] = {"subset": video.entry.subset, **dataset.provenance(video)}
        if dataset.layout == "activitynet":
            folder, entry["annotations"] = f"v_{key}", _segments(video, dataset.labels)
        else:
            entry["annotations"] = {} if label == NO_LABEL else {"label": dataset.labels[label]}
            parent = "test" if video.entry.subset == TESTING else dataset.labels[label]
            folder = f"{_safe(parent)}/{key}"
            if _safe(parent) != parent:
                entry["video_path"] = folder
        yield key, entry, Task(source, range(first - 1, last), str(root / folder))


def _segments(video: Video, labels: list[str]) -> list[dict[str, Any]]:
    """In the seconds that the Lua's ceil(time x fps) turns back into the same frames, even if the rate varied."""
    fps = _rate(video.scored.video)
    return [{"label": labels[s.label], "segment": [(s.first - 0.5) / fps, (s.last - 0.5) / fps]} for s in video.samples]


def _rate(video: VideoInfo) -> float:
    return video.fps or 25.0


def extract(task: Task, form: Format) -> bool | VideoError:
    """Write one frame folder, whole or not at all. False if it was there already."""
    report_progress(task.video.path)
    folder = Path(task.folder)
    origin = json.dumps([task.video.path, cache.stamp(task.video.path), task.frames.start, task.frames.stop, form])
    if (folder / ORIGIN).is_file() and (folder / ORIGIN).read_text() == origin:
        return False
    draft, shrinker = partial_name(folder), VideoReformatter()
    draft.mkdir(parents=True)
    try:
        with reopen(task.video) as source:
            for number, frame in enumerate(source.frames(task.frames), 1):
                report_progress()
                (draft / f"image_{number:05d}.jpg").write_bytes(_jpeg(frame, form, shrinker))
        for name, content in {"n_frames": len(task.frames), "fps": _rate(task.video), ORIGIN: origin}.items():
            (draft / name).write_text(str(content))
        if (folder / ORIGIN).is_file():
            shutil.rmtree(folder)
        os.replace(draft, folder)
    except VideoError as error:
        return error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return True


def _jpeg(frame: np.ndarray, form: Format, shrinker: VideoReformatter) -> bytes:
    height, width = frame.shape[:2]
    if 0 < form.side < min(height, width):
        factor = form.side / min(height, width)
        picture = av.VideoFrame.from_numpy_buffer(frame, "rgba")
        small = shrinker.reformat(
            picture, round(width * factor), round(height * factor), interpolation="AREA", threads=1
        )
        frame = np.ascontiguousarray(small.to_ndarray())
    return simplejpeg.encode_jpeg(frame, form.quality, "RGBX", "420")
