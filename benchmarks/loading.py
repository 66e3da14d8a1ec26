"""The rows that time the loaders. Each takes the `Bench` of run.py, which holds the footage."""

import csv
import os
import random
import statistics
from functools import cache, partial
from pathlib import Path

import av
import numpy as np
from measure import PEER, PROBE, T7PORT, flags, number, output, row

from t7port import open_video

CLIPS = 1280  # in a timed epoch
SHORT_SECONDS, LONG_SECONDS, FPS = 72, 7200, 25


def ours(bench, table, batch_size=16):
    return partial(number, *PROBE, "load", table, batch_size, bench.workers)


def against_peers(bench, table, readers, batch_size=16, **more):
    """The best peer's name and rates, and everyone's rates. `more` adds or replaces contenders of ours."""
    settings = flags(batch_size=batch_size, n_threads=bench.workers)
    peers = {reader: partial(number, *PEER, "load", table, "--reader", reader, *settings) for reader in readers}
    rates = bench.in_turn(**{"t7port": ours(bench, table, batch_size), **peers, **more})
    best = max(peers, key=lambda name: statistics.median(rates[name]))
    others = ", ".join(f"{name} {statistics.median(rates[name]):.3g}" for name in peers if name != best)
    return best + (f" ({others})" if others else ""), rates[best], rates


@cache
def video_readers():
    def is_installed(module):
        return output("-c", f"import torch, {module}; print(1)", allowed=(0, 1))

    return ["pyav", *filter(is_installed, ("decord", "torchcodec"))]


def frames(bench):
    folders = {"frame folders from `prepare`": bench.small_frames, "frame folders as given": bench.arguments.frames}
    for name, folder in folders.items():
        if folder:
            peer, theirs, rates = against_peers(bench, bench.table(folder, CLIPS), ["Pillow"])
            row(f"clips from {name}", "clips/s", rates["t7port"], peer, theirs, "4x")


def prepared(bench):
    folder = next(bench.names)
    output(*T7PORT, "prepare", *flags(video_path=bench.small_videos, output=folder, format="video"))
    from_videos = ours(bench, bench.table(folder, 2 * CLIPS))
    _, theirs, rates = against_peers(bench, bench.table(bench.small_frames, CLIPS), ["Pillow"], t7port=from_videos)
    row("clips after `prepare --format video`", "clips/s", rates["t7port"], "Pillow on frame folders", theirs, "7x")
    row("their size", "MB", [megabytes(folder)], "frame folders", [megabytes(bench.small_frames)], "3x")
    row("their PSNR in RGB, by video", "dB", psnr_by_video(Path(bench.small_videos), folder), target="42")


def megabytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def psnr_by_video(originals, copies):
    """Over every fifth frame of the videos that were not shrunk."""
    found = []
    for path in sorted(copies.rglob("*.mp4")):
        stem = originals / path.relative_to(copies).with_suffix("")
        original, copy = open_video(next(p for p in stem.parent.iterdir() if p.stem == stem.name)), open_video(path)
        if original.describe().pixels == copy.describe().pixels:
            wanted = range(0, len(copy), 5)
            pairs = zip(original.frames(wanted), copy.frames(wanted))
            errors = [np.mean(np.square(a[..., :3].astype(np.float32) - b[..., :3])) for a, b in pairs]
            found.append(10 * np.log10(255**2 / np.mean(errors)))
    return found


def videos(bench):
    peer, theirs, rates = against_peers(bench, bench.table(bench.small_videos, CLIPS // 2), video_readers())
    row("clips from video files", "clips/s", rates["t7port"], peer, theirs, "2.2x")


def large(bench):
    footage = Path(bench.arguments.large or bench.drawn(1, 300, (1280, 720)))
    table = bench.table(footage, 48, keep=lambda video: min(video.read(0, 1).shape[1:3]) >= 720)
    unique, folder = table.with_suffix(".once.csv"), next(bench.names)
    unique.write_text("".join(dict.fromkeys(table.read_text().splitlines(keepends=True))))
    output(*T7PORT, "prepare", *flags(video_path=footage, annotation_path=unique, output=folder, format="video"))
    after = ours(bench, bench.table(folder, CLIPS // 2))
    peer, theirs, rates = against_peers(bench, table, video_readers(), 2, after=after)
    row("clips from 720p H.264", "clips/s", rates["t7port"], peer, theirs, "1.5x")
    row("the same after `prepare --format video`", "clips/s", rates["after"], peer.split()[0], theirs, "30x")


def long(bench):
    """Both files hold the same packets, and the clips come from two copies of each, so that neither stays open."""
    folder = next(bench.names)
    folder.mkdir()
    write_short(next(Path(bench.small_videos).glob("*/*")), folder / "short.mp4")
    write_repeated(folder / "short.mp4", folder / "long.mp4", LONG_SECONDS // SHORT_SECONDS)
    loaders = {}
    for name, seconds in {"long": LONG_SECONDS, "short": SHORT_SECONDS}.items():
        os.link(folder / f"{name}.mp4", folder / f"{name}_2.mp4")
        starts = random.Random(0).sample(range((seconds - 2) * FPS), CLIPS // 2)
        rows = [
            (f"{name}{'_2' if i % 2 else ''}.mp4", i % 3, "train", s / FPS, s / FPS + 2) for i, s in enumerate(starts)
        ]
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "subset", "start", "end"), *rows])
        loaders[name] = ours(bench, folder / f"{name}.csv")
    rates = bench.in_turn(**loaders)
    row("clips from a two-hour file", "clips/s", rates["long"], "from one of 72 s", rates["short"], "0.67x")


def write_short(footage, path):
    """H.264 with a key frame every second, as a camera writes it."""
    source = open_video(footage)
    pictures = source.read(0, len(source))
    with av.open(str(path), "w") as container:
        height, width = pictures.shape[1:3]
        stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "g": str(FPS)}, width=width, height=height)
        for i in range(SHORT_SECONDS * FPS):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pictures[i % len(pictures)], "rgb24")))
        container.mux(stream.encode())


def write_repeated(short, path, times):
    with av.open(str(path), "w") as container:
        for i in range(times):
            with av.open(str(short)) as source:
                original = source.streams.video[0]
                if i == 0:
                    stream = container.add_stream_from_template(original)
                shift = round(i * SHORT_SECONDS / original.time_base)
                for packet in source.demux(original):
                    if packet.size:
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                        container.mux(packet)


ROWS = {work.__name__: work for work in (frames, prepared, videos, large, long)}
