"""Rerun a Lua result folder under --legacy, at the precision that it had, and compare the two."""

import os
import shutil
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from typing import Any

from t7port.commands import compare
from t7port.commands.arguments import add_flags, at_least
from t7port.config.code import is_code
from t7port.config.options import FLAGS, Options
from t7port.config.records import is_lua_record, read_record, regimes_of
from t7port.config.settings import CODE_FLAGS, make_options, with_schedule
from t7port.console import say
from t7port.errors import InputError, naming
from t7port.files import replacing, require_file

PATHS = ("video_path", "annotation_path", "premodel_path")
OVERRIDES = ("root_path", *PATHS, "lr_path", "n_epochs", "n_threads", "no_cuda", "n_gpus", "gpu_id")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="LUA_RESULT_DIR", help="holds the old opts.json and logs")
    parser.add_argument("--result_path", required=True, metavar="OUT", help="folder for the new run")
    compare.add_tolerance(parser)
    add_flags(parser, OVERRIDES)


def run(source: str, result_path: str, tolerance: float, **overrides: Any) -> int:
    from t7port.analysis.compare import lua_flags
    from t7port.analysis.runs import read_run
    from t7port.training.launch import launch

    at_least("tolerance", tolerance, 0)
    record = read_record(Path(source, "opts.json"))
    if not is_lua_record(record):
        raise InputError(f"{source}: a run of t7port, not of the Lua; its own command repeats it")
    if os.path.realpath(source) == os.path.realpath(result_path):
        raise InputError(f"{result_path}: is the Lua's own folder; the new run needs another")
    if any(is_code(record.get(name)) for name in CODE_FLAGS):
        raise InputError(f"{source}/opts.json: names code to run, which the Lua's never does")
    flags = {name: value for name, value in record.items() if name in FLAGS and name != "lr_path"}
    flags.update(_paths(record, Path(source), overrides.get("root_path")), **lua_flags(record))
    del flags["n_threads"]  # here it changes only the speed
    epochs = read_run(source).train.get("epoch", ())
    if len(epochs) and max(epochs) < record.get("n_epochs", 0):  # such runs were simply stopped
        flags.update(n_epochs=int(max(epochs)), test_video=False)
    if flags.get("begin_epoch") == 1:
        del flags["begin_epoch"]  # given, it would allow setting another run aside
    else:
        flags.update(premodel_path="", bgr_premodel=False)
    options = make_options(**{**flags, **overrides, "result_path": os.path.abspath(result_path)})
    if options.lr_path:
        options = with_schedule(options)
    else:
        with naming(Path(source, "opts.json")):
            options = replace(options, regimes=regimes_of(record))
    for obstacle in obstacles(record):
        say(f"This cannot match exactly: {obstacle}.")
    if options.begin_epoch > 1:
        _copy_starting_model(Path(source), options)
    launch(options)
    return compare.run(source, options.result_path, tolerance)


def obstacles(record: dict[str, Any]) -> list[str]:
    found = []
    if record.get("n_threads", 1) > 1 and not record.get("no_train"):
        found.append(f"the Lua had {record['n_threads']} loader threads, each with its own random stream, which raced")
    if not record.get("no_cuda"):
        found.append("the Lua ran on a GPU, whose float32 arithmetic adds up in another order")
        if record.get("model") == "c3d" and record.get("dropout_ratio") and not record.get("global_pooling"):
            found.append("its dropout masks came from cuRAND, which cannot be repeated")
    return found


def _paths(record: dict[str, Any], source: Path, new_root: str | None) -> dict[str, str]:
    """The recorded paths are already joined to the old root. Make them relative to the new one."""
    old_root = str(record.get("root_path") or ".")
    paths = {name: str(record[name]) for name in PATHS if record.get(name)}
    if new_root:
        return {name: os.path.relpath(path, old_root) for name, path in paths.items()}
    # The Lua's working directory is not recorded; the result folder was usually in it.
    base = "" if os.path.exists(paths.get("video_path", "")) else source.absolute().parent
    return {"root_path": "", **{name: os.path.join(base, path) for name, path in paths.items()}}


def _copy_starting_model(source: Path, options: Options) -> None:
    name = f"model_{options.begin_epoch - 1}.t7"
    target = Path(options.result_path, name)
    if not target.exists():
        with open(require_file(source / name), "rb") as model, replacing(target) as copy:
            shutil.copyfileobj(model, copy)
