"""Turn videos into the Lua's frame folders, with an annotation. Run it again to resume."""

from argparse import ArgumentParser
from typing import Any

from t7port.commands.arguments import add_flags, at_least
from t7port.commands.check import DATA_FLAGS
from t7port.errors import InputError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", "--output_path", required=True, metavar="DIR", help="folder for the frames")
    parser.add_argument(
        "--height",
        type=int,
        default=240,
        metavar="N",
        help="shrink the shorter side to this; 0 keeps it (default: 240)",
    )
    parser.add_argument("--quality", type=int, default=75, metavar="N", help="of the JPEGs, 1 to 100 (default: 75)")
    add_flags(parser, DATA_FLAGS)


def run(output: str, height: int, quality: int, **flags: Any) -> None:
    from t7port.commands.prepare.extraction import Format, prepare
    from t7port.config.settings import make_options

    at_least("height", height, 0)
    if not 1 <= quality <= 100:
        raise InputError(f"--quality must be from 1 to 100, not {quality}")
    prepare(make_options(**flags), output, Format(height, quality))
