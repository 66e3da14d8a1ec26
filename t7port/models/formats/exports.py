"""Writing a model for use outside the trainer, and checking what was written."""

import importlib.util
import json
import logging
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from t7port.config.clips import MODEL_INPUT_FLAGS, ClipOptions
from t7port.errors import InputError, T7portError, first_line, naming
from t7port.files import partial_name
from t7port.models.formats.checkpoint import State, read_checkpoint, state_of, write_checkpoint
from t7port.models.formats.description import describe
from t7port.models.formats.t7 import read_t7, write_t7
from t7port.models.model import Model, weights_of, with_weights
from t7port.models.surgery import with_log_softmax
from t7port.video.crops import MEAN

Scorer = Callable[[Tensor], Tensor]  # from clips to log-probabilities
TOLERANCE = 1e-4  # relative to the largest output
ONNX_MODULES = ("onnx", "onnxruntime", "onnxscript")


def check_target(target: Path) -> None:
    if target.suffix not in WRITERS:
        raise InputError(f"{target}: the name must end in one of {', '.join(WRITERS)}")
    if target.suffix == ".onnx" and not all(map(importlib.util.find_spec, ONNX_MODULES)):
        raise InputError(f"{target}: needs the onnx extra: pip install {' '.join(ONNX_MODULES)}")


@torch.no_grad()
def export(model: Model, target: Path, example: Tensor, dtype: torch.dtype, run_state: State) -> float:
    """Returns how far the new file's outputs are from the model's. The file appears only if they are close."""
    expected = with_log_softmax(model.require_classes().network).eval()(example)

    def own_copy(tensor: Tensor) -> Tensor:
        # The tensors of a .t7 may be slices of one storage that also holds the gradients.
        kind = dtype if tensor.is_floating_point() else tensor.dtype
        return tensor.to(kind, copy=True, memory_format=torch.contiguous_format)

    weights = {name: own_copy(tensor) for name, tensor in weights_of(model.network).items()}
    model, example = replace(model, network=with_weights(model.network, weights).to(dtype).eval()), example.to(dtype)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = partial_name(target).with_suffix(target.suffix)
    try:
        with naming(target):
            written = WRITERS[target.suffix](draft, model, example, run_state)
        difference = float((written(example) - expected).abs().max())
        if not difference <= TOLERANCE * max(float(expected.abs().max()), 1):
            raise T7portError(f"{target}: not written; its outputs would be {difference:.1e} from those of {model}")
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    return difference


def interface(model: Model, example: Tensor) -> dict[str, str]:
    """All that a program needs to feed the model and read its output. Each value is JSON."""
    clips = {name: model.options.get(name, getattr(ClipOptions, name)) for name in MODEL_INPUT_FLAGS}
    facts = {
        "labels": model.labels,
        "clip_shape": list(example.shape[2:]),
        "layout": "batch x colour x frame x height x width",
        "frame_stride": clips["frame_stride"],
        "spread_frames": bool(clips.get("spread_frames")),
        "roi": [int(number) for number in clips["roi"].split(",")] if clips.get("roi") else None,
        "crop": "whole" if clips.get("crop") == "whole" else "centre",
        "colour_order": "RGB",
        "pixel_range": [0, 255],
        "mean": MEAN.tolist(),
        "output": "log-probabilities",
    }
    return {name: json.dumps(value) for name, value in facts.items()}


def _scorer(network: nn.Module) -> Scorer:
    return with_log_softmax(network).eval()


def _t7(path: Path, model: Model, example: Tensor, run_state: State) -> Scorer:
    write_t7(path, model)
    return _scorer(read_t7(path).network)


def _checkpoint(path: Path, model: Model, example: Tensor, run_state: State) -> Scorer:
    write_checkpoint(path, run_state | state_of(model))
    return _scorer(with_weights(model.network, read_checkpoint(path)["state_dict"]))


def _safetensors(path: Path, model: Model, example: Tensor, run_state: State) -> Scorer:
    weights = {name: tensor.detach().clone() for name, tensor in weights_of(model.network).items()}  # none may be tied
    metadata = {"description": json.dumps(describe(model)), **interface(model, example)}
    # `save_file` would make a file that only its owner can read.
    path.write_bytes(safetensors.torch.save(weights, metadata))
    return _scorer(with_weights(model.network, safetensors.torch.load_file(path)))


def _program(model: Model, example: Tensor) -> torch.export.ExportedProgram:
    any_batch_size = ({0: torch.export.Dim.DYNAMIC},)
    network = with_log_softmax(model.network).eval()
    try:
        with torch.enable_grad():  # without gradients, torch's attention takes a fused path that ONNX lacks
            return torch.export.export(network, (example,), dynamic_shapes=any_batch_size, strict=False)
    except Exception as error:  # torch.export has many kinds
        raise InputError(f"torch.export cannot trace the network for any batch size: {first_line(error)}") from None


def _exported(path: Path, model: Model, example: Tensor, run_state: State) -> Scorer:
    files = {f"{name}.json": value for name, value in interface(model, example).items()}
    torch.export.save(_program(model, example), path, extra_files=files)
    with warnings.catch_warnings(action="ignore"):  # torch warns of its own read-only buffers
        return torch.export.load(path).module()


def _onnx(path: Path, model: Model, example: Tensor, run_state: State) -> Scorer:
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    names: Any = {"input_names": ["clips"], "output_names": ["scores"]}
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(_program(model, example), dynamo=True, verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"ONNX cannot express the network: {first_line(error.__cause__ or error)}") from None
    assert program is not None
    program.model.metadata_props.update(interface(model, example))
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda clips: torch.from_numpy(session.run(None, {"clips": clips.numpy()})[0])


WRITERS = {".t7": _t7, ".pt": _checkpoint, ".safetensors": _safetensors, ".pt2": _exported, ".onnx": _onnx}
