"""From the files that spreadsheets save to rows of cells."""

import csv
import datetime
import io
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from t7port.data.annotations.entries import MAX_BYTES
from t7port.errors import InputError
from t7port.files import MEGABYTE, PathLike, require_file

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
DELIMITERS = ",;\t|"
Cells = list[str]


def read_any_text(path: PathLike) -> str:
    """A text file as Excel or an editor saves it, or the first sheet of a workbook as CSV."""
    file = require_file(path, MAX_BYTES)
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        return _sheet_as_csv(file)
    from bs4 import UnicodeDammit  # here, since class folders do without it

    # A byte order mark settles the encoding. Without one it is UTF-8 if it can be.
    text = UnicodeDammit(file.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text[:4096]:
        raise InputError(f"{path}: not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark")
    return re.sub("\r\n?", "\n", text) if "\r" in text else text


def rows_of(text: str, delimiter: str, path: str) -> Iterator[tuple[int, Cells]]:
    """The line number and cells of each row that is neither blank nor a comment."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _sheet_as_csv(file: Path) -> str:
    try:
        import openpyxl
    except ImportError:
        raise InputError(f"{file}: reading a workbook needs the excel extra (pip install openpyxl)") from None
    text = io.StringIO()
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"unpacked, it is larger than the limit of {MAX_BYTES // MEGABYTE} MB")
        with open(file, "rb") as stream:
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state them wrongly
            filled = [sheet for sheet in sheets if any(any(row) for row in sheet.iter_rows(values_only=True))]
            if len(filled) > 1:
                raise ValueError(f"{len(filled)} sheets have content; save the annotation's as a file of its own")
            for sheet in filled:
                csv.writer(text).writerows(map(_cell_text, row) for row in sheet.iter_rows(values_only=True))
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError) as error:
        raise InputError(f"{file}: cannot be read as a workbook: {error}") from None
    return text.getvalue()


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return "" if value is None else str(value)
