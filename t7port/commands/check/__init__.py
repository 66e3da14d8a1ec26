"""Look for trouble in a dataset before training. Takes the flags of `train`, and exits with 1 if there is any."""

from argparse import ArgumentParser
from typing import Any

from t7port.commands.arguments import add_flags

DATA_FLAGS = (
    *("video_path", "annotation_path", "root_path", "dataset", "split"),
    *("val_fraction", "group_by", "columns", "n_threads"),
)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--sheet", metavar="FILE", help="the picture of sample clips (default: check.png)")
    parser.add_argument("--thorough", action="store_true", help="also decode every frame")
    parser.add_argument("--force", action="store_true", help="replace a file that `check` did not write")
    add_flags(parser)


def run(sheet: str | None, thorough: bool, force: bool, **flags: Any) -> int:
    from t7port.commands.check.inspection import inspect
    from t7port.config.settings import make_options, with_schedule
    from t7port.outputs import Output

    options = with_schedule(make_options(**flags))
    default = f"{options.result_path}/check.png" if "result_path" in flags else "check.png"
    output = Output(sheet or default, "check", force, options.annotation_paths)
    return 0 if inspect(options, output, thorough) else 1
