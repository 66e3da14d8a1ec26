"""The port's checkpoint: a model's description and `state_dict`, and perhaps the state of its run."""

import pickle
import struct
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
BACKBONE_FILE = "backbone_file"  # the key under which a state names the file with the rest of its weights
State = dict[str, Any]  # plain data and tensors


class Damaged(InputError):
    """Not the bytes that were written."""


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
    return completed(state, file)


def completed(state: State, path: Path) -> State:
    """A state as it was read from `path`, in the current format and with any backbone that is stored apart."""
    if state.get("version") not in range(1, VERSION + 1):
        raise InputError(f"{path}: checkpoint format {state.get('version')} needs a newer t7port than this one")
    if BACKBONE_FILE in state:
        name = Path(str(state.pop(BACKBONE_FILE))).name
        # From a checkpoint of a fold, the run's folder is three up.
        found = [folder / name for folder in path.resolve().parents[:4] if (folder / name).is_file()]
        if not found:
            raise InputError(
                f"{path}: its frozen weights are in its run's {name}, which is not beside it. "
                "Copy that too, or make a file that stands alone with `t7port convert`"
            )
        backbone = _read_file(found[0]).get("state_dict", {})
        state |= {key: backbone | state[key] for key in ("state_dict", "ema_state_dict") if key in state}
    with naming(path):
        return migration.from_format_1(state) if state["version"] == 1 else state


def is_ours(content: Any) -> bool:
    return isinstance(content, dict) and content.get("format") == FORMAT


def is_old_torch_file(path: Path) -> bool:
    """Before torch 1.6, `torch.save` wrote no zip, but pickles that begin with a fixed number."""
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _read_file(path: Path) -> State:
    content = read_torch_file(path)
    if not is_ours(content):
        raise InputError(f"{path}: not a t7port checkpoint")
    return content


def read_torch_file(path: Path) -> Any:
    """Whatever plain data and tensors `torch.save` wrote. A GPU's tensors come to the CPU."""
    try:
        if not is_old_torch_file(path):
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                    raise zipfile.BadZipFile("its entries claim more bytes than it has")
                if entry := archive.testzip():  # torch does not check the sums that it wrote
                    raise zipfile.BadZipFile(f"wrong checksum of {entry}")
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path}: not a checkpoint of plain data: it holds code or objects, which are never loaded"
        ) from None
    except PermissionError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        RuntimeError,
        ValueError,
        LookupError,
        struct.error,
    ) as error:
        raise Damaged(f"{path}: damaged or incomplete ({first_line(error)})") from None
