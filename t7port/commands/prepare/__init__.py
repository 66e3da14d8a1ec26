"""Store videos in a form that loads quickly, with an annotation. Run it again to resume."""

from argparse import ArgumentParser
from typing import Any

from t7port.commands.arguments import add_flags, at_least
from t7port.commands.check import DATA_FLAGS
from t7port.errors import InputError


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", "--output_path", required=True, metavar="DIR", help="folder to write")
    parser.add_argument(
        "--format",
        choices=("frames", "video"),
        default="frames",
        help="the Lua's folders of JPEGs, or one small MP4 a video, which loads faster (default: frames)",
    )
    parser.add_argument(
        "--height",
        type=int,
        default=240,
        metavar="N",
        help="shrink the shorter side (with --roi, the region's) to this; 0 keeps it (default: 240)",
    )
    parser.add_argument("--quality", type=int, default=75, metavar="N", help="from 1 to 100 (default: 75)")
    parser.add_argument("--force", action="store_true", help="write into a folder that holds something else")
    add_flags(parser, dict.fromkeys((*DATA_FLAGS, "background", "roi")))


def run(output: str, format: str, height: int, quality: int, force: bool, **flags: Any) -> None:
    from t7port.commands.prepare.extraction import prepare
    from t7port.commands.prepare.writers import Format
    from t7port.config.settings import make_options

    at_least("height", height, 0)
    if not 1 <= quality <= 100:
        raise InputError(f"--quality must be from 1 to 100, not {quality}")
    options = make_options(**flags)
    prepare(options, options, output, Format(format, height, quality, options.region), force)
