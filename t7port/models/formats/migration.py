"""Files of earlier releases, turned into the current format as they are read."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from t7port.errors import InputError
from t7port.models.architectures.lua import recognise
from t7port.models.formats.description import describe
from t7port.models.formats.tree import from_tree
from t7port.models.model import Model, Weights
from t7port.models.surgery import torch7_model

State = dict[str, Any]
FIRST_SHARD = "shard_0.pt"
SHARD = "__shard__"  # the key of a dict that holds one rank's rows of a tensor
PROGRESS_NAMES = {
    "main": "rng_state",
    "loader": "loader_rng_state",
    "main_now": "dropout_rng_state",
    "tally": "metrics",
}


def from_format_1(state: State) -> State:
    """Format 1 held networks as Torch7's trees, and the optimiser's state as a list."""
    if "shards" in state:
        raise InputError("one shard of a checkpoint; give the folder that holds it")
    model = torch7_model(from_tree(state.get("network", {})))
    model.labels, model.options = state.get("labels", []), state.get("options", {}) | recognise(model.network)
    migrated: State = {"state_dict": dict(model.network.state_dict())}
    if "network_ema" in state:
        migrated["ema_state_dict"] = dict(from_tree(state["network_ema"]).state_dict())
    if "progress" in state:
        epoch, batches = state["progress"]["position"]
        model.epoch = epoch if batches else epoch - 1
        migrated["progress"] = {PROGRESS_NAMES.get(name, name): value for name, value in state["progress"].items()}
    if "optimiser" in state:
        names = [name for name, _ in model.network.named_parameters()]
        slots = dict(zip(names, state["optimiser"]["slots"]))
        migrated["optimiser"] = {"kind": state["optimiser"]["kind"], "state": slots}
    unchanged: State = {name: state[name] for name in ("scaler", "data") if name in state}
    return {"description": describe(model), **migrated, **unchanged}


def join_shards(folder: Path, read_file: Callable[[Path], State]) -> State:
    """With FSDP, format 1 was a folder with a file for each rank."""
    first = read_file(folder / FIRST_SHARD)
    others = [read_file(folder / f"shard_{rank}.pt") for rank in range(1, first.get("shards", 1))]
    state = _joined([first, *others])
    state.pop("shards", None)
    return state


def _joined(parts: list[Any]) -> Any:
    first = parts[0]
    if isinstance(first, dict):
        if SHARD in first:
            return torch.cat([part[SHARD] for part in parts])
        return {key: _joined([part[key] for part in parts]) for key in first}
    return [_joined(list(items)) for items in zip(*parts)] if isinstance(first, list) else first


def from_first_safetensors(metadata: dict[str, str], weights: Weights) -> Model:
    """The first release stored Torch7's tree, with {"tensor": name} in the place of each tensor."""
    tree = json.loads(metadata["network"], object_hook=lambda item: weights.get(item.get("tensor", ""), item))
    model = torch7_model(from_tree(tree))
    options = recognise(model.network)
    if len(clip := json.loads(metadata["clip"])) == 4:
        options |= {"sample_duration": clip[1], "sample_size": f"{clip[2]}x{clip[3]}"}
    return replace(model, labels=json.loads(metadata["labels"]), options=options)
