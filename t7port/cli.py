"""The `t7port` command."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import import_module

import t7port
from t7port.commands.arguments import Parser
from t7port.errors import exit_status

# Each is a module of t7port.commands with `configure(parser)` and `run(**arguments)`.
COMMANDS = {
    "train": "train, validate and test a network (the same as python main.py)",
    "demo": "draw a small set of videos and train on it",
    "check": "look for trouble in a dataset before training",
    "prepare": "turn videos into frame folders or small files, which load much faster",
    "predict": "label videos with a trained model",
    "events": "turn long recordings into a table of events",
    "features": "write a model's penultimate layer for each clip",
    "report": "make an HTML page of one or more runs",
    "compare": "say whether two runs agree, and where they part",
    "reproduce": "rerun a Lua result folder and compare",
    "convert": "convert between .t7, checkpoints, safetensors, torch.export and ONNX",
}


def main(arguments: Sequence[str] | None = None) -> int:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        return run_command(name, rest, f"t7port {name}")
    if name == "--version":
        print(t7port.__version__)
        return 0
    listing = "".join(f"  {command:<10} {text}\n" for command, text in COMMANDS.items())
    usage = f"usage: t7port COMMAND [--help]\n\n{listing}"
    if name in ("-h", "--help"):
        print(usage, end="")
        return 0
    print(f"error: unknown command {name!r}\n{usage}", end="", file=sys.stderr)
    return 2


def run_command(name: str, arguments: Sequence[str], prog: str) -> int:
    command = import_module(f"t7port.commands.{name}")
    parser = Parser(prog=prog, description=command.__doc__)
    command.configure(parser)
    values = vars(parser.parse_args(arguments))
    _collect_less()
    return exit_status(lambda: command.run(**values))


def _collect_less() -> None:
    """Searching all that torch imports for garbage costs a second, half of it at exit."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
