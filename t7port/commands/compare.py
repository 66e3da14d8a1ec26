"""Say whether two runs agree, where they first part, and which options differ. Exits with 1 if they differ."""

from argparse import ArgumentParser

from t7port.commands.arguments import at_least
from t7port.console import say


def add_tolerance(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance", type=float, default=0.0, help="relative difference that still agrees (default: 0, every digit)"
    )


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("first", metavar="A", help="a result folder")
    parser.add_argument("second", metavar="B", help="another")
    add_tolerance(parser)


def run(first: str, second: str, tolerance: float) -> int:
    from t7port.analysis.compare import compare
    from t7port.analysis.runs import named_runs

    at_least("tolerance", tolerance, 0)
    runs = named_runs([first, second])
    comparison = compare(runs[0], runs[-1], tolerance)
    say(str(comparison))
    return 0 if comparison.agree else 1
