"""The errors that reach a user as one line, without a traceback."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class T7portError(Exception):
    """Something the user can mend. The message names the file or flag, and the cause."""


class InputError(T7portError, ValueError):
    """A file or an option that cannot be used."""


class T7Error(InputError):
    """A `.t7` file that cannot be read."""


class VideoError(InputError):
    """A video file or frame folder that cannot be read."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class Diverged(T7portError):
    """The loss or the weights are no longer finite."""

    def __str__(self) -> str:
        return f"{self.args[0]}. The checkpoints so far are intact; try a lower --learning_rate, or --clip_grad"


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after its state was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def first_line(error: BaseException) -> str:
    """Enough of another library's message to quote in ours."""
    return str(error).strip().partition("\n")[0]


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Put a file's name before the message of any `InputError` from code that does not know it."""
    try:
        yield
    except InputError as error:
        error.args = (f"{subject}: {error}",)
        raise


def exit_status(work: Callable[[], int | None]) -> int:
    """Do `work`, turning what the user can mend into one line."""
    try:
        return work() or 0
    except KeyboardInterrupt as stop:
        return 128 + (stop.signal_number if isinstance(stop, Interrupted) else signal.SIGINT)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except T7portError as error:
        message = str(error)
    except (MemoryError, getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)):
        message = "out of memory; try a smaller --batch_size, with --accumulate to make up for it"
    print(f"error: {message}", file=sys.stderr)
    return 1
