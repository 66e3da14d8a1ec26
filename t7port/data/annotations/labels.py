"""The class names that --labels gives a model."""

import os
import re

from t7port.data.annotations import read_annotation
from t7port.data.annotations.cells import read_any_text
from t7port.data.annotations.entries import folded
from t7port.data.annotations.headings import candidates, squashed
from t7port.errors import InputError
from t7port.files import parse_json
from t7port.video.names import has_video_suffix

NUMBER = r'"?(?P<number>\d{1,9})(?:\.0*|\))?"?'
NUMBER_FIRST = re.compile(rf"{NUMBER}\s*[\s,;:|]\s*(?P<name>.+)")
NUMBER_LAST = re.compile(rf"(?P<name>.*[^\s,;:|]) *[\t,;:|] *{NUMBER}")
HAS_NUMBER_CELL = re.compile(r"^[\d.E+]+[,;|\t]|[,;|\t][\d.E+]+$")
# Only words that no class is called: `action` or `target` could be one.
HEADING = re.compile("(class|label)(es|s)?(names?)?|names?|category|categories|behaviou?rs?")
MAX_LINE = 1000


def read_labels(path: str) -> list[str]:
    """From a list with one name a line (numbered or not, whatever the file's ending), JSON, or an annotation."""
    if os.path.isdir(path):
        return read_annotation([path]).labels
    text = read_any_text(path)
    if path.lower().endswith(".json"):
        names = _from_json(parse_json(text, path), path)
    else:
        lines = [stripped for line in text.split("\n") if (stripped := line.strip().strip(",;|\t "))]
        if any(map(_belongs_to_annotation, lines[:20])):
            return read_annotation([path]).labels
        names = _from_lines([line for line in lines if not line.startswith("# ")], path)
    if not names:
        raise InputError(f"{path}: holds no class names")
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise InputError(f"{path}: the class {name!r} is listed twice")
        seen.add(name)
    return names


def checked_labels(own: list[str], given: list[str], path: str) -> list[str]:
    """The names to use for a model that has its `own`, once a user has `given` others.

    New words, such as a translation, are taken. One of the model's own names at another place is refused,
    since every prediction of that class would be wrong.
    """
    if not own or all(name.isdecimal() for name in own):
        return given
    places = {folded(name): place for place, name in enumerate(own)}
    for place, name in enumerate(given):
        if (known := places.get(folded(name), place)) != place and own[place : place + 1] != [name]:
            raise InputError(
                f"{path}: lists {name!r} as class {place}, but the model has it as class {known}. "
                "The model knows its classes, so --labels is needed only to rename them, in their order"
            )
    if len(given) < len(own):
        raise InputError(f"{path}: has {len(given)} names for the model's {len(own)} classes")
    return given


def _from_json(data: object, path: str) -> list[str]:
    """A list, names by number or numbers by name; or an object that has one as `labels` or `id2label`."""
    if isinstance(data, dict) and "taxonomy" in data:
        return read_annotation([path]).labels
    if isinstance(data, dict):
        data = data.get("labels", data.get("id2label", data))
    if isinstance(data, list) and all(isinstance(name, str | int) for name in data):
        return list(map(str, data))
    if isinstance(data, dict):
        by_number = [(key, name) for key, name in data.items() if isinstance(name, str) and not name.isdecimal()]
        pairs = by_number or [(str(number), name) for name, number in data.items()]
        if len(pairs) == len(data) and all(re.fullmatch("[0-9]{1,9}", number) for number, _ in pairs):
            return _in_order([(int(number), name) for number, name in pairs], path)
    raise InputError(f"{path}: expected a list of class names, names by number, or an annotation")


def _belongs_to_annotation(line: str) -> bool:
    cells = [cell.strip('" ') for cell in re.split("[,;|\t]", line[:MAX_LINE])]
    is_header = len(cells) > 1 and any(candidates(cells, role, {}) for role in ("path", "youtube_id"))
    return (is_header and not any(map(str.isdecimal, cells))) or any(map(has_video_suffix, [*cells, *cells[0].split()]))


def _from_lines(lines: list[str], path: str) -> list[str]:
    if any(len(line) > MAX_LINE for line in lines):
        raise InputError(f"{path}: a line of more than {MAX_LINE} characters is no class name")
    for pattern in (NUMBER_FIRST, NUMBER_LAST):
        matches = list(map(pattern.fullmatch, lines))
        numbered = [(int(match["number"]), _unquoted(match["name"])) for match in matches if match]
        n_above = len(lines) - len(numbered)  # a header, perhaps under a title
        if len(numbered) > 1 and n_above <= 3 and all(matches[n_above:]) and min(numbered)[0] <= 1:
            if n_above:
                _check_header(lines[n_above - 1], min(numbered)[0], path)
            return _in_order(numbered, path)
    if sum(bool(HAS_NUMBER_CELL.search(line)) for line in lines) >= max(len(lines) / 2, 2):
        raise InputError(f"{path}: expected a name on every line, or on every line a name and its number from 0 or 1")
    names = list(map(_unquoted, lines))
    header = next((i for i, name in enumerate(names[:3]) if HEADING.fullmatch(squashed(name))), -1)
    return names[header + 1 :]


def _check_header(line: str, first_number: int, path: str) -> None:
    cells = re.split("[,;|\t]", line)
    if len(cells) > 2:
        raise InputError(f"{path}: expected one column of names, and at most one of numbers")
    # Above class 1, the line might be class 0 with its number lost.
    words = [*cells, *line.split()]
    is_header = candidates(words, "label", {}) or any(HEADING.fullmatch(squashed(word)) for word in words)
    if first_number and not is_header:
        raise InputError(f"{path}: {line!r} is neither a numbered class nor a header such as id,label")


def _in_order(numbered: list[tuple[int, str]], path: str) -> list[str]:
    numbered = sorted(numbered)
    first = min(numbered[0][0], 1) if numbered else 0
    for expected, (number, name) in enumerate(numbered, first):
        if number != expected:
            raise InputError(f"{path}: {name!r} has the number {number} where {expected} is due")
    return [name for _, name in numbered]


def _unquoted(text: str) -> str:
    return text[1:-1].replace('""', '"') if len(text) > 1 and text[0] == text[-1] == '"' else text
