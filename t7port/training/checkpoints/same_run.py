"""Whether a result folder holds this very run, and what a run takes over from a record."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from t7port.config.clips import MODEL_INPUT_FLAGS
from t7port.config.model import ARCHITECTURE_FLAGS
from t7port.config.options import FLAGS, Options, as_flags
from t7port.config.recipes import RECIPES
from t7port.config.records import is_lua_record, regimes_of, to_record
from t7port.config.settings import CODE_FLAGS, IMAGE_MODELS, ROOTED, with_values
from t7port.console import say

Record = Mapping[str, Any]
DATA_PATHS = ("video_path", "annotation_path")
# The flags that decide what a run computes. The others may change when it is resumed.
FIXED_FLAGS = [name for name, flag in FLAGS.items() if not flag.metadata["free"]]
# Of those, the ones that say how a network is trained, not where it or the data come from.
SOURCE_FLAGS = (*ROOTED, *CODE_FLAGS, *IMAGE_MODELS, "bgr_premodel", "n_classes", "folds", "debug")
TRAINING_FLAGS = [name for name in FIXED_FLAGS if name not in (*SOURCE_FLAGS, *ARCHITECTURE_FLAGS)]


def as_it_began(options: Options, record: Record) -> Options:
    """The options of a stored run whose values came from a recipe or from `--continue_from`.

    The recipe may have changed since, and the other run may be gone.
    """
    if "exact_colors" not in record.get("given", ()):  # runs of the first release have it without having asked
        options = with_values(options, record, ["exact_colors"])
    same_recipe = options.recipe and options.recipe == record.get("recipe")
    if not same_recipe and not (options.continue_from and record.get("continue_from")):
        return options
    from_recipe = set(RECIPES.get(options.recipe, ())) - {*CODE_FLAGS}
    # What the user gave then and leaves out now is a difference, and is not filled in.
    names = {*TRAINING_FLAGS, *from_recipe} - set(record.get("given", ()))
    options = with_values(options, record, names)
    if options.continue_from and not options.lr_path and "lr_path" not in record.get("given", ()):
        options = replace(options, regimes=regimes_of(record))
    return options


def continuing(options: Options, record: Record) -> Options:
    """Take the training values of the run that `--continue_from` names, unless flags or a recipe say otherwise."""
    names = [name for name in TRAINING_FLAGS if name in record and name not in RECIPES.get(options.recipe, ())]
    if options.regimes:
        names = [name for name in names if name != "lr_schedule"]
    taken = with_values(options, record, names)
    values = {name: getattr(taken, name) for name in names if getattr(taken, name) != getattr(options, name)}
    described = [as_flags(values)] if values else []
    if record.get("regimes") and not (options.regimes or options.lr_schedule or "learning_rate" in options.given):
        regimes = regimes_of(record)
        if "weight_decay" in options.given:
            regimes = [[first, last, rate, options.weight_decay] for first, last, rate, _ in regimes]
        taken = replace(taken, regimes=regimes)
        described.append(f"the lr.lua schedule {regimes}")
    if described:
        say(f"taken from {options.continue_from}: {' and '.join(described)}")
    return taken


def differences(options: Options, record: Record) -> list[str]:
    """How the recorded run differs from this one, in words."""
    ours, found = to_record(options), []
    settled_by_model = {"n_classes"} - options.given
    if options.premodel_path or options.pretrained_2d or options.continue_from or options.begin_epoch > 1:
        settled_by_model |= set(MODEL_INPUT_FLAGS) - options.given - set(record.get("given", ()))
        settled_by_model |= set(ARCHITECTURE_FLAGS) - ({"model"} if options.own_model is not None else set())
    for name in (*sorted(FIXED_FLAGS), "regimes"):
        if name in settled_by_model or (name not in record and is_lua_record(record)):
            continue
        stored = record[name] if name in record else FLAGS[name].default
        if stored != ours[name] and not is_same_place(name, record, ours):
            subject = "the lr.lua schedule" if name == "regimes" else f"--{name}"
            found.append(f"{subject} was {stored!r}, now {ours[name]!r}")
    return found


def has_same_data(options: Options, record: Record) -> bool:
    ours = to_record(options)
    if is_lua_record(record):  # its paths are relative to a folder that it does not name
        return True
    return all(is_same_place(name, record, ours) for name in DATA_PATHS) and record.get("split") == options.split


def is_same_place(name: str, a: Record, b: Record) -> bool:
    """Whether a path is the same in two records, or has moved together with the result folder or the root."""
    if name not in (*ROOTED, *IMAGE_MODELS, *CODE_FLAGS):
        return False
    return not _ways_to_name(a, name).isdisjoint(_ways_to_name(b, name))


def _ways_to_name(record: Record, name: str) -> set[tuple[str, ...]]:
    value = record.get(name) or []
    paths = [os.path.abspath(str(path)) for path in (value if isinstance(value, list) else [value])]
    ways = {("absolute", *paths)}
    for base in ("result_path", "root_path"):
        if record.get(base):
            ways.add((base, *(os.path.relpath(path, str(record[base])) for path in paths)))
    return ways
