"""Tables as spreadsheets save them: `path,label[,subset,start,end]`, and Kinetics' CSV."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

from t7port.data.annotations.entries import (
    IF_UNCUT,
    SECONDS,
    SUBSET_WORDS,
    TESTING,
    UNASSIGNED,
    Row,
    has_video_suffix,
    subset_in_name,
)
from t7port.errors import InputError

COLUMNS = ("path", "label", "subset", "start", "end")
HEADINGS = {
    **dict.fromkeys(("path", "video", "file", "filename", "file_name", "filepath", "file_path", "video_path"), "path"),
    **dict.fromkeys(("label", "class", "category", "action"), "label"),
    **dict.fromkeys(("subset", "split", "set"), "subset"),
    **dict.fromkeys(("start", "time_start", "start_time"), "start"),
    **dict.fromkeys(("end", "time_end", "end_time"), "end"),
    "youtube_id": "youtube_id",
}
DELIMITERS = ",;\t|"
LEADING_ROWS = 20  # searched for the header
NO_END = 1e9
Cells = list[str]


def _rows(text: str, delimiter: str, path: str) -> Iterator[tuple[int, Cells]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _headings(cells: Cells) -> list[str]:
    names = [HEADINGS.get(re.sub(r"[\s-]+", "_", cell.lower().lstrip("# ")), "") for cell in cells]
    return names if "youtube_id" in names or {"path", "label"} <= set(names) else []


def table_rows(text: str, path: str) -> list[Row] | None:
    """The rows of a table, or None if `text` is not one."""
    head = text[: 1 << 16]
    heads = {delimiter: list(islice(_rows(head, delimiter, path), LEADING_ROWS)) for delimiter in DELIMITERS}
    for delimiter, rows in heads.items():
        for line, cells in rows:
            if columns := _headings(cells):
                return _read(text, path, delimiter, columns, line)
    # Without a header: the delimiter is the one that parts most rows into a path and a label.
    filled = {d: [row for row in rows if len(row[1]) > 1 and all(row[1][:2])] for d, rows in heads.items()}
    delimiter = max(filled, key=lambda d: (sum(has_video_suffix(cells[0]) for _, cells in filled[d]), len(filled[d])))
    rows = filled[delimiter]
    if not rows or len(rows) < (len(heads[delimiter]) - 2) / 2:
        return None
    if all(cell.isdecimal() for _, cells in rows[-1:] for cell in cells[1:]) and (
        delimiter == "\t" or len(rows[-1][1]) > 2
    ):
        return None  # a list of MMAction2's
    first = next((row for row in rows if has_video_suffix(row[1][0])), rows[0])
    if first is not rows[0]:
        cells = rows[0][1]
        raise InputError(f"{path}, line {rows[0][0]}: expected the columns 'path' and 'label', not {cells}")
    line = next((line for line, cells in heads[delimiter] if has_video_suffix(cells[0])), first[0])
    return _read(text, path, delimiter, list(COLUMNS), min(line, first[0]) - 1)


def _read(text: str, path: str, delimiter: str, columns: list[str], header_line: int) -> list[Row]:
    for name in set(columns) - {""}:
        if columns.count(name) > 1:
            raise InputError(f"{path}, line {header_line}: two columns could be the {name}")
    rows, default_subset = [], subset_in_name(path)
    make_row = _kinetics_row if "youtube_id" in columns else _plain_row
    for line, cells in _rows(text, delimiter, path):
        if line <= header_line or (cells[0].lower() in HEADINGS and _headings(cells) == columns):
            continue
        where, values = f"{path}, line {line}", dict(zip(columns, cells))
        if any(cells[len(columns) :]):
            raise InputError(
                f"{where}: {len(cells)} cells under {len(columns)} columns; quote cells with {delimiter!r}"
            )
        word = values.get("subset", "")
        if word and word.lower() not in SUBSET_WORDS:
            raise InputError(f"{where}: the subset {word!r} is not train, val or test")
        subset = SUBSET_WORDS[word.lower()] if word else default_subset
        values["label"] = unicodedata.normalize("NFC", values.get("label", ""))
        if not values["label"] and subset != TESTING:
            raise InputError(f"{where}: no label; only test videos may lack one")
        rows.append(make_row(where, values, subset, delimiter))
    assigned = {row.subset != UNASSIGNED for row in rows}
    if len(assigned) == 2:
        raise InputError(f"{next(row.where for row in rows if not row.subset)}: no subset, though other rows have one")
    return rows


def _plain_row(where: str, values: dict[str, str], subset: str, delimiter: str) -> Row:
    if not values.get("path"):
        raise InputError(f"{where}: no path")
    row = Row(where, values["path"], values.get("label") or None, subset)
    if not values.get("start") and not values.get("end"):
        return row
    start = _seconds(values.get("start") or "0", where, delimiter)
    end = _seconds(values["end"], where, delimiter) if values.get("end") else NO_END
    if end <= start:
        raise InputError(f"{where}: the segment ends ({end:g} s) before it starts ({start:g} s)")
    return row._replace(start=start, end=end, unit=SECONDS)


def _kinetics_row(where: str, values: dict[str, str], subset: str, delimiter: str) -> Row:
    start, end = (_seconds(values.get(name, ""), where, delimiter) for name in ("start", "end"))
    video, label = values.get("youtube_id", ""), values.get("label") or None
    if video in ("", "#NAME?"):
        raise InputError(f"{where}: no youtube_id ({video!r}); spreadsheets destroy those that start with '-'")
    key = f"{video}_{int(start):06d}_{int(end):06d}"
    return Row(where, f"{label or 'test'}/{key}", label, subset, start, end, IF_UNCUT, key)


def _seconds(text: str, where: str, delimiter: str) -> float:
    """`83.5`, `1:23.5` or `0:01:23.5`, or with a decimal comma."""
    if re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text) and delimiter != ";":
        raise InputError(f"{where}: the time {text!r} could have a decimal or a thousands comma; use a point")
    match = re.fullmatch(r"((?:[0-9]{1,6}:){0,2})([0-9]{1,9}(?:[.,][0-9]*)?(?:[eE][-+]?0?[0-9])?|\.[0-9]+) ?s?", text)
    if match is None:
        raise InputError(f"{where}: the time {text!r} is neither seconds nor h:mm:ss")
    minutes = 0
    for part in match[1].split(":")[:-1]:
        minutes = minutes * 60 + int(part)
    return minutes * 60 + float(match[2].replace(",", "."))
