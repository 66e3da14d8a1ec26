"""Measurements of t7port that need a fresh process. Each prints one number: python benchmarks/probes.py NAME ..."""

import sys
import time
from pathlib import Path

import psutil


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def load(table, batch_size, workers):
    from t7port import ClipLoader

    with ClipLoader(Path(table).parent, table, batch_size=int(batch_size), n_threads=int(workers)) as loader:
        for _ in range(2):  # the first epoch warms the workers
            started = time.perf_counter()
            clips = sum(len(inputs) for inputs, _ in loader)
        return clips / (time.perf_counter() - started)


def first_batch(table, results):
    """Seconds until a default ResNet-18 run hands its first batch to `train_batch`."""
    from t7port import train
    from t7port.data.batches import Batch
    from t7port.tasks import task_queue

    def call(callback, result, call=task_queue._call):
        if isinstance(result, Batch):
            sys.exit(print(time.perf_counter() - STARTED))
        call(callback, result)

    task_queue._call = call
    train(video_path=Path(table).parent, annotation_path=table, result_path=results, model="resnet")


def network(name, job, way):
    if way == "t7port":  # what `train` and `Classifier` do first
        from t7port.runtime.openmp import spin_briefly
        from t7port.tasks.allocator import share_one_heap

        share_one_heap()
        if job == "train":
            spin_briefly()
    import networks

    return networks.clips_per_second(name, job, way)


def import_torch():
    import torch  # noqa: F401

    return time.perf_counter() - STARTED


def annotation(path):
    from t7port.data.annotations import read_annotation
    from t7port.tasks.allocator import without_collector
    from t7port.torch7.key_order import pairs_order

    with without_collector():
        return timed(lambda: pairs_order([entry.key for entry in read_annotation([path]).entries]))


def worker_memory(root, annotation, n_clips):
    """Private megabytes of the largest worker after so many clips."""
    from t7port import ClipLoader

    with ClipLoader(root, annotation, batch_size=8, n_threads=2) as loader:
        left = int(n_clips)
        while left > 0:
            left -= sum(len(inputs) for inputs, _ in loader)
        return max(worker.memory_full_info().uss for worker in psutil.Process().children()) / 2**20


def load_model(path):
    from t7port import load_model

    return timed(lambda: load_model(path))


def read_bytes(path):
    return timed(Path(path).read_bytes)


def read_log(path):
    from t7port import read_log

    return timed(lambda: read_log(path))


def read_csv(path):
    import pandas

    return timed(lambda: pandas.read_csv(path, sep="\t"))


def classify(model, video, n_frames):
    """Seconds for one call of a `Classifier` that has been called before, on frames in memory."""
    import numpy as np

    import t7port

    classifier, first = t7port.Classifier(model, no_cuda=True), t7port.open_video(video).read(0, 16)
    frames = np.resize(first, (int(n_frames), *first.shape[1:]))
    classifier.predict(frames)
    started = time.perf_counter()
    for _ in range(5):
        classifier.predict(frames)
    return (time.perf_counter() - started) / 5


STARTED = time.perf_counter()

if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
