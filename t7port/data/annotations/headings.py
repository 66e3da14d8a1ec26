"""Which column of a table is what."""

import re
from dataclasses import dataclass, field

from t7port.data.annotations.cells import Cells
from t7port.data.annotations.entries import SUBSET_WORDS, TESTING, TRAINING, VALIDATION
from t7port.errors import InputError
from t7port.video.names import has_video_suffix

# Headings are compared in lower case, without spaces or punctuation. Where a table has two for one
# role, the earlier pattern wins.
AROUND_TIME = "time|timestamp|t|in|at|of|the|number|num|no|idx|index|segment|event|clip|action|hh|mm|ss|hms"
UNITS = {"s|secs?|seconds?": 1.0, "ms|msecs?|millis|milliseconds?": 0.001, "mins?|minutes?": 60.0, "hours?": 3600.0}
FRAME_UNIT = "frames?|image"


def _times(words: str) -> list[str]:
    by_clock, any_unit = "|".join([AROUND_TIME, *UNITS]), "|".join([AROUND_TIME, *UNITS, FRAME_UNIT])
    return [f"(?:{around}){{0,4}}(?:{words})(?:{around}){{0,4}}" for around in (by_clock, any_unit)]


HEADINGS = {
    "path": [
        "(video|file|clip|media|rel|relative|full)?path",
        "(video|clip|media|movie)?file(name)?|fname",
        "(video|clip|movie|recording)(name)?|media|framedir",
        "(video|clip|recording)id",
    ],
    "label": [
        "(class|action|video)?label(s|name)?",
        "(action)?class(name)?|behaviou?r(name)?",
        "(action|activity|gesture|event|category)(name)?|choice",
        "(class|label|action|category)(id|idx|index)|tag|target|annotation",
    ],
    "subset": ["subset|(data)?split|set|partition"],
    "is_valid": ["is(val|valid|validation)"],
    "is_test": ["istest(ing)?"],
    "is_train": ["istrain(ing)?"],
    "group": ["group(id|name)?"],
    "start": _times("start|begin|onset|from|first"),
    "end": _times("end|stop|offset|finish|to|last"),
    "duration": _times("duration|length|dur"),
    "youtube_id": ["youtubeid"],
}
# The subsets that a yes and a no stand for.
SUBSET_FLAGS = {"is_valid": (VALIDATION, TRAINING), "is_test": (TESTING, TRAINING), "is_train": (TRAINING, VALIDATION)}
TIMES = ("start", "end", "duration")
MAX_HEADING = 100


@dataclass
class Columns:
    headings: Cells
    places: dict[str, int]  # by role
    seconds: dict[str, float] = field(default_factory=dict)  # in a unit of each column of times; 0 for frames

    def __str__(self) -> str:
        taken = ", ".join(f"{role}={self.headings[place]}" for role, place in self.places.items())
        left = [name or "(no heading)" for place, name in enumerate(self.headings) if place not in self.places.values()]
        frames = " (frames count from 0, and include the end)" if 0 in self.seconds.values() else ""
        return f"columns taken: {taken}{frames}; left: {', '.join(left) or 'none'}"


def parse_columns(text: str) -> dict[str, str]:
    """The heading that --columns gives each role. An empty one says that no column has that role."""
    chosen = {}
    for part in re.split(r",(?=\s*\w+\s*=)", text) if text else []:
        role, equals, heading = (piece.strip() for piece in part.partition("="))
        if role not in HEADINGS or not equals:
            raise InputError(f"--columns {text}: expected ROLE=HEADING, with roles among {', '.join(HEADINGS)}")
        chosen[role] = heading
    return chosen


def squashed(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading[:MAX_HEADING].casefold())


def candidates(cells: Cells, role: str, chosen: dict[str, str]) -> list[int]:
    """The places of the headings that fit a role best."""
    names = list(map(squashed, cells))
    if role in chosen:
        exact = [i for i, cell in enumerate(cells) if cell and cell == chosen[role]]
        return exact or [i for i, name in enumerate(names) if name and name == squashed(chosen[role])]
    spoken_for = set(map(squashed, chosen.values()))
    for pattern in HEADINGS[role]:
        if found := [i for i, name in enumerate(names) if name not in spoken_for and re.fullmatch(pattern, name)]:
            return found
    return []


def find_columns(headings: Cells, below: list[Cells], chosen: dict[str, str], where: str) -> Columns:
    """`below` are the first rows under the header."""
    places = {}
    for role in HEADINGS:
        found = candidates(headings, role, chosen)
        if len(found) > 1:
            first, second = (headings[i] for i in found[:2])
            raise InputError(
                f"{where}: {first!r} and {second!r} could both be the {role}; choose with --columns {role}={first}"
            )
        if found:
            places[role] = found[0]
        elif chosen.get(role):
            raise InputError(f"{where}: no column {chosen[role]!r} (--columns) among {', '.join(headings)}")
    # A column of videos or of subsets shows what it is, whatever its heading.
    for place in range(len(headings)):
        cells = [row[place] for row in below if place < len(row) and row[place]]
        if cells and place not in places.values():
            known = places.keys() | chosen.keys()
            if not known & {"path", "youtube_id"} and all(map(has_video_suffix, cells)):
                places["path"] = place
            elif not known & {"subset", *SUBSET_FLAGS} and all(cell.lower() in SUBSET_WORDS for cell in cells):
                places["subset"] = place
    if "subset" in places:
        places = {role: place for role, place in places.items() if role not in SUBSET_FLAGS}
    if "end" in places or "start" not in places:
        places.pop("duration", None)  # it repeats the end, or is that of the whole video
    columns = Columns(headings, places, {role: _unit(headings[places[role]]) for role in TIMES if role in places})
    _check_times(columns, chosen, where)
    return columns


def _unit(heading: str) -> float:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    if re.search(FRAME_UNIT, squashed(heading)):
        return 0.0
    for pattern, seconds in reversed(UNITS.items()):
        if any(re.fullmatch(f"(?:start|end|stop|time|onset|offset|duration)*(?:{pattern})", word) for word in words):
            return seconds
    return 1.0


def _check_times(columns: Columns, chosen: dict[str, str], where: str) -> None:
    places, headings = columns.places, columns.headings
    if "start" in places and len(columns.seconds) == 1:
        raise InputError(
            f"{where}: {headings[places['start']]!r} gives a start, but no column gives the end or duration; "
            "name one with --columns end=HEADING"
        )
    if 0 in columns.seconds.values() and any(columns.seconds.values()):
        raise InputError(f"{where}: the segments are partly in frames and partly in seconds; use one unit")
    # Training on whole videos where the table has segments would be a silent mistake.
    if "start" not in places and "start" not in chosen:
        for heading in headings:
            if re.search("start|onset|begin", squashed(heading)) and not re.search("date|day|started", heading.lower()):
                raise InputError(
                    f"{where}: {heading!r} may be the start of a segment; take it with "
                    "--columns start=HEADING,end=HEADING, or leave it with --columns start="
                )
