"""The port's checkpoint: nested plain data and tensors in `torch.save`'s zip, or a folder of such shards."""

import os
import pickle
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from t7port.errors import InputError
from t7port.files import PathLike, partial_name, replacing

FORMAT, VERSION = "t7port checkpoint", 1
SHARD = "__shard__"  # the key of a dict that holds one rank's rows of a tensor
State = dict[str, Any]


class Damaged(InputError):
    """Not the bytes that were written."""


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_tensors(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def write_checkpoint(path: PathLike, state: State) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format": FORMAT, "version": VERSION, **state}, file)
        except RuntimeError as error:
            if isinstance(error.__context__, OSError):  # torch hides a full disk behind its own error
                raise error.__context__ from None
            raise


def write_shards(path: Path, states: list[State]) -> None:
    partial = partial_name(path)
    try:
        for rank, state in enumerate(states):
            write_checkpoint(partial / f"shard_{rank}.pt", {**state, "shards": len(states)})
        os.replace(partial, path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def is_checkpoint(path: PathLike) -> bool:
    """By content, or by name where the content is damaged."""
    if os.path.isdir(path):
        return Path(path, "shard_0.pt").is_file()
    return os.path.isfile(path) and (Path(path).suffix == ".pt" or zipfile.is_zipfile(path))


def read_checkpoint(path: PathLike) -> State:
    """The whole state, with shards joined."""
    if not os.path.isdir(path):
        state = _read_file(Path(path))
        if "shards" in state:
            raise InputError(f"{path}: one shard of a checkpoint; give the folder that holds it")
        return state
    first = _read_file(Path(path, "shard_0.pt"))
    state = _joined([first, *(_read_file(Path(path, f"shard_{rank}.pt")) for rank in range(1, first["shards"]))])
    del state["shards"]
    return state


def _joined(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        if SHARD in first:
            return torch.cat([part[SHARD] for part in parts])
        return {key: _joined([part[key] for part in parts]) for key in first}
    return [_joined(list(items)) for items in zip(*parts)] if isinstance(first, list) else first


def _read_file(path: Path) -> State:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                raise zipfile.BadZipFile("its entries claim more bytes than it has")
            if entry := archive.testzip():  # torch does not check the sums that it wrote
                raise zipfile.BadZipFile(f"wrong checksum of {entry}")
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path}: not a t7port checkpoint: it holds code or objects, which are never loaded") from None
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError, KeyError) as error:
        raise Damaged(f"{path}: damaged or incomplete ({str(error).partition(chr(10))[0]})") from None
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise InputError(f"{path}: not a t7port checkpoint")
    if state.get("version") != VERSION:
        raise InputError(f"{path}: checkpoint format {state.get('version')} needs a newer t7port than this one")
    return state
