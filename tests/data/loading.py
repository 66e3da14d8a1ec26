"""Small datasets, and loading them in this process."""

import av
import numpy as np
from helpers import write_video

from t7port.config.settings import make_options
from t7port.data.batches import start_loaders
from t7port.data.dataset import SUBSETS, load_dataset


def load(root, table=None, earlier=(), resuming=False, fold=0, **flags):
    options = make_options(video_path=root, annotation_path=table, n_threads=0, **flags)
    with start_loaders(options) as queue:
        return load_dataset(options, SUBSETS, queue, earlier, resuming, fold)


def footage(path, seed, count=12, size=32, **settings):
    """A figure that wanders before a wall. The wall is the same for every seed."""
    wall = np.random.default_rng(0).integers(60, 200, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    places = np.random.default_rng(seed).integers(0, 24, (count, 2))
    frames = []
    for i, (y, x) in enumerate(places):
        pixels = wall.copy()
        if i:  # every video starts with the empty scene
            pixels[y : y + 8, x : x + 8] = 255
        frames.append(av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(size, size, "yuv420p"))
    return write_video(path, count, size=(size, size), frames=frames, **settings)


def names(dataset, subset):
    return sorted(video.entry.name for video in dataset.videos[subset])


def segments(dataset, *subsets):
    """The file, label, and first and last frame (from 0) of each sample."""
    samples = (sample for subset in subsets or SUBSETS for sample in dataset.samples(subset))
    return sorted((s.video.path.rpartition("/")[2], dataset.labels[s.label], s.first - 1, s.last - 1) for s in samples)


def table(path, *rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path
