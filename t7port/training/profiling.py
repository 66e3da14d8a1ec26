"""`--prof`: a trace of the first steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from t7port.console import say


class Profile:
    def __init__(self, steps: int, path: Path) -> None:
        self.steps_left, self.path = steps, path
        self.profiler: torch.profiler.profile | None = None

    @contextmanager
    def step(self) -> Iterator[None]:
        if not self.steps_left:
            yield
            return
        if self.profiler is None:
            self.profiler = torch.profiler.profile(record_shapes=True)
            self.profiler.start()
        with torch.profiler.record_function("train_batch"):
            yield
        self.steps_left -= 1
        if not self.steps_left:
            self.finish()

    def finish(self) -> None:
        if self.profiler is not None:
            self.profiler.stop()
            self.profiler.export_chrome_trace(str(self.path))
            self.profiler = None
            say(f"profiler trace: {self.path}")
