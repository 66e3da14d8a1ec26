"""Convert a model, and check the new file's outputs against the old one's.

OUT's ending chooses the format: .t7 (a CPU network for Torch7), .pt (the port's checkpoint), .safetensors,
.pt2 (torch.export) or .onnx.
"""

from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from t7port.commands.arguments import add_flags
from t7port.config.options import Options
from t7port.config.settings import make_options, with_model_flags
from t7port.console import say
from t7port.errors import InputError, naming

if TYPE_CHECKING:
    from torch import Tensor

    from t7port.models.model import Model

SHAPE_FLAGS = ("sample_size", "sample_duration")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="IN", help="a run folder, or a model in any format that t7port reads")
    parser.add_argument("target", metavar="OUT", help="the new file")
    parser.add_argument("--labels", metavar="FILE", help="class names to store: one per line, or an annotation")
    parser.add_argument("--use_ema", action="store_true", help="take the moving average of the weights")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")
    parser.add_argument("--precision", choices=("fp32", "fp64"), help="(default: as in IN; fp32 for .pt2 and .onnx)")
    parser.add_argument("--model", metavar="FILE.py:FUNCTION", help="the network of your own that IN was trained with")
    add_flags(parser, SHAPE_FLAGS, defaults_from="the model")


def run(
    source: str, target: str, labels: str | None, use_ema: bool, force: bool, precision: str | None, **flags: Any
) -> None:
    from t7port.data.annotations.labels import checked_labels, read_labels
    from t7port.models.formats import exports
    from t7port.models.formats.reading import read_ema, read_model_and_state
    from t7port.models.model import dtype_of

    path, options = Path(target), make_options(**flags)
    exports.check_target(path)
    if path.exists() and not force:
        raise InputError(f"{target}: exists already; --force replaces it")
    run_state: dict[str, Any] = {}
    if use_ema:
        model = read_ema(source, options.own_model)
    else:
        model, run_state = read_model_and_state(source, options.own_model)
    if labels:
        model.labels = checked_labels(model.labels, read_labels(labels), labels)
        if len(model.labels) > model.n_classes:
            raise InputError(f"{labels}: {len(model.labels)} names for the {model.n_classes} outputs of {model.path}")
    with naming(model.path):
        model, example = _with_example(model, with_model_flags(options, model.options))
    if precision is None and path.suffix in (".pt2", ".onnx"):
        precision = "fp32"
    difference = exports.export(model, path, example, dtype_of(precision) if precision else example.dtype, run_state)
    shape = "x".join(map(str, example.shape[1:]))
    say(f"wrote {target} from {model}; on inputs of {shape}, its outputs are within {difference:.1e} of the source's")


def _with_example(model: "Model", options: Options) -> tuple["Model", "Tensor"]:
    """The model with its clip shape settled, and a random batch that it takes."""
    import torch

    from t7port.models.model import TORCH7
    from t7port.models.surgery import accepted_clip_shape, count_outputs, fit_to_clips

    first = next((layer for layer in model.network.modules() if list(layer.parameters(recurse=False))), None)
    if first is None:
        raise InputError("the network has no weights")
    dtype = torch.promote_types(next(first.parameters()).dtype, torch.float32)
    model.network.to(dtype)
    if model.kind == TORCH7 and isinstance(first, torch.nn.Linear):  # a network for vectors, not clips
        return model, torch.randn(2, first.in_features, generator=torch.Generator().manual_seed(0), dtype=dtype)
    if model.kind == TORCH7 and "sample_size" not in model.options and options.given.isdisjoint(SHAPE_FLAGS):
        # The network stays as it is. The shape that is found for it is a guess, so the model does not remember it.
        frames, height, width = accepted_clip_shape(model.network)
        guessed = {"sample_duration": frames, "sample_size": f"{height}x{width}"}
        return model, replace(model, options=guessed).example_clips(2)
    model.options = model.options | {name: getattr(options, name) for name in SHAPE_FLAGS}
    if model.kind == TORCH7:
        fit_to_clips(model.network, model.clip_shape)
    else:
        count_outputs(model)
    return model, model.example_clips(2)
