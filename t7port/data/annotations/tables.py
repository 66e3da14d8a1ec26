"""Tables as spreadsheets save them: `path,label[,subset,start,end]` under any usual headings, and Kinetics' CSV."""

import re
import unicodedata
from functools import cached_property, lru_cache
from itertools import islice

from t7port.data.annotations.cells import DELIMITERS, Cells, rows_of
from t7port.data.annotations.entries import (
    FRAMES,
    IF_UNCUT,
    SECONDS,
    SUBSET_WORDS,
    TESTING,
    TRAINING,
    UNASSIGNED,
    Row,
    subset_in_name,
)
from t7port.data.annotations.headings import SUBSET_FLAGS, Columns, candidates, find_columns
from t7port.errors import InputError
from t7port.video.names import has_video_suffix

WITHOUT_HEADER = ("path", "label", "subset", "start", "end")
LEADING_ROWS = 20  # searched for the header
YES, NO = ("true", "yes", "y", "1", "1.0"), ("false", "no", "n", "0", "0.0")
TIME = re.compile(r"((?:[0-9]{1,6}:){0,2})([0-9]{1,9}(?:[.,][0-9]*)?(?:[eE][-+]?0?[0-9])?|\.[0-9]+)( ?s)?")
GROUPED_DIGITS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
Numbered = list[tuple[int, Cells]]


def table_rows(text: str, path: str, chosen: dict[str, str], notes: list[str], subset: str = "") -> list[Row] | None:
    """The rows of a table, or None if `text` is not one.

    `chosen` is what --columns says. `subset` is that of rows which have none; by default the file's name gives it.
    """
    head = text[: 1 << 16]
    heads = {delimiter: list(islice(rows_of(head, delimiter, path), LEADING_ROWS)) for delimiter in DELIMITERS}
    if header := _find_header(heads, chosen):
        delimiter, position = header
        line, cells = heads[delimiter][position]
        below = [row for _, row in heads[delimiter][position + 1 :]]
        columns = find_columns(cells, below, chosen, f"{path}, line {line}")
    elif chosen:
        raise InputError(f"{path}: no header with the columns {', '.join(filter(None, chosen.values()))} (--columns)")
    elif start := _find_first_row(heads, path):
        delimiter, position = start
        line, cells = heads[delimiter][position]
        places = {role: place for place, role in enumerate(WITHOUT_HEADER)}
        columns, line = Columns(list(WITHOUT_HEADER), places, {"start": 1.0, "end": 1.0}), line - 1
    else:
        return None
    described = str(columns) if header else f"no header; columns taken as {', '.join(WITHOUT_HEADER[: len(cells)])}"
    notes.append(f"{path}: {described}" + (f"; title rows passed over: {position}" if position else ""))
    return _Reader(path, delimiter, columns, subset).read(text, line)


def _find_header(heads: dict[str, Numbered], chosen: dict[str, str]) -> tuple[str, int] | None:
    """The delimiter and place of the row, above the first video, that has most of the headings that matter."""
    best, most = None, 0
    for delimiter, rows in heads.items():
        for position, (_, cells) in enumerate(rows):
            if any(map(has_video_suffix, cells)):
                break
            known = sum(bool(candidates(cells, role, chosen)) for role in {"path", "label", "youtube_id", *chosen})
            is_row = len(cells) > 1 or all(len(others) == 1 for other in heads.values() for _, others in other)
            # One word alone is a heading only at the top: further down, a class may be called `action`.
            if known > most and (known > 1 or position == 0 or _above_videos(rows, position)) and is_row:
                best, most = (delimiter, position), known
    return best


def _above_videos(rows: Numbered, position: int) -> bool:
    return any(has_video_suffix(cell) for _, cells in rows[position + 1 : position + 2] for cell in cells)


def _find_first_row(heads: dict[str, Numbered], path: str) -> tuple[str, int] | None:
    """Without a header, the delimiter is the one that parts most rows into a path and a label."""
    filled = {d: [row for row in rows if len(row[1]) > 1 and all(row[1][:2])] for d, rows in heads.items()}
    delimiter = max(filled, key=lambda d: (sum(has_video_suffix(cells[0]) for _, cells in filled[d]), len(filled[d])))
    rows = filled[delimiter]
    if not rows or len(rows) < (len(heads[delimiter]) - 2) / 2:
        return None
    line, cells = rows[0]
    if not has_video_suffix(cells[0]) and any(has_video_suffix(cell) for _, row in rows for cell in row):
        raise InputError(
            f"{path}, line {line}: cannot tell which of {', '.join(cells)} are the path and the label; "
            "name them in a header, with --columns path=HEADING,label=HEADING"
        )
    last = rows[-1][1]
    if all(cell.isdecimal() for cell in last[1:]) and (delimiter == "\t" or len(last) > 2):
        return None  # a list of MMAction2's
    starts = (i for i, row in enumerate(heads[delimiter]) if row is rows[0] or has_video_suffix(row[1][0]))
    return delimiter, next(starts)


class _Reader:
    def __init__(self, path: str, delimiter: str, columns: Columns, subset: str) -> None:
        self.path, self.delimiter, self.columns, self.subset = path, delimiter, columns, subset
        self.flags = [role for role in SUBSET_FLAGS if role in columns.places]

    @cached_property
    def named_subset(self) -> str:
        return self.subset or subset_in_name(self.path)

    def read(self, text: str, header_line: int) -> list[Row]:
        headings, places = self.columns.headings, self.columns.places
        if "youtube_id" not in places and "path" not in places:
            raise self._no_column("path")
        # A file that has both is named by its path.
        make_row = self._plain_row if "path" in places else self._kinetics_row
        rows = []
        for line, cells in rows_of(text, self.delimiter, self.path):
            if line <= header_line or cells == headings:
                continue
            where = f"{self.path}, line {line}"
            if any(cells[len(headings) :]):
                raise InputError(
                    f"{where}: {len(cells)} cells under {len(headings)} columns; "
                    f"a cell that holds {self.delimiter!r} needs quotes"
                )
            values = {role: cells[place] for role, place in places.items() if place < len(cells)}
            subset, label = self._subset(values, where), _label(values.get("label", ""))
            if not label and subset != TESTING:
                if "label" not in places:
                    raise self._no_column("label")
                raise InputError(f"{where}: no label; only test videos may lack one")
            rows.append(make_row(where, values, label or None, subset))
        if len({row.subset == UNASSIGNED for row in rows}) == 2:
            where = next(row.where for row in rows if not row.subset)
            raise InputError(f"{where}: no subset, though other rows have one")
        if "path" in places:
            _refuse_lists_of_labels(rows)
        return rows

    def _no_column(self, role: str) -> InputError:
        headings = ", ".join(self.columns.headings)
        return InputError(f"{self.path}: none of {headings} is known as the {role}; use --columns {role}=HEADING")

    def _subset(self, values: dict[str, str], where: str) -> str:
        if word := values.get("subset"):
            if word.lower() not in SUBSET_WORDS:
                raise InputError(f"{where}: the subset {word!r} is not train, val or test")
            return SUBSET_WORDS[word.lower()]
        answers = []
        for role in self.flags:
            word = values.get(role, "").lower()
            if word not in (*YES, *NO):
                raise InputError(f"{where}: {role} is {word!r}, which is neither true nor false")
            if word in YES:
                return SUBSET_FLAGS[role][0]
            answers.append(SUBSET_FLAGS[role][1])
        if answers:
            return next((subset for subset in answers if subset != TRAINING), TRAINING)
        return self.named_subset

    def _plain_row(self, where: str, values: dict[str, str], label: str | None, subset: str) -> Row:
        name, group = _unescaped(values.get("path", "")), values.get("group", "")
        if not name:
            raise InputError(f"{where}: no path")
        ending = "duration" if "duration" in self.columns.places else "end"
        if not values.get(ending):
            if values.get("start"):
                raise InputError(f"{where}: a start with no {ending}")
            return Row(where, name, label, subset, 0.0, 0.0, "", "", group)
        if "start" in self.columns.places and not values.get("start"):
            raise InputError(f"{where}: the segment has no start")
        start = self._time("start", values, where) if values.get("start") else 0.0
        end = self._time(ending, values, where) + (start if ending == "duration" else 0)
        if end < start:
            raise InputError(f"{where}: the segment ends ({end:g}) before it starts ({start:g})")
        if self.columns.seconds[ending]:
            return Row(where, name, label, subset, start, end, SECONDS, "", group)
        # A span counts frames from 1.
        return Row(where, name, label, subset, start + 1, end if ending == "duration" else end + 1, FRAMES, "", group)

    def _kinetics_row(self, where: str, values: dict[str, str], label: str | None, subset: str) -> Row:
        start, end = self._time("start", values, where), self._time("end", values, where)
        video = values.get("youtube_id", "")
        if video in ("", "#NAME?"):
            raise InputError(f"{where}: no youtube_id ({video!r}); spreadsheets destroy those that start with '-'")
        key = f"{video}_{int(start):06d}_{int(end):06d}"
        return Row(where, f"{label or 'test'}/{key}", label, subset, start, end, IF_UNCUT, key, values.get("group", ""))

    def _time(self, role: str, values: dict[str, str], where: str) -> float:
        """`83.5`, `1:23.5` or `0:01:23.5`, or with a decimal comma; in seconds, or in frames if its column is."""
        text, unit = values.get(role, ""), self.columns.seconds.get(role, 1.0)
        # Where cells are parted by semicolons, that is because the comma is the decimal sign.
        if "," in text and self.delimiter != ";" and GROUPED_DIGITS.fullmatch(text):
            raise InputError(f"{where}: the {role} {text!r} could have a decimal or a thousands comma; use a point")
        match = TIME.fullmatch(text)
        if match is None:
            raise InputError(f"{where}: the {role} {text!r} is neither a number nor h:mm:ss")
        number = float(match[2].replace(",", "."))
        if not unit:
            if match[1] or match[3] or not number.is_integer():
                raise InputError(f"{where}: the {role} {text!r} is not a frame number")
            return number
        if not match[1]:
            return number if match[3] else number * unit
        minutes = 0
        for part in match[1].split(":")[:-1]:
            minutes = minutes * 60 + int(part)
        return minutes * 60 + number


@lru_cache(maxsize=4096)
def _label(cell: str) -> str:
    return unicodedata.normalize("NFC", _unescaped(cell))


def _unescaped(cell: str) -> str:
    """Our own tables put an apostrophe before text that a spreadsheet would take for a formula."""
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _refuse_lists_of_labels(rows: list[Row]) -> None:
    labels = {row.label: row.where for row in reversed(rows) if row.label}
    for label, where in reversed(labels.items()):
        # A comma may also be part of one name, as in "pushing, then pulling".
        parts = [part.strip() for part in label.split(",")]
        listed = len(parts) > 1 and (label[0] in "[{" or any(part in labels for part in parts))
        if listed or ";" in label or "|" in label:
            raise InputError(f"{where}: {label!r} is a list of labels; multi-label annotations are not supported")
