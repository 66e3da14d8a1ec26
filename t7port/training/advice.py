"""Saying, once, what `t7port prepare` would gain."""

from t7port.console import say
from t7port.data.annotations.entries import TRAINING
from t7port.data.dataset import Dataset

LARGE_VIDEO = 640 * 360
LEAST_WAIT = 1.0  # seconds


class Advice:
    def __init__(self, dataset: Dataset) -> None:
        pixels = [video.scored.video.pixels for video in dataset.videos[TRAINING]]
        self.applies = sum(pixels) >= LARGE_VIDEO * len(pixels)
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
            say(
                f"{self.waiting / total:.0%} of the time goes to waiting for large videos to be decoded. On frames "
                f"from `t7port prepare`, training would be up to {total / self.stepping:.1f} times as fast."
            )
