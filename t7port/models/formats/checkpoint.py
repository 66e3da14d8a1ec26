"""The port's checkpoint: a model's description and `state_dict`, and perhaps the state of its run."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from t7port.errors import InputError, first_line, naming
from t7port.files import PathLike, replacing
from t7port.models.formats import migration
from t7port.models.formats.description import describe
from t7port.models.model import Model, weights_of

FORMAT, VERSION = "t7port checkpoint", 2
State = dict[str, Any]  # plain data and tensors


class Damaged(InputError):
    """Not the bytes that were written."""


class NotACheckpoint(InputError):
    """A sound PyTorch file of some other program."""


def state_of(model: Model) -> State:
    weights = {name: tensor.detach() for name, tensor in weights_of(model.network).items()}
    return {"description": describe(model), "state_dict": weights}


def write_checkpoint(path: PathLike, state: State) -> None:
    with replacing(path) as file:
        try:
            torch.save({**state, "format": FORMAT, "version": VERSION}, file)
        except RuntimeError as error:
            if isinstance(error.__context__, OSError):  # torch hides a full disk behind its own error
                raise error.__context__ from None
            raise


def read_checkpoint(path: PathLike) -> State:
    """The whole state, in the current format."""
    file = Path(path)
    state = migration.join_shards(file, _read_file) if file.is_dir() else _read_file(file)
    with naming(path):
        return migration.from_format_1(state) if state["version"] == 1 else state


def _read_file(path: Path) -> State:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                raise zipfile.BadZipFile("its entries claim more bytes than it has")
            if entry := archive.testzip():  # torch does not check the sums that it wrote
                raise zipfile.BadZipFile(f"wrong checksum of {entry}")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise NotACheckpoint(
            f"{path}: not a t7port checkpoint: it holds code or objects, which are never loaded"
        ) from None
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError, KeyError) as error:
        raise Damaged(f"{path}: damaged or incomplete ({first_line(error)})") from None
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise NotACheckpoint(f"{path}: not a t7port checkpoint")
    if state.get("version") not in range(1, VERSION + 1):
        raise InputError(f"{path}: checkpoint format {state.get('version')} needs a newer t7port than this one")
    return state
