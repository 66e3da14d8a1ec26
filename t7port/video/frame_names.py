"""Which pictures of a folder are its frames, and in what order."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from t7port.video.names import NUMBER, PICTURE_SUFFIXES, is_frame_name
from t7port.video.source import Naming

COLOUR_PREFIXES = ("image_", "img_")  # the Lua's and MMAction2's frames, whatever else is in the folder
FLOW_PREFIXES = ("flow_x_", "flow_y_", "x_", "y_")  # the optical flow that MMAction2 keeps beside them
# The number of a camera is part of a series' name, as in cam1_0007.png.
CAMERA = re.compile(r"(?<![a-z])(?:camera|cam|channel|ch|view)[-_ ]?[0-9]{1,2}(?![0-9])")
DECIMAL = re.compile(r"[0-9]+(?:\.[0-9]+)?")
LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)", re.DOTALL)
STRAY = 0.1  # a series with at most this part of the main one's pictures is a few stray files
LARGEST_FRAME_NUMBER = 10**8  # a larger number is a time


class Listing(NamedTuple):
    names: Sequence[str]  # in order
    naming: Naming | None  # if they are alike and numbered without gaps
    numbers: Sequence[int] = ()  # otherwise the frame numbers in them, if they have any
    passed_over: Sequence[str] = ()


class TwoSeries(ValueError):
    """A folder holds the frames of more than one video."""


def list_frames(files: Iterable[str]) -> Listing:
    pictures = [name for name in files if name.lower().endswith(PICTURE_SUFFIXES) and not name.startswith(".")]
    if regular := _regular(pictures):
        return regular
    numbered = list(filter(is_frame_name, pictures))
    if not numbered:
        return Listing((), None)
    names = _main_series(numbered)
    # A file manager calls the first of a series "a.png", and the others "a (2).png" or "a 2.png".
    unnumbered = NUMBER.split(names[0])[0].rstrip(" (") + os.path.splitext(names[0])[1]
    if unnumbered in pictures:
        names.insert(0, unnumbered)
    others = sorted(name for name in set(pictures).difference(names) if not name.startswith(FLOW_PREFIXES))
    return (_regular(names) or Listing(names, None, _frame_numbers(names)))._replace(passed_over=others)


def _regular(names: list[str]) -> Listing | None:
    """The usual case, which takes no sorting."""
    shortest = min(map(len, names), default=0)
    match = LAST_NUMBER.fullmatch(min((name for name in names if len(name) == shortest), default=""))
    if match is None:
        return None
    naming = Naming(match[1], len(match[2]), match[3], int(match[2]))
    expected = naming.names(range(len(names)))
    return Listing(expected, naming) if set(expected) == set(names) else None


def _main_series(names: list[str]) -> list[str]:
    """Names belong together if they begin alike, and their numbers tell them apart."""
    series = []
    for alike in _grouped(names, _series_name):
        if len(set(map(_integers, alike))) == len(alike):
            series.append(alike)
        else:  # such as 1_left.png and 1_right.png
            series += _grouped(alike, lambda name: NUMBER.sub("#", name))
    series.sort(key=lambda names: (-len(names), names[0]))
    colour = [names for names in series if NUMBER.split(names[0])[0] in COLOUR_PREFIXES]
    main, *others = colour or series
    if others and len(others[0]) > max(STRAY * len(main), min(len(main) - 1, 1)):
        raise TwoSeries(
            f"holds more than one series of pictures, such as {main[0]} and {others[0][0]}; give each a folder"
        )
    # 0.25 comes before 0.5, unless a name has both 1.1 and 1.10: then the dot only separates two numbers.
    are_decimals = len(set(map(_decimals, main))) == len(main)
    return sorted(main, key=_decimals if are_decimals else _integers)


def _series_name(name: str) -> tuple[str, ...]:
    parts = NUMBER.split(name.lower())
    has_several_numbers = len(parts) > 3
    return (parts[0], *CAMERA.findall(name.lower())) if has_several_numbers else (parts[0],)


def _grouped(names: list[str], key: Callable[[str], Any]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in sorted(names):
        groups[key(name)].append(name)
    return list(groups.values())


def _integers(name: str) -> tuple[int, ...]:
    return tuple(map(int, NUMBER.findall(name)))


def _decimals(name: str) -> tuple[Decimal, ...]:
    return tuple(map(Decimal, DECIMAL.findall(name)))


def _frame_numbers(names: list[str]) -> list[int]:
    """The one number that changes from name to name, by which an annotation's segments go."""
    rows = list(map(_integers, names))
    changing = [column for column in zip(*rows) if len(set(column)) > 1]
    if len(set(map(len, rows))) > 1 or len(changing) != 1 or changing[0][-1] > LARGEST_FRAME_NUMBER:
        return []
    return list(changing[0]) if list(changing[0]) == sorted(set(changing[0])) else []
