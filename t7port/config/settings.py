"""From the flags a user gave to checked `Options`, and back to `opts.json`."""

import difflib
import math
import operator
import os
import re
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

from t7port.config.options import Options
from t7port.config.recipes import RECIPES
from t7port.errors import InputError
from t7port.files import MEGABYTE, PathLike, parse_json, read_text
from t7port.torch7.regimes import read_regimes

FLAGS: dict[str, Field[Any]] = {flag.name: flag for flag in fields(Options) if flag.metadata}
ROOTED = ("video_path", "annotation_path", "premodel_path", "result_path", "continue_from")
LIMITS = {
    "least": (operator.ge, "at least"),
    "most": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}
# Flags that describe a network. One that is loaded supplies those that the user left out.
INHERITED = (
    *("sample_size", "sample_duration", "frame_stride", "n_classes"),
    *("model", "resnet_depth", "shortcut_type", "batch_norm", "global_pooling"),
)
MAX_SIDE = 4096
DEBUG_STEPS = 3


def kind_of(name: str) -> type:
    default = FLAGS[name].default
    return float if default is None else type(default)


def make_options(**flags: Any) -> Options:
    """Options from flags, over those of a recipe, of SageMaker and the defaults. Paths become absolute."""
    given = {name: _checked(name, value) for name, value in flags.items() if value is not None}
    recipe = dict(RECIPES.get(given.get("recipe", ""), {}))
    for ours, theirs in (("pretrained_2d", "premodel_path"), ("lr_schedule", "lr_path")):
        if given.get(theirs):  # the user's own choice takes the place of the recipe's
            recipe.pop(ours, None)
    if given.get("precision") == "fp64":
        recipe.pop("amp", None)
    values = {"result_path": Options.result_path, **_sagemaker_defaults(), **recipe, **given}
    root = values.get("root_path", "")
    for name in ROOTED:
        if isinstance(values.get(name), list):
            values[name] = [os.path.abspath(os.path.join(root, path)) for path in values[name]]
        elif values.get(name) or name == "result_path":
            values[name] = os.path.abspath(os.path.join(root, values[name]))
    if root:
        values["root_path"] = os.path.abspath(root)
    if os.path.isfile(values.get("pretrained_2d", "")):
        values["pretrained_2d"] = os.path.abspath(values["pretrained_2d"])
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


def inherit(options: Options, saved: dict[str, Any]) -> Options:
    """Take the network's shape from the options stored with it. The number of outputs is its own affair."""
    names = [name for name in INHERITED if name in saved and name not in (*options.given, "n_classes")]
    return replace(options, **{name: _checked(name, saved[name]) for name in names})


def for_debugging(options: Options) -> Options:
    return replace(
        options,
        result_path=os.path.join(options.result_path, "debug"),
        max_steps_per_epoch=DEBUG_STEPS,
        n_threads=0,
        n_gpus=1,
        gpu_ids="",
    )


def number_list(name: str, text: str, kind: type) -> list[Any]:
    try:
        numbers = [kind(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(math.isfinite(number) and number > 0 for number in numbers):
        raise InputError(f"--{name} {text}: expected numbers above 0 with commas between them")
    return numbers


def to_record(options: Options) -> dict[str, Any]:
    """The content of `opts.json`."""
    record = {name: getattr(options, name) for name in FLAGS}
    if options.sample_size.isdigit():
        record["sample_size"] = int(options.sample_size)
    return {**record, "scales": options.scales, "regimes": options.regimes}


def read_record(path: PathLike) -> dict[str, Any]:
    """An `opts.json` of the port or of the Lua, in which a path that was not given is ''."""
    # The Lua escapes apostrophes, which JSON forbids.
    text = re.sub(r"\\(.)", lambda escape: "'" if escape[1] == "'" else escape[0], read_text(path, 16 * MEGABYTE))
    record = parse_json(text, path)
    if not isinstance(record, dict):
        raise InputError(f"{path}: expected a JSON object of options")
    if is_lua_record(record):
        if str(record.get("premodel_path")).rstrip("/") == str(record.get("root_path")).rstrip("/"):
            record["premodel_path"] = ""
        if "File path of learning rate" in str(record.get("lr_path")):
            record["lr_path"] = ""
    record["regimes"] = record.get("regimes") or []
    return record


def is_lua_record(record: dict[str, Any]) -> bool:
    return "precision" not in record


def _sagemaker_defaults() -> dict[str, Any]:
    flags = {
        "SM_CHANNEL_TRAINING": "video_path",
        "SM_MODEL_DIR": "result_path",
        "SM_OUTPUT_DATA_DIR": "result_path",
    }
    defaults: dict[str, Any] = {flag: os.environ[name] for name, flag in flags.items() if os.environ.get(name)}
    gpus = os.environ.get("SM_NUM_GPUS", "")
    if gpus.isdigit():
        defaults.update(n_gpus=max(int(gpus), 1), no_cuda=int(gpus) == 0)
    return defaults


def _checked(name: str, value: Any) -> Any:
    if name not in FLAGS:
        close = difflib.get_close_matches(name, FLAGS, 1)
        raise InputError(f"unknown option {name}" + (f"; did you mean {close[0]}?" if close else ""))
    rules = FLAGS[name].metadata
    if isinstance(value, bool) and "bare" in rules:
        return rules["bare"] if value else FLAGS[name].default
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
        "--continue_from and --begin_epoch both say where to start; keep one": options.continue_from
        and options.begin_epoch > 1,
        "--debug runs in a folder of its own, where --begin_epoch finds no model": options.debug
        and options.begin_epoch > 1,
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
