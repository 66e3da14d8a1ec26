"""Train a 3D CNN on videos. The same command again resumes the run."""

from argparse import ArgumentParser
from typing import Any

import t7port
from t7port.commands.arguments import add_flags


def configure(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --video_path DIR --result_path OUT [flags]"
    add_flags(parser)


def run(**flags: Any) -> None:
    t7port.train(**flags)
