"""Saying, once, what would end the waiting for data."""

import os

from t7port.console import say
from t7port.data.annotations.entries import TRAINING
from t7port.data.dataset import Dataset

LARGE_VIDEO = 640 * 360
LEAST_WAIT = 1.0  # seconds


class Advice:
    def __init__(self, dataset: Dataset, n_workers: int) -> None:
        pixels = [video.scored.video.pixels for video in dataset.videos[TRAINING]]
        self.large = sum(pixels) >= LARGE_VIDEO * len(pixels)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # the ranks on this machine share them
        self.more_workers = cores if cores >= 2 * n_workers else 0
        self.applies = self.large or self.more_workers > 0
        self.batches, self.waiting, self.stepping = 0, 0.0, 0.0

    def note(self, waited: float, took: float) -> None:
        self.batches += 1
        if self.batches == 1:  # the first batch is always waited for
            return
        self.waiting += waited
        self.stepping += took
        if self.applies and self.waiting > max(LEAST_WAIT, self.stepping / 3):
            self.applies = False
            total = self.waiting + self.stepping
            remedies = ["after `t7port prepare --format video`"] * self.large
            remedies += [f"with --n_threads {self.more_workers}"] * bool(self.more_workers)
            say(
                f"{self.waiting / total:.0%} of the time goes to waiting for clips to be decoded. "
                f"Training would be up to {total / self.stepping:.1f} times as fast {' and '.join(remedies)}."
            )
