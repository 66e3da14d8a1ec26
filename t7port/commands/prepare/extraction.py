"""Running `prepare`: each video is written whole or not at all, and then the annotation."""

import hashlib
import json
import os
import shlex
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from t7port import cache
from t7port.commands.prepare import layout
from t7port.commands.prepare.destination import ORIGIN, Destination
from t7port.commands.prepare.writers import ORIGIN_TAG, Format, write_frames, write_video
from t7port.config.clips import LoaderOptions
from t7port.config.data import DataOptions
from t7port.console import counted, progress, say
from t7port.data.batches import start_loaders
from t7port.data.dataset import SUBSETS, load_dataset
from t7port.data.samples import LeftOut, left_out_table
from t7port.errors import InputError, VideoError
from t7port.files import partial_name, remove, write_text
from t7port.locking import locked_folder
from t7port.tasks.worker import report_progress
from t7port.video.crops import RegionError
from t7port.video.decoder import Decoder, blaming
from t7port.video.opening import reopen

LEFT_OUT = "left_out.tsv"


def prepare(options: DataOptions, loading: LoaderOptions, output: str, form: Format, force: bool) -> None:
    destination = Destination(output, options, form.kind)
    root = destination.root
    with start_loaders(loading) as queue:
        dataset = load_dataset(options, SUBSETS, queue, destination.earlier_splits())
        dataset.require_any()
        destination.check(dataset, force)
        say("\n".join([dataset.summary(), *dataset.notes]))
        items = list(layout.video_files(dataset) if form.kind == "video" else layout.frame_folders(dataset))
        database: dict[str, Any] = {}
        fresh: list[bool] = []

        def note(item: layout.Item, outcome: bool | VideoError) -> None:
            if isinstance(outcome, VideoError):
                dataset.left_out += [LeftOut(outcome.path, e["subset"], outcome.cause) for e in item.entries.values()]
            else:
                database.update(item.entries)
                fresh.append(outcome)
            bar.update()

        with locked_folder(root), progress("extracting", len(items), "video") as bar:
            destination.claim()
            for item in items:
                queue.addjob(partial(extract, item, root, form, force), partial(note, item))
            queue.synchronize()
            if dataset.left_out or (root / LEFT_OUT).exists():
                write_text(root / LEFT_OUT, left_out_table(dataset.left_out))
            if not database:
                raise InputError(f"no video could be prepared; see {root / LEFT_OUT}")
            record = dataset.record.to_plain()
            destination.write_annotation({**layout.classes(dataset), "database": database, "record": record})
    left_out = f", {len(dataset.left_out):,} left out (see {root / LEFT_OUT})" if dataset.left_out else ""
    say(f"{counted(sum(fresh), 'video')} extracted, {len(fresh) - sum(fresh):,} already there{left_out}")
    words = ["--video_path", str(root), "--annotation_path", str(destination.annotation)]
    if options.background and form.kind == "video":  # with frames, the background has become videos
        words += ["--background", options.background]
    if loading.roi:
        words += ["--roi", loading.roi]
    say("train with: " + shlex.join(words))


def extract(item: layout.Item, root: Path, form: Format, force: bool) -> bool | VideoError:
    """Write one frame folder or file. False if it was there already."""
    report_progress(item.video.path)
    target, origin = root / item.name, _origin(item, form)
    if target.exists():
        earlier = _origin_of(target)
        if earlier == origin:
            return False
        if earlier is None and not force:
            raise InputError(f"{target}: was not written by `t7port prepare`, or is damaged; --force replaces it")
    # Drafts lie at the top, where the next run clears away any that a crash has left.
    draft = partial_name(root / "draft")
    try:
        with reopen(item.video) as source:
            if form.kind == "video":
                write_video(source, item.video, draft, form, origin)
            else:
                write_frames(source, item.video, item.frames, draft, form)
                (draft / ORIGIN).write_text(origin)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and (target.is_dir() or draft.is_dir()):
            remove(target)
        os.replace(draft, target)
    except RegionError:
        raise  # the flag is at fault, not the video
    except VideoError as error:
        return error
    finally:
        if draft.exists():
            remove(draft)
    return True


def _origin(item: layout.Item, form: Format) -> str:
    """Differs if the output would."""
    how = [form.side, form.quality, *(form.region or ())]
    text = json.dumps([item.video.path, cache.stamp(item.video.path), item.frames.start, item.frames.stop, how])
    # A file may be passed on, so it does not carry the user's paths.
    return hashlib.sha256(text.encode()).hexdigest() if form.kind == "video" else text


def _origin_of(target: Path) -> str | None:
    if target.is_dir():
        return (target / ORIGIN).read_text() if (target / ORIGIN).is_file() else None
    try:
        with blaming(str(target)), closing(Decoder(str(target), "mov")) as decoder:
            return decoder.container.metadata.get(ORIGIN_TAG)
    except VideoError:
        return None
