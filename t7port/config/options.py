"""All the options of a run. A part of the program asks only for the subject that it needs."""

from dataclasses import dataclass

from t7port.config.clips import LoaderOptions
from t7port.config.data import DataOptions
from t7port.config.flag import START, flag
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


@dataclass(frozen=True)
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
    recipe: str = flag("", START, "a set of defaults; see the end of this help", free=True, choices=("", *RECIPES))
    given: frozenset[str] = frozenset()  # not a flag: the names of those that the user set
