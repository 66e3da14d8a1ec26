"""All the options of a run. A part of the program asks only for the subject that it needs."""

import shlex
from collections.abc import Mapping
from dataclasses import Field, fields
from typing import Any

from t7port.config.clips import LoaderOptions
from t7port.config.data import DataOptions
from t7port.config.flag import START, flag, flag_group
from t7port.config.model import ModelOptions
from t7port.config.recipes import RECIPES
from t7port.config.training import (
    CheckpointOptions,
    LearnerOptions,
    PhaseOptions,
    RegularisationOptions,
    ScheduleOptions,
    WatchOptions,
)


@flag_group
class Options(
    WatchOptions,
    PhaseOptions,
    RegularisationOptions,
    LearnerOptions,
    ScheduleOptions,
    LoaderOptions,
    ModelOptions,
    CheckpointOptions,
    DataOptions,
):
    """Every subject together."""

    recipe: str = flag("", START, "a set of defaults; see the end of this help", free=True, choices=("", *RECIPES))
    given: frozenset[str] = frozenset()  # not a flag: the names of those that the user set


FLAGS: dict[str, Field[Any]] = {flag.name: flag for flag in fields(Options) if flag.metadata}
SWITCH_WORDS = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "none", "0"), False),
}


def kind_of(name: str) -> type:
    default = FLAGS[name].default
    return float if default is None else type(default)


def as_flags(values: Mapping[str, Any]) -> str:
    """As they would be typed."""
    words = []
    for name, value in values.items():
        words += [f"--{name}"] if value is True else [f"--{name}", "off" if value is False else str(value)]
    return shlex.join(words)
