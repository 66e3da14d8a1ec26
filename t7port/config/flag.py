"""How a flag is declared. Each is a dataclass field that carries its help text and limits."""

from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

# The sections of --help, in order.
START, DATA, CLIPS, MODEL = "start here", "data", "clips", "model"
OPTIMISER, REGULARISATION, TEST = "optimiser and schedule", "regularisation", "validation and test"
RUN, HARDWARE, WATCH = "checkpoints and resuming", "hardware", "watching a run"
SECTIONS = (START, DATA, CLIPS, MODEL, OPTIMISER, REGULARISATION, TEST, RUN, HARDWARE, WATCH)


def flag(default: Any, section: str, text: str, free: bool = False, **rules: Any) -> Any:
    """A `free` flag may change when a run is resumed.

    The rules are `choices`; the limits `least`, `most`, `above` and `below`; and `bare`, the value
    that the flag has when it is given alone.
    """
    return field(default=default, metadata={"section": section, "help": text, "free": free, **rules})


@dataclass_transform()
def flag_group(cls: type[T]) -> type[T]:
    """A frozen dataclass of flags. Nothing compares or prints them, and generating those methods would delay --help."""
    return dataclass(frozen=True, eq=False, repr=False)(cls)
