"""SIGINT and SIGTERM as requests to stop at the next safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Signals:
    number: int = 0  # of the signal that was caught

    def catch(self, number: int, frame: object) -> None:
        if number == self.number == signal.SIGINT:  # Ctrl-C twice: the user will not wait
            raise KeyboardInterrupt
        self.number = number


@contextmanager
def catching_signals() -> Iterator[Signals]:
    signals = Signals()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, signals.catch) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
