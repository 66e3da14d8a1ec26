"""The errors that reach a user as one line, without a traceback."""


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


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after its state was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
