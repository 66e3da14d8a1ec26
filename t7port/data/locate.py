"""Finding the file or frame folder that an annotation means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from t7port.data.annotations.entries import Entry, has_video_suffix, subset_of_folder, without_suffix

KINETICS_SECONDS = re.compile(r"_\d{6}_\d{6}$")
LABEL_STUDIO_UPLOAD = re.compile(r"^[0-9a-f]{8}-")
MAX_DEPTH = 100


def _folded(name: str) -> str:
    """Names that differ only in these ways are the same name in datasets as people have them."""
    return unicodedata.normalize("NFC", name).casefold().replace(" ", "_")


class _Listing:
    def __init__(self, folder: str) -> None:
        try:
            self.exact = set(os.listdir(folder))
        except (OSError, ValueError):
            self.exact = set()

    @cached_property
    def stems(self) -> dict[str, str]:
        return {name.rpartition(".")[0]: name for name in sorted(self.exact, reverse=True) if has_video_suffix(name)}

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for name in sorted(self.exact | set(self.stems)):
            spellings[_folded(name)].append(name)
        return spellings

    def match(self, name: str, any_case: bool = False) -> str | None:
        """The entry called `name`; failing that with any extension; failing that, perhaps, in another case."""
        if name in self.exact or name in (".", ".."):
            return name
        stem = without_suffix(name)
        if stem in self.exact or stem in self.stems:
            return stem if stem in self.exact else self.stems[stem]
        if not any_case:
            return None
        alike = self._spellings.get(_folded(stem), [])
        return self.match(alike[0]) if len(alike) == 1 else None


class Locator:
    """Looks names up in listings of the folders, each of which is read once."""

    def __init__(self, root: str, lua_only: bool) -> None:
        self.root, self.lua_only = root, lua_only
        self._listings: dict[str, _Listing] = {}
        self._folders: dict[str, str | None] = {"": root, "/": "/"}
        self._subset_folders: dict[str, list[str]] = defaultdict(list)
        self._listings[root] = _Listing(root)
        for name in sorted(self._listings[root].exact):
            if subset := subset_of_folder(name):
                self._subset_folders[subset].append(name)

    def find(self, entry: Entry, label: str | None) -> str | None:
        if found := self._find(entry.name):
            return found
        if self.lua_only:
            return None
        return next(filter(None, map(self._find, self._other_places(entry, label))), None)

    def _other_places(self, entry: Entry, label: str | None) -> Iterator[str]:
        base = entry.name.rpartition("/")[2]
        bases = dict.fromkeys((base, KINETICS_SECONDS.sub("", base), LABEL_STUDIO_UPLOAD.sub("", base)))
        if base == f"v_{entry.key}":
            bases[entry.key] = None
        # A bare file name is not tried where the annotation's own folder exists: classes may share names.
        own_folder = os.path.dirname(entry.name)
        flat = not own_folder or self._folder(own_folder) is None
        if flat:
            # A path from another machine, or from the folder above, ends with the one that is meant.
            steps = entry.name.split("/")[-MAX_DEPTH:]
            yield from ("/".join(steps[i:]) for i in range(1, len(steps) - 1))
        for top in ("", *(f"{word}/" for word in self._subset_folders.get(entry.subset, ()))):
            for name in bases:
                yield top + os.path.join(own_folder, name)
                if label is not None and flat:
                    yield f"{top}{label}/{name}"
                if flat:
                    yield top + name
        if "/" in entry.key:
            yield entry.key

    def _folder(self, name: str) -> str | None:
        if name not in self._folders:
            too_deep = name.count("/") > MAX_DEPTH
            self._folders[name] = None if too_deep else self._find(name)
        return self._folders[name]

    def _find(self, name: str) -> str | None:
        parent, slash, base = name.rstrip("/").rpartition("/")
        folder = self._folder(parent or slash) if base else None
        if folder is None:
            return None
        if folder not in self._listings:
            self._listings[folder] = _Listing(folder)
        found = self._listings[folder].match(base, not self.lua_only)
        return None if found is None else os.path.normpath(f"{folder.rstrip('/')}/{found}")
