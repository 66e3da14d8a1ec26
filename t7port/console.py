"""What appears on the screen."""

import os
import sys
import threading
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

# No monitor thread and no lock between processes: loaders are forked from this one, and may be killed.
tqdm.monitor_interval = 0
tqdm.set_lock(threading.RLock())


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
    with tqdm.external_write_mode(stream, nolock=True):
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def progress(title: str, total: int | None, unit: str, done: int = 0, items: Iterable[Any] | None = None) -> Any:
    """A bar with the time left. It shows only on a terminal."""
    hidden = not (_speaks() and sys.stderr.isatty())
    return tqdm(items, title, total, unit=unit, initial=done, leave=False, disable=hidden, dynamic_ncols=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s")
