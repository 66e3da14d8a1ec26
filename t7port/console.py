"""What appears on the screen."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

# No monitor thread and no lock between processes: loaders are forked from this one, and may be killed.
tqdm.monitor_interval = 0
tqdm.set_lock(threading.RLock())
_on_lost_output: list[Callable[[], None]] = []


def _speaks() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(text: str) -> None:
    """Print a line, above any progress bar. Of several ranks, only the first speaks."""
    if _speaks():
        print_line(text, sys.stdout)


def notify(text: str) -> None:
    """Like `say`, for remarks that are not part of a command's output."""
    if _speaks():
        print_line(text, sys.stderr)


def print_line(text: str, stream: Any) -> None:
    """What the stream's encoding lacks is escaped: a name must not end a run."""
    encoding = stream.encoding or "utf-8"
    try:
        with tqdm.external_write_mode(stream, nolock=True):
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:
        if not _on_lost_output:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        _on_lost_output[-1]()


@contextmanager
def on_lost_output(callback: Callable[[], None]) -> Iterator[None]:
    """If the terminal or the pipe goes away meanwhile, call `callback` and carry on in silence."""
    _on_lost_output.append(callback)
    try:
        yield
    finally:
        _on_lost_output.pop()


def is_nth(number: int, every: int) -> bool:
    """Whether to print the line of this batch or video. With `every` 0, never."""
    return every > 0 and number % every == 0


def progress(title: str, total: int | None, unit: str, done: int = 0, items: Iterable[Any] | None = None) -> Any:
    """A bar with the time left. It shows only on a terminal."""
    hidden = not (_speaks() and sys.stderr.isatty())
    return tqdm(items, title, total, unit=unit, initial=done, leave=False, disable=hidden, dynamic_ncols=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")
