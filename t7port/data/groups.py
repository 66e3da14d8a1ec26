"""Which videos must stay on one side of a split."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from t7port.data.annotations.entries import Entry, without_suffix
from t7port.data.samples import Video
from t7port.errors import InputError

UCF_CLIP = re.compile(r"(v_\w+_g\d\d)_c\d\d$")
# The film and the class, then what is seen of the body, the camera's motion, the people, the view and the quality.
HMDB_CLIP = re.compile(r"(.+)_[fhul]_(?:cm|nm)_np\d+_(?:fr|ba|le|ri)_(?:goo|med|bad)_\d+$")
HMDB_LONG_CLASSES = (
    *("brush_hair", "climb_stairs", "draw_sword", "fall_floor", "flic_flac", "kick_ball", "ride_bike"),
    *("ride_horse", "shake_hands", "shoot_ball", "shoot_bow", "shoot_gun", "swing_baseball", "sword_exercise"),
)
KINETICS_CLIP = re.compile(r"([\w-]{11})_00\d{4}_00\d{4}$")
PREPARED_SEGMENT = re.compile(r"(.+)@[\d.e+]+-[\d.e+]+$")


def recording_in_name(name: str) -> str:
    """The recording that a clip was cut from, where its name tells; otherwise ''."""
    stem = without_suffix(name).rpartition("/")[2]
    if not stem[-1:].isdigit():
        return ""
    if match := HMDB_CLIP.match(stem):
        long_class = next((label for label in HMDB_LONG_CLASSES if match[1].endswith(f"_{label}")), None)
        return match[1].removesuffix(f"_{long_class}") if long_class else match[1].rpartition("_")[0]
    match = UCF_CLIP.match(stem) or KINETICS_CLIP.match(stem) or PREPARED_SEGMENT.match(stem)
    return match[1] if match else ""


def with_groups(entries: list[Entry], pattern: str, notes: list[str]) -> list[Entry]:
    """Entries with the group that --group_by finds in their names, added to any that they have."""
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"--group_by {pattern!r} is not a regular expression: {error}") from None
    grouped, unmatched = [], []
    for entry in entries:
        match = expression.search(entry.name)
        found = match and ("/".join(filter(None, match.groups())) or match[0])
        if found:
            entry = entry._replace(group=f"{entry.group}\n{found}".lstrip())
        else:
            unmatched.append(entry.name)
        grouped.append(entry)
    if len(unmatched) == len(entries):
        raise InputError(f"--group_by {pattern!r} matches none of the videos' paths, such as {unmatched[0]}")
    if unmatched:
        notes.append(f"--group_by does not match {len(unmatched):,} of the videos, such as {unmatched[0]}")
    return grouped


def named_groups(entry: Entry) -> list[str]:
    """The groups that the user, or a dataset's way of naming clips, puts an entry in. It has one a line."""
    names = [f"group {name.casefold()}" for name in entry.group.split("\n")] if entry.group else []
    if recording := recording_in_name(entry.name):
        names.append(f"recording {recording}")
    return names


def find_groups(videos: Sequence[Video], originals: Mapping[str, str]) -> list[list[Video]]:
    """Join the videos that share a file, a source or a named group. `originals` maps copies to one of their kind."""

    def ties(video: Video) -> Iterator[str]:
        yield originals.get(video.path, video.path)
        if video.entry.source:
            yield video.entry.source
        yield from named_groups(video.entry)

    return [[videos[i] for i in members] for members in connected(map(ties, videos))]


def connected(ties: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """The positions of the items that are joined, directly or through others, by having a tie in common."""
    parents: list[int] = []

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    first_holder: dict[Hashable, int] = {}
    for item, own in enumerate(ties):
        parents.append(item)
        for tie in own:
            if (other := first_holder.setdefault(tie, item)) != item:
                parents[root(item)] = root(other)
    members: dict[int, list[int]] = {}
    for item in range(len(parents)):
        members.setdefault(root(item), []).append(item)
    return list(members.values())
