"""Writing a network in another format, and checking what was written."""

import importlib.util
import json
import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from t7port.config.settings import inherit, make_options
from t7port.data.annotations.labels import read_labels
from t7port.errors import InputError, T7portError
from t7port.files import partial_name
from t7port.models.formats.checkpoint import is_checkpoint, read_checkpoint, write_checkpoint
from t7port.models.formats.storage import Saved, read_saved, write_t7
from t7port.models.formats.tree import copy_of, from_tree, to_tree
from t7port.models.layers import Linear, leaves
from t7port.models.surgery import accepted_clip_shape, fit_to_clips

Model = Callable[[Tensor], Tensor]
TOLERANCE = 1e-4  # of the largest output
ONNX_MODULES = ("onnx", "onnxruntime", "onnxscript")


def convert(
    source: str, target: str, labels: str | None, use_ema: bool, force: bool, precision: str | None, **clip: Any
) -> str:
    """Returns how far apart the two files' outputs are. The target appears only if they are close."""
    path = Path(target)
    if path.suffix not in WRITERS:
        raise InputError(f"{target}: the name must end in one of {', '.join(WRITERS)}")
    if path.exists() and not force:
        raise InputError(f"{target}: exists already; --force replaces it")
    if path.suffix == ".onnx" and not all(map(importlib.util.find_spec, ONNX_MODULES)):
        raise InputError(f"{target}: needs the onnx extra: pip install {' '.join(ONNX_MODULES)}")
    state = read_checkpoint(source) if is_checkpoint(source) else {}
    if use_ema:
        if "network_ema" not in state:
            raise InputError(f"{source}: holds no averaged weights")
        state = {"network": state["network_ema"], "labels": state["labels"], "options": state["options"]}
    saved = read_saved(source, state or None)
    saved.labels = read_labels(labels) if labels else saved.labels
    options = inherit(make_options(**clip), saved.options)
    saved.options = {**saved.options, **{name: getattr(options, name) for name in clip}}
    try:
        example = _example(saved.network, options.clip_shape if "sample_size" in saved.options or clip else None)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    precision = precision or ("fp32" if path.suffix in (".pt2", ".onnx") else None)
    dtype = {None: example.dtype, "fp32": torch.float32, "fp64": torch.float64}[precision]
    with torch.no_grad():
        expected = saved.network(example)
        # A copy of the tensors: those of a .t7 may be slices of one storage that also holds the gradients.
        saved.network = copy_of(saved.network, lambda t: t.to(dtype, copy=True, memory_format=torch.contiguous_format))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = partial_name(path).with_suffix(path.suffix)
        try:
            written = WRITERS[path.suffix](draft, saved, example.to(dtype), state)
            difference = float((written(example.to(dtype)) - expected).abs().max())
            if not difference <= TOLERANCE * max(float(expected.abs().max()), 1):
                raise T7portError(
                    f"{target}: not written; its outputs would be {difference:.1e} from those of {source}"
                )
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    shape = "x".join(map(str, example.shape[1:]))
    return f"on inputs of {shape}, its outputs are within {difference:.1e} of the source's"


def _example(network: nn.Sequential, clip_shape: tuple[int, int, int] | None) -> Tensor:
    """A random batch. Where no clip shape is known, the network stays as it is and one is found that it takes."""
    first = next((layer for layer in leaves(network) if list(layer.parameters())), None)
    if first is None:
        raise InputError("the network has no weights")
    dtype = torch.promote_types(next(first.parameters()).dtype, torch.float32)
    network.to(dtype)
    if isinstance(first, Linear):
        shape: tuple[int, ...] = (first.in_features,)
    elif clip_shape is None:
        shape = (3, *accepted_clip_shape(network))
    else:
        fit_to_clips(network, clip_shape)
        shape = (3, *clip_shape)
    return (torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)) * 60).to(dtype)


def _t7(path: Path, saved: Saved, example: Tensor, state: dict[str, Any]) -> Model:
    write_t7(path, to_tree(saved.network), example.dtype, saved.labels, saved.options)
    return read_saved(path).network


def _checkpoint(path: Path, saved: Saved, example: Tensor, state: dict[str, Any]) -> Model:
    write_checkpoint(
        path, {**state, "network": to_tree(saved.network), "labels": saved.labels, "options": saved.options}
    )
    return read_saved(path).network


def _safetensors(path: Path, saved: Saved, example: Tensor, state: dict[str, Any]) -> Model:
    """The tensors of `load_model(...).state_dict()`, with the tree that names them in the metadata."""
    tensors = saved.network.state_dict(keep_vars=True)
    names = {id(tensor): name for name, tensor in tensors.items()}
    tree = to_tree(saved.network, lambda tensor: {"tensor": names[id(tensor)]})
    about = {"network": tree, "labels": saved.labels, "clip": list(example.shape[1:])}
    save_file(
        {n: t.detach() for n, t in tensors.items()}, path, {key: json.dumps(value) for key, value in about.items()}
    )
    with safe_open(path, "pt") as file:
        filled = json.loads(
            file.metadata()["network"], object_hook=lambda d: file.get_tensor(d["tensor"]) if "tensor" in d else d
        )
    return from_tree(filled).eval()


def _program(saved: Saved, example: Tensor) -> torch.export.ExportedProgram:
    return torch.export.export(saved.network, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))


def _exported(path: Path, saved: Saved, example: Tensor, state: dict[str, Any]) -> Model:
    torch.export.save(_program(saved, example), path, extra_files={"labels.json": json.dumps(saved.labels)})
    with warnings.catch_warnings(action="ignore"):  # torch warns of its own read-only buffers
        return torch.export.load(path).module()


def _onnx(path: Path, saved: Saved, example: Tensor, state: dict[str, Any]) -> Model:
    import onnxruntime

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the torchvision operators that it skips
    with warnings.catch_warnings(action="ignore"):
        names: Any = {"input_names": ["clips"], "output_names": ["scores"]}
        program = torch.onnx.export(_program(saved, example), verbose=False, **names)
    assert program is not None
    program.model.metadata_props["labels"] = json.dumps(saved.labels)
    program.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda clips: torch.from_numpy(session.run(None, {"clips": clips.numpy()})[0])


WRITERS = {".t7": _t7, ".pt": _checkpoint, ".safetensors": _safetensors, ".pt2": _exported, ".onnx": _onnx}
