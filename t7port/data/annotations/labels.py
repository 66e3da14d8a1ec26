"""The class names of a model whose file has none."""

import os
import re

from t7port.data.annotations import read_annotation
from t7port.data.annotations.entries import MAX_BYTES
from t7port.errors import InputError
from t7port.files import parse_json, read_text


def read_labels(path: str) -> list[str]:
    """From a list with one name per line (numbered or not), a JSON list, or an annotation."""
    if os.path.isdir(path) or path.lower().endswith((".csv", ".tsv")):
        return read_annotation([path]).labels
    text = read_text(path, MAX_BYTES)
    if text.lstrip()[:1] in ("{", "[") and path.lower().endswith(".json"):
        data = parse_json(text, path)
        names = data.get("labels") if isinstance(data, dict) else data
        return list(map(str, names)) if isinstance(names, list) else read_annotation([path]).labels
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if not lines:
        raise InputError(f"{path}: holds no class names")
    numbered = [match for line in lines if (match := re.fullmatch(r"([0-9]{1,9})[\s,;:]+(.+)", line))]
    numbers = sorted(int(match[1]) for match in numbered)
    if numbers in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        return [match[2] for match in sorted(numbered, key=lambda match: int(match[1]))]
    return lines
