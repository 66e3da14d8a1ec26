"""From the flags a user gave to checked `Options`."""

import difflib
import math
import operator
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from t7port.config.aliases import translated
from t7port.config.clips import MODEL_INPUT_FLAGS
from t7port.config.code import describe_code, is_code
from t7port.config.model import ARCHITECTURE_FLAGS, FAMILY_DEFAULTS, is_hub_name
from t7port.config.options import FLAGS, SWITCH_WORDS, Options, kind_of
from t7port.config.recipes import RECIPES
from t7port.errors import InputError
from t7port.torch7.regimes import read_regimes

ROOTED = ("video_path", "annotation_path", "premodel_path", "result_path", "continue_from")
IMAGE_MODELS = ("pretrained_2d", "motion_stream")  # each is a file or a name on the hub
LIMITS = {
    "least": (operator.ge, "at least"),
    "most": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}
MAX_SIDE = 4096
CODE_FLAGS = ("model", "transform")  # these may name code, so they are never taken from a file


def can_be_turned_off(name: str) -> bool:
    """Switches, and the flags that add something which a recipe may ask for."""
    default, rules = FLAGS[name].default, FLAGS[name].metadata
    return default is False or "bare" in rules or "" in rules.get("choices", ()) or name in IMAGE_MODELS


def make_options(defaults: Mapping[str, Any] | None = None, /, **flags: Any) -> Options:
    """Options from flags, over those of a recipe, over `defaults`. Paths become absolute."""
    flags = translated({name: value for name, value in flags.items() if value is not None})
    code = {name: flags[name] for name in CODE_FLAGS if is_code(flags.get(name))}
    flags |= {name: describe_code(source) for name, source in code.items()}
    given = {name: checked(name, value) for name, value in flags.items()}
    recipe = dict(RECIPES.get(given.get("recipe", ""), {}))
    # The user's own choice of weights, schedule or precision takes the place of the recipe's.
    if given.get("premodel_path") or "model" in code:
        recipe.pop("pretrained_2d", None)
    if given.get("no_train") or given.get("continue_from") or given.get("pretrained_2d") or "model" in code:
        recipe.pop("premodel_path", None)
    if given.get("lr_path"):
        recipe.pop("lr_schedule", None)
    if given.get("precision") == "fp64":
        recipe.pop("amp", None)
    family = FAMILY_DEFAULTS.get(given.get("model", ""), {})
    values = {"result_path": Options.result_path, **family, **(defaults or {}), **recipe, **given}
    values |= {f"own_{name}": source for name, source in code.items()}
    root = values.get("root_path", "")
    for name in ROOTED:
        if name == "premodel_path" and is_hub_name(values.get(name, ""), root):
            continue
        if isinstance(values.get(name), list):
            values[name] = [os.path.abspath(os.path.join(root, path)) for path in values[name]]
        elif values.get(name) or name == "result_path":
            values[name] = os.path.abspath(os.path.join(root, values[name]))
    if root:
        values["root_path"] = os.path.abspath(root)
    for name in IMAGE_MODELS:
        if os.path.isfile(values.get(name, "")):
            values[name] = os.path.abspath(values[name])
    options = Options(**values, given=frozenset(given))
    _check_together(options)
    return options


def with_schedule(options: Options) -> Options:
    """Add the rows of `lr.lua`, found as the Lua's users expect."""
    if options.lr_path:
        places = [Path(options.lr_path), Path(options.root_path, options.lr_path)]
        path = next((place for place in places if place.exists()), places[0])
    else:
        path = Path(options.result_path, "lr.lua")
        if not path.exists():
            return options
    regimes = read_regimes(path)
    if options.lr_schedule:
        raise InputError(f"{path} and --lr_schedule {options.lr_schedule} both set the rate; keep one")
    return replace(options, lr_path=os.path.abspath(path), regimes=regimes)


def with_values(options: Options, stored: Mapping[str, Any], names: Iterable[str]) -> Options:
    """Take these flags from a file's record, or their defaults where it lacks them. The user's own still win."""
    wanted = (name for name in names if name not in options.given)
    return replace(options, **{name: checked(name, stored.get(name, FLAGS[name].default)) for name in wanted})


def with_model_flags(options: Options, stored: Mapping[str, Any], fine_tuning: bool = False) -> Options:
    """The options for a loaded model that remembers the flags `stored`.

    It gets the clips that it was trained on, whatever a recipe says, and the record names its real architecture.
    """
    names = set(MODEL_INPUT_FLAGS)
    if stored.get("crop") != "whole" and options.crop != "whole":
        names.remove("crop")  # the Lua's two crops differ only in training
    if fine_tuning:  # the new classifier may learn from other views than the old one did
        names -= {name for name in ("spread_frames", "roi") if not stored.get(name)}
        if stored.get("crop") != "whole":
            names.discard("crop")
    architecture = {name: checked(name, stored[name]) for name in ARCHITECTURE_FLAGS if name in stored}
    if options.own_model is not None:
        architecture.pop("model", None)
    return replace(with_values(options, stored, names), **architecture)


def number_list(name: str, text: str, kind: type) -> list[Any]:
    try:
        numbers = [kind(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(math.isfinite(number) and number > 0 for number in numbers):
        raise InputError(f"--{name} {text}: expected numbers above 0 with commas between them")
    return numbers


def checked(name: str, value: Any) -> Any:
    if name not in FLAGS:
        close = difflib.get_close_matches(name, FLAGS, 1)
        raise InputError(f"unknown option {name}" + (f"; did you mean {close[0]}?" if close else ""))
    default, rules = FLAGS[name].default, FLAGS[name].metadata
    if value is None and default is None:
        return None
    if isinstance(value, str) and can_be_turned_off(name) and (default is False or not value.isdigit()):
        value = SWITCH_WORDS.get(value.lower(), value)
    if value is False and can_be_turned_off(name):
        return default
    if value is True and "bare" in rules:
        return rules["bare"]
    if isinstance(value, list | tuple):
        if name == "annotation_path" and len(value) != 1:
            return [os.fspath(path) for path in value]
        value = ("x" if name == "sample_size" else ",").join(map(str, value))
    if name == "sample_size":
        return _checked_size(str(value))
    kind = kind_of(name)
    try:
        if kind is not str and (isinstance(value, str) or kind(value) != value or not math.isfinite(value)):
            raise ValueError
        value = kind(value)
    except (TypeError, ValueError, OverflowError):
        wanted = {int: "a whole number", float: "a finite number", bool: "True or False"}[kind]
        raise InputError(f"--{name} must be {wanted}, not {value!r}") from None
    if value not in rules.get("choices", (value,)):
        choices = ", ".join(str(choice) for choice in rules["choices"] if choice != "")
        raise InputError(f"--{name} must be one of {choices}, not {value!r}")
    for limit, (holds, words) in LIMITS.items():
        if limit in rules and not holds(value, rules[limit]):
            raise InputError(f"--{name} must be {words} {rules[limit]}, not {value}")
    return value


def _checked_size(text: str) -> str:
    match = re.fullmatch(r"([0-9]{1,9})(?:[xX]([0-9]{1,9}))?", text)
    sides = [int(side) for side in match.groups(match[1])] if match else [0]
    if not 1 <= min(sides) <= max(sides) <= MAX_SIDE:
        raise InputError(f"--sample_size must be N or HxW, from 1 to {MAX_SIDE}, not {text!r}")
    return "x".join(map(str, dict.fromkeys(sides)))


def _check_together(options: Options) -> None:
    refusals = {
        "--scale_step makes a crop larger than the frame": max(options.scales) > 1,
        "--nesterov needs --optimizer sgd, a momentum, and no dampening": options.nesterov
        and (options.optimizer != "sgd" or not options.momentum or bool(options.dampening)),
        "--amp cannot be combined with --precision fp64": options.amp and options.precision == "fp64",
        "--lr_schedule plateau needs validation": options.lr_schedule == "plateau" and options.no_val,
        "--preview_every needs validation": options.preview_every and options.no_val,
        "--no_train with --no_val leaves nothing to do; add --test_video": options.no_train
        and options.no_val
        and not options.test_video,
        "--premodel_path and --pretrained_2d both give the weights; keep one": options.premodel_path
        and options.pretrained_2d,
        "--model and --pretrained_2d both give the network; keep one": options.own_model is not None
        and options.pretrained_2d,
        f"--transform must be FILE.py:FUNCTION, not {options.transform!r}": options.transform
        and options.own_transform is None,
        "--continue_from and --begin_epoch both say where to start; keep one": options.continue_from
        and options.begin_epoch > 1,
        "--linear_probe needs --premodel_path": options.linear_probe
        and not (options.premodel_path or options.continue_from or options.no_train or options.begin_epoch > 1),
        "--close_up and --motion_stream need --linear_probe": not options.linear_probe
        and any(getattr(options, name) for name in options.given & {"close_up", "motion_stream"}),
        "--ft_begin_module and --freeze_params both say what learns; keep one": options.ft_begin_module
        and "freeze_params" in options.given,
        "--bgr_premodel needs --premodel_path": options.bgr_premodel
        and not options.premodel_path
        and options.begin_epoch == 1,
    }
    for message, refused in refusals.items():
        if refused:
            raise InputError(message)
    options.region  # noqa: B018 (refuses a malformed --roi)
    if options.gpu_ids:
        ids = number_list("gpu_ids", options.gpu_ids, int)
        if len(set(ids)) < len(ids):
            raise InputError(f"--gpu_ids {options.gpu_ids} names a GPU twice")
    if options.class_weights not in ("", "balanced"):
        number_list("class_weights", options.class_weights, float)
