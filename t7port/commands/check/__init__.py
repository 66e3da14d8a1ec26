"""Look for trouble in a dataset before training. Exits with 1 if there is any."""

from argparse import ArgumentParser
from typing import Any

from t7port.commands.arguments import add_flags

DATA_FLAGS = ("video_path", "annotation_path", "root_path", "dataset", "split", "val_fraction", "n_threads")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--sheet", metavar="FILE", help="the picture of sample clips (default: check.png)")
    parser.add_argument("--thorough", action="store_true", help="also decode every frame")
    add_flags(parser, (*DATA_FLAGS, "result_path", "sample_size", "sample_duration", "frame_stride", "legacy"))


def run(sheet: str | None, thorough: bool, **flags: Any) -> int:
    from t7port.commands.check.inspection import inspect
    from t7port.config.settings import make_options

    options = make_options(**flags)
    default = f"{options.result_path}/check.png" if "result_path" in flags else "check.png"
    return 0 if inspect(options, sheet or default, thorough) else 1
