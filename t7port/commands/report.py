"""Write one self-contained HTML page about result folders, of the port or of the Lua, finished or not."""

from argparse import ArgumentParser
from pathlib import Path

from t7port.console import say
from t7port.errors import InputError
from t7port.outputs import Output


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="result folders")
    parser.add_argument("-o", "--output", metavar="FILE", help="(default: report.html, or report.png with --png)")
    parser.add_argument("--png", nargs="?", const="", metavar="FILE", help="write only the curves, as a picture")
    parser.add_argument("--force", action="store_true", help="replace a file that is not an earlier report")


def run(runs: list[str], output: str | None, png: str | None, force: bool) -> None:
    from t7port.analysis import charts, report
    from t7port.analysis.runs import named_runs

    found = named_runs(runs)
    suffixes = (".html", ".htm") if png is None else (".png",)
    path = Path(png or output or f"report{suffixes[0]}")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: the name must end in {suffixes[0]}")
    target = Output(path, "report", force)
    content = report.page(found).encode() if png is None else charts.curves(charts.with_folds(found))
    with target.open() as file:
        file.write(content)
    say(f"wrote {path.absolute()}")
