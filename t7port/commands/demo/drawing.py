"""Drawn footage whose classes can be told apart only by motion."""

import csv
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from t7port.errors import InputError
from t7port.files import PathLike
from t7port.video.pictures import video_writer

# Rise per frame and growth per frame, as parts of the height. Mirroring changes none of them.
MOTIONS = {"falling": (0.03, 0.0), "growing": (0.0, 0.008), "rising": (-0.03, 0.0), "shrinking": (0.0, -0.008)}
BALLS = 5
PERIOD = 24


def draw_frames(motion: str, seed: int, n_frames: int, size: tuple[int, int]) -> Iterator[NDArray[np.uint8]]:
    """Balls over a mottled background. `size` is width and height."""
    random, (width, height) = np.random.default_rng(seed), size
    mottle = random.integers(0, 110, (6, 8, 3), np.uint8)
    background = Image.fromarray(mottle).resize(size, Image.Resampling.BICUBIC)
    places, colours = random.random((BALLS, 2)), random.integers(140, 256, (BALLS, 3)).tolist()
    radii = random.uniform(0.1, 0.14, BALLS)
    speed, growth = MOTIONS[motion]
    for t in range(n_frames):
        picture = background.copy()
        draw = ImageDraw.Draw(picture)
        for (x, y), radius, colour in zip(places, radii, colours):
            middle = np.array([x * width, (y + speed * t) % 1 * height])
            reach = (radius + growth * (t % PERIOD - PERIOD / 2)) * height
            draw.ellipse([*(middle - reach), *(middle + reach)], tuple(colour))
        yield np.asarray(picture)


def draw_videos(folder: PathLike, per_class: int, n_frames: int = PERIOD, size: tuple[int, int] = (96, 72)) -> None:
    """`folder/motion/N.mp4`. Files that exist are left as they are."""
    for c, motion in enumerate(MOTIONS):
        for i in range(per_class):
            path = Path(folder, motion, f"{motion}_{i:03d}.mp4")
            if not path.exists():
                with video_writer(path, 25) as write:
                    for frame in draw_frames(motion, i * len(MOTIONS) + c, n_frames, size):
                        write(frame)


def draw_recordings(folder: PathLike, names: Sequence[str], table: PathLike, size: tuple[int, int] = (48, 36)) -> None:
    """Recordings in which the balls rise, fall or rest, and a table of when they move. No file may exist yet."""
    rows: list[tuple[object, ...]] = [("file", "start", "end", "label")]
    for name in names:
        if Path(folder, name).exists():
            raise InputError(f"{Path(folder, name)}: exists already")
        random, count = np.random.default_rng(zlib.crc32(name.encode())), 0
        with video_writer(Path(folder, name), 25) as write:
            for motion in random.permutation(["rising", "falling"] * 2).tolist():
                rest, length, seed = random.integers(20, 45, 3).tolist()
                frames = list(draw_frames(motion, seed, length, size))
                for frame in [frames[0]] * rest + frames:
                    write(frame)
                count += rest + length
                rows.append((name, (count - length) / 25, count / 25, motion))
    with open(table, "x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
