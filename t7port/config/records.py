"""`opts.json`: the record of a run's options, as the port and the Lua write it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from t7port.config.options import FLAGS, Options
from t7port.errors import InputError
from t7port.files import MEGABYTE, PathLike, parse_json, read_text


def to_record(options: Options) -> dict[str, Any]:
    """The content of `opts.json`."""
    record = {name: getattr(options, name) for name in FLAGS}
    if options.sample_size.isdigit():
        record["sample_size"] = int(options.sample_size)
    return {**record, "scales": options.scales, "regimes": options.regimes, "given": sorted(options.given)}


def read_record(path: PathLike) -> dict[str, Any]:
    """An `opts.json` of the port or of the Lua, in which a path that was not given is ''."""
    # The Lua escapes apostrophes, which JSON forbids.
    text = re.sub(r"\\(.)", lambda escape: "'" if escape[1] == "'" else escape[0], read_text(path, 16 * MEGABYTE))
    record = parse_json(text, path)
    if not isinstance(record, dict):
        raise InputError(f"{path}: expected a JSON object of options")
    if is_lua_record(record):
        if str(record.get("premodel_path")).rstrip("/") == str(record.get("root_path")).rstrip("/"):
            record["premodel_path"] = ""
        if "File path of learning rate" in str(record.get("lr_path")):
            record["lr_path"] = ""
    elif "given" not in record:  # the first release had only this way
        record["exact_colors"] = True
    record["regimes"] = record.get("regimes") or []
    return record


def is_lua_record(record: Mapping[str, Any]) -> bool:
    return "precision" not in record


def lua_record_beside(model: Path) -> dict[str, Any]:
    """The options of the Lua run that saved this `.t7`; none if it has been moved away from them."""
    path = model.with_name("opts.json")
    record = read_record(path) if path.is_file() else {}
    return record if is_lua_record(record) else {}


def regimes_of(record: Mapping[str, Any]) -> list[list[float]]:
    """The rows of the `lr.lua` that the run used."""
    try:
        return [
            [float(first), float(last), float(rate), float(decay)] for first, last, rate, decay in record["regimes"]
        ]
    except (TypeError, ValueError):
        raise InputError("'regimes' is not a list of rows of four numbers") from None
