"""Convert a model, and check the new file's outputs against the old one's.

OUT's ending chooses the format: .t7 (a CPU network for Torch7), .pt (the port's checkpoint), .safetensors,
.pt2 (torch.export) or .onnx.
"""

from argparse import ArgumentParser
from typing import Any

from t7port.commands.arguments import add_flags
from t7port.console import say


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="a .t7, a checkpoint, or a folder of shards")
    parser.add_argument("target", metavar="OUT", help="the new file")
    parser.add_argument("--labels", metavar="FILE", help="class names to store: one per line, or an annotation")
    parser.add_argument("--use_ema", action="store_true", help="take a checkpoint's averaged weights")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    parser.add_argument("--precision", choices=("fp32", "fp64"), help="(default: as in IN; fp32 for .pt2 and .onnx)")
    add_flags(parser, ("sample_size", "sample_duration"))


def run(source: str, target: str, **settings: Any) -> None:
    from t7port.commands.convert.conversion import convert

    say(f"wrote {target}; {convert(source, target, **settings)}")
