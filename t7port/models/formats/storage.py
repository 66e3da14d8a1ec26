"""Networks in files: Torch7's and the port's own."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from t7port.config.options import Options
from t7port.config.settings import INHERITED
from t7port.errors import InputError
from t7port.files import PathLike
from t7port.models import surgery
from t7port.models.formats.checkpoint import State, is_checkpoint, read_checkpoint
from t7port.models.formats.t7 import t7_of_tree, tree_of_t7
from t7port.models.formats.tree import Tree, from_tree
from t7port.torch7.t7_reader import load_t7
from t7port.torch7.t7_writer import save_t7

NOTE = "t7port"


@dataclass
class Saved:
    """A network, and what its file says about it. A `.t7` of the Lua's says nothing."""

    network: nn.Sequential
    labels: list[str] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)

    def ready_for(self, options: Options, path: PathLike, swap_channels: bool = False) -> nn.Sequential:
        """The network, checked and adapted to give log-probabilities for the clips that `options` describe."""
        try:
            network = surgery.with_log_softmax(self.network).to(dtype_of(options))
            surgery.classifier_of(network)
            if swap_channels:
                surgery.swap_red_and_blue(network)
            surgery.fit_to_clips(network, options.clip_shape)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return network


def dtype_of(options: Options) -> torch.dtype:
    return torch.float64 if options.precision == "fp64" else torch.float32


def read_saved(path: PathLike, state: State | None = None) -> Saved:
    """`state` is the content of `path`, if that has been read already."""
    if state is None and is_checkpoint(path):
        state = read_checkpoint(path)
    value = load_t7(path) if state is None else None
    try:
        if state is None:
            tree = tree_of_t7(value)
            return Saved(from_tree(tree).eval(), *_read_note(tree))
        return Saved(from_tree(state.get("network", {})).eval(), state.get("labels", []), state.get("options", {}))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def load_model(path: PathLike, dtype: torch.dtype = torch.float32) -> nn.Sequential:
    """The network in a `.t7` file or checkpoint, in evaluation mode. It returns log-probabilities."""
    return surgery.with_log_softmax(read_saved(path).network).to(dtype).eval()


def write_t7(
    path: PathLike, tree: Tree, dtype: torch.dtype, labels: Sequence[str] = (), options: Mapping[str, Any] = {}
) -> None:
    """Labels and clip size go in a field of the classifier, which the Lua ignores, and drops when it fine-tunes."""
    known = {name: options[name] for name in INHERITED if name in options}
    if labels or known:
        _last_linear(tree)[NOTE] = json.dumps({"labels": labels, "options": known})
    save_t7(path, t7_of_tree(tree, dtype))


def _last_linear(tree: Tree) -> Tree:
    if tree["class"] == "Linear":
        return tree
    return next(filter(None, map(_last_linear, reversed(tree.get("modules", ())))), {})


def _read_note(tree: Tree) -> tuple[list[str], dict[str, Any]]:
    try:
        note = json.loads(_last_linear(tree).get(NOTE, '{"labels": [], "options": {}}'))
        return list(map(str, note["labels"])), dict(note["options"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(f"the {NOTE} field of its classifier is damaged") from None
