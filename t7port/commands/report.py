"""Write one self-contained HTML page about result folders, of the port or of the Lua, finished or not."""

from argparse import ArgumentParser
from pathlib import Path

from t7port.console import say
from t7port.errors import InputError
from t7port.files import replacing, write_text


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="result folders")
    parser.add_argument("-o", "--output", help="the file to write (default: report.html or report.png, here)")
    parser.add_argument("--png", nargs="?", const="", metavar="FILE", help="write only the curves, as a picture")


def run(runs: list[str], output: str | None, png: str | None) -> None:
    from t7port.analysis import charts, report
    from t7port.analysis.runs import named_runs

    found = named_runs(runs)
    suffixes = (".html", ".htm") if png is None else (".png",)
    path = Path(png or output or f"report{suffixes[0]}")
    if path.suffix.lower() not in suffixes:  # also keeps a slip from overwriting a log
        raise InputError(f"{path}: the name must end in {suffixes[0]}")
    if png is None:
        write_text(path, report.page(found))
    else:
        with replacing(path) as file:
            file.write(charts.curves(found))
    say(f"wrote {path.absolute()}")
