"""Signals as requests to save and stop at the next safe moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from t7port.console import on_lost_output


class Signals:
    def __init__(self) -> None:
        self.number = 0  # of the signal that was caught

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Losing the screen is such a request too: Ctrl-C on `train | tee log` ends `tee` first."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # `nohup` means that the run should go on
            numbers.append(signal.SIGHUP)
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        before = {number: signal.signal(number, self._catch) for number in numbers}
        try:
            with on_lost_output(self._lose_output):
                yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _catch(self, number: int, frame: object) -> None:
        if number == self.number == signal.SIGINT:  # Ctrl-C twice: the user will not wait
            raise KeyboardInterrupt
        self.number = number

    def _lose_output(self) -> None:
        self.number = self.number or signal.SIGPIPE
