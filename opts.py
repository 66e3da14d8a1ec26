"""The Lua's `opts.parse`: a command line as checked options. The flags are in t7port/config/."""

from collections.abc import Sequence

from t7port.commands.arguments import Parser, add_aliases, add_flags
from t7port.config.options import Options
from t7port.config.settings import make_options, with_schedule
from t7port.runtime import sagemaker


def parse(arguments: Sequence[str] | None = None) -> Options:
    parser = Parser()
    add_flags(parser)
    add_aliases(parser)
    return with_schedule(make_options(sagemaker.defaults(), **vars(parser.parse_args(arguments))))
