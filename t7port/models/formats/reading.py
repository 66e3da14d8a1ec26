"""Opening a model, whichever way it is stored."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import nn

from t7port.config.model import is_hub_name
from t7port.errors import InputError, first_line, naming
from t7port.files import PathLike, require_file
from t7port.models.formats import migration
from t7port.models.formats.checkpoint import (
    State,
    completed,
    is_old_torch_file,
    is_ours,
    read_checkpoint,
    read_torch_file,
)
from t7port.models.formats.description import model_from
from t7port.models.formats.hub import is_hub_folder, read_hub_model
from t7port.models.formats.pth import from_pth
from t7port.models.formats.run_folder import RunFolder, epoch_of
from t7port.models.formats.t7 import read_t7
from t7port.models.model import Model, with_weights
from t7port.models.surgery import with_log_softmax


def load_model(path: PathLike, dtype: torch.dtype = torch.float32, model: Any = None) -> nn.Module:
    """The network in a file or run folder, in evaluation mode. It returns log-probabilities.

    A network of your own needs `model` again: the module, the function that makes it, or that function's name.
    """
    return with_log_softmax(read_model(path, model).require_classes().network).to(dtype).eval()


def model_file(path: PathLike) -> Path:
    """A run folder stands for the model that was scored."""
    if Path(path).is_dir() and not is_checkpoint(path) and not is_hub_folder(Path(path)):
        return RunFolder(path).scored_model()
    return Path(path)


def is_checkpoint(path: PathLike) -> bool:
    """Whether it is a PyTorch file, ours or not: by content, or by name where the content is damaged."""
    file = Path(path)
    if file.is_dir():
        return (file / migration.FIRST_SHARD).is_file()
    return file.is_file() and (file.suffix in (".pt", ".pth") or zipfile.is_zipfile(file) or is_old_torch_file(file))


def read_model(path: PathLike, own_model: Any = None) -> Model:
    """The model as it was stored. `surgery.adapted` makes it ready for a run's clips."""
    return read_model_and_state(path, own_model)[0]


def read_model_and_state(path: PathLike, own_model: Any = None) -> tuple[Model, State]:
    """Also the rest of a checkpoint, such as the optimiser's state. Other formats have none."""
    file = model_file(path)
    state: State = {}
    if is_hub_name(str(path)) or is_hub_folder(file):
        model = read_hub_model(file)
    elif file.suffix == ".safetensors":
        model = read_safetensors(file, own_model)
    elif is_checkpoint(file):
        model, state = _read_pytorch(file, own_model)
    else:
        model = read_t7(file)
    model.network.eval()
    model.path, model.is_ema = file, model.is_ema or file.stem.endswith("_ema")
    if model.epoch is None:
        model.epoch = epoch_of(file)
    return model, state


def _read_pytorch(file: Path, own_model: Any) -> tuple[Model, State]:
    if file.is_dir():
        state = read_checkpoint(file)
    elif is_ours(content := read_torch_file(file)):
        state = completed(content, file)
    else:
        return from_pth(content, file), {}
    with naming(file):
        return model_from(state.pop("description", None), state.pop("state_dict", None), own_model), state


def read_ema(path: PathLike, own_model: Any = None) -> Model:
    """The moving average of a model's weights, from its checkpoint or from the `_ema` file beside it."""
    file = model_file(path)
    if (beside := file.with_stem(f"{file.stem}_ema")).exists():
        return replace(read_model(beside, own_model), is_ema=True)
    model, state = read_model_and_state(file, own_model)
    if model.is_ema:
        return model
    if "ema_state_dict" not in state:
        raise InputError(f"{file}: holds no averaged weights")
    return replace(model, network=with_weights(model.network, state["ema_state_dict"]), is_ema=True)


def read_safetensors(path: Path, own_model: Any = None) -> Model:
    require_file(path)
    with naming(path):
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                weights = {name: file.get_tensor(name) for name in list(file.keys())}
            if "description" in metadata:
                return model_from(json.loads(metadata["description"]), weights, own_model)
            if "network" in metadata:
                return migration.from_first_safetensors(metadata, weights)
        except (SafetensorError, json.JSONDecodeError, RecursionError, KeyError) as error:
            raise InputError(f"damaged or incomplete ({first_line(error)})") from None
        raise InputError("holds tensors without a description of their network; `t7port convert` did not write it")
