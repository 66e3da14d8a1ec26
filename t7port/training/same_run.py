"""Whether a result folder holds this very run."""

import os
from dataclasses import replace
from typing import Any

from t7port.config.options import Options
from t7port.config.settings import FLAGS, INHERITED, ROOTED, is_lua_record, to_record


def differences_from(options: Options, record: dict[str, Any], n_labels: int) -> str:
    """How the run in the folder differs from this one; '' if it is the same."""
    if not record:
        return "a run without its opts.json"
    ours = to_record(replace(options, n_classes=options.n_classes or options.rules.n_classes(n_labels)))
    loads = options.premodel_path or options.pretrained_2d or options.continue_from or options.begin_epoch > 1
    found = []
    for name, value in ours.items():
        open_to_change = name == "scales" or (name in FLAGS and FLAGS[name].metadata["free"])
        inherited = loads and name in INHERITED and name not in options.given
        if open_to_change or inherited or name not in record or record[name] == value:
            continue
        if name in ROOTED and _below_root(record, name) == _below_root(ours, name):
            continue
        found.append(
            f"{'the lr.lua schedule' if name == 'regimes' else '--' + name} was {record[name]!r}, now {value!r}"
        )
    listed = f" ({'; '.join(found)})" if found else ""
    if is_lua_record(record):
        return f"a run of the Lua program{listed}"
    return listed and f"a different run{listed}"


def _below_root(record: dict[str, Any], name: str) -> Any:
    """A path as it was given, so that a run can move with its --root_path."""
    path, root = record[name], record.get("root_path")
    return os.path.relpath(path, root) if root and path and isinstance(path, str) else path
