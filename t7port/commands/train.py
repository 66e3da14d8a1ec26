"""Train a 3D CNN on videos. The same command again resumes the run."""

from argparse import ArgumentParser
from typing import Any

import t7port
from t7port.commands.arguments import add_flags
from t7port.runtime.clusters import leaving_when_a_rank_fails


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --video_path DIR --result_path OUT [flags]"
    parser.epilog = "A switch also takes a value, which turns off what a recipe turns on: --freeze_bn false, --amp off."
    add_flags(parser)


def run(**flags: Any) -> None:
    with leaving_when_a_rank_fails():
        t7port.train(**flags)
