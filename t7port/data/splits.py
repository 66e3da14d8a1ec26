"""Choosing what is validated, so that nothing like it is trained on."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from t7port.config.data import DataOptions
from t7port.data.annotations.entries import TRAINING, UNASSIGNED, VALIDATION, without_suffix
from t7port.data.groups import UCF_CLIP, named_groups
from t7port.data.samples import Stretch, Video
from t7port.data.split_record import SplitRecord, mark
from t7port.data.stratify import Counts, deal_folds, hold_out, summed
from t7port.errors import InputError

Group = list[Video]


def marks_of(video: Video, digest: str) -> list[bytes]:
    """How a video is recognised later: by its content (the first mark), by its name and length, and by its groups."""
    name = f"{without_suffix(video.entry.name)} {video.scored.video.n_frames}"
    return [mark(digest), mark(name), *map(mark, named_groups(video.entry))]


@dataclass
class Splitter:
    """Gives each unassigned video a subset, and keeps to the choices of `earlier` runs."""

    options: DataOptions
    digests: Mapping[str, str]  # by path
    earlier: SplitRecord
    subsets: dict[str, str] = field(default_factory=dict)  # the result, by the entries' keys
    held_out_frames: dict[str, list[Stretch]] = field(default_factory=dict)  # by path, for files split by time

    def split(self, groups: list[Group]) -> None:
        fresh = []
        for group in groups:
            if self._was_split_by_time(group):
                self._cut(group, self.earlier.held_out_frames[self.digests[group[0].path]])
            elif subset := self._settled_subset(group):
                self._assign(group, subset)
            else:
                fresh.append(group)
        if self.earlier.fold:
            self._choose_fold(groups)
        else:
            self._choose(fresh, [video for group in groups for video in group])
        if VALIDATION not in self.subsets.values():
            for group in filter(_is_one_recording, fresh):
                self._cut(group, self._stretches_to_hold_out(group))

    def restore(self, groups: list[Group]) -> bool:
        """Give a resumed run exactly its samples, even where they leak. True if that changes anything."""
        changed = False
        for video in (video for group in groups if len(group) > 1 for video in group):
            if video.path not in self.held_out_frames and not video.entry.subset:
                subset = self.earlier.subsets.get(video.entry.key) or self._own_subset(video)
                changed |= subset not in (UNASSIGNED, self.subsets[video.entry.key])
                self._assign([video], subset or self.subsets[video.entry.key])
        return changed

    def _own_subset(self, video: Video) -> str:
        """Where an earlier run had this very video. Its name tells copies apart."""
        earlier = self.earlier
        content, name, *_ = marks_of(video, self.digests[video.path])
        own = name if content in earlier.trained and content in earlier.held_out else content
        return TRAINING if own in earlier.trained else VALIDATION if own in earlier.held_out else UNASSIGNED

    def _assign(self, videos: Iterable[Video], subset: str) -> None:
        for video in videos:
            self.subsets[video.entry.key] = video.entry.subset or subset

    def _settled_subset(self, group: Group) -> str:
        """The side that the annotation or an earlier run has put any of the group on."""
        sides = {video.entry.subset for video in group}
        earlier = self.earlier
        if earlier.subsets:
            for key in (video.entry.key for video in group):
                # `prepare` drops the folder from a key.
                sides.add(earlier.subsets.get(key) or earlier.subsets.get(key.rpartition("/")[2], UNASSIGNED))
        if earlier.trained or earlier.held_out:
            for video in group:
                content, name, *named = marks_of(video, self.digests[video.path])
                # A name counts only for unknown content, since two videos may have swapped theirs.
                known = content in earlier.trained or content in earlier.held_out
                for own in (content if known else name, *named):
                    if own in earlier.trained:
                        sides.add(TRAINING)
                    elif own in earlier.held_out:
                        sides.add(VALIDATION)
        return next((subset for subset in (TRAINING, VALIDATION) if subset in sides), UNASSIGNED)

    def _choose(self, fresh: list[Group], videos: list[Video]) -> None:
        settled = [video for video in videos if video.entry.key in self.subsets]
        held, trained = (
            [_class_counts(video for video in settled if self.subsets[video.entry.key] == subset)]
            for subset in (VALIDATION, TRAINING)
        )
        counts, order = list(map(_class_counts, fresh)), _shuffled_order(fresh)
        chosen = {order[i] for i in hold_out([counts[i] for i in order], held, trained, self.options.val_fraction)}
        for i, group in enumerate(fresh):
            self._assign(group, VALIDATION if i in chosen else TRAINING)

    def _choose_fold(self, groups: list[Group]) -> None:
        groups, n_folds = [groups[i] for i in _shuffled_order(groups)], self.options.folds
        if len(groups) >= n_folds:
            folds = deal_folds([_class_counts(group) for group in groups], n_folds)
        elif all(_is_one_recording(group) and len(_blocks(group)) >= n_folds for group in groups):
            folds = [0] * len(groups)  # each is split by time instead
        else:
            raise InputError(
                f"--folds {n_folds} needs as many groups, and there are {len(groups)}; copies, segments of "
                "one file and videos of one group count as one"
            )
        for group, fold in zip(groups, folds):
            if group[0].entry.key not in self.subsets:
                self._assign(group, VALIDATION if fold == self.earlier.fold else TRAINING)

    def _was_split_by_time(self, group: Group) -> bool:
        return self.digests[group[0].path] in self.earlier.held_out_frames and _is_one_recording(group)

    def _cut(self, group: Group, held_out: list[Stretch]) -> None:
        self.held_out_frames[group[0].path] = held_out
        for block in _blocks(group):
            first, last = _extent(block)
            inside = any(start <= first and last <= end for start, end in held_out)
            self._assign(block, VALIDATION if inside else TRAINING)

    def _stretches_to_hold_out(self, group: Group) -> list[Stretch]:
        """The end of a recording, or one of its folds. A gap goes with the segment that follows it."""
        blocks = _blocks(group)
        if self.earlier.fold:
            chosen = {i for i in range(len(blocks)) if i * self.options.folds // len(blocks) + 1 == self.earlier.fold}
        else:
            chosen = _last_blocks(list(map(_class_counts, blocks)), self.options.val_fraction)
        ends = [0, *(_extent(block)[1] for block in blocks[:-1]), group[0].scored.video.n_frames]
        stretches: list[Stretch] = []
        for i in sorted(chosen):
            first = stretches.pop()[0] if i - 1 in chosen else ends[i] + 1
            stretches.append((first, ends[i + 1]))
        return stretches


def _last_blocks(blocks: Sequence[Counts], fraction: float) -> set[int]:
    """The last `fraction` of the blocks, and the last of each class that is not among those."""
    if fraction == 0:
        return set()
    totals, held = summed(blocks), Counter[int]()
    wanted = max(round(len(blocks) * fraction), 1)
    chosen: set[int] = set()
    for i, counts in reversed(list(enumerate(blocks))):
        needed = len(chosen) < wanted or any(not held[label] for label in counts)
        if needed and all(held[label] + n < totals[label] for label, n in counts.items()):
            chosen.add(i)
            held.update(counts)
    return chosen


def _class_counts(videos: Iterable[Video]) -> dict[int, int]:
    counts: dict[int, int] = {}  # there is one for each group, and a Counter is slow to make
    for video in videos:
        for sample in video.samples:
            counts[sample.label] = counts.get(sample.label, 0) + 1
    return counts


def _is_one_recording(group: Group) -> bool:
    return len(group) > 1 and all(video.path == group[0].path and video.is_segment for video in group)


def _blocks(group: Group) -> list[Group]:
    """A recording's segments in order of time, those that overlap being taken together."""
    blocks: list[Group] = []
    end = 0
    for video in sorted(group, key=lambda video: video.scored.first):
        # Segments that touch in the middle of a frame both have that frame, which is no overlap.
        if video.scored.first >= end:
            blocks.append([])
        blocks[-1].append(video)
        end = max(end, video.scored.last)
    return blocks


def _extent(block: Group) -> Stretch:
    """Without its first frame, which may belong to the block before as well."""
    last = max(video.scored.last for video in block)
    return min(block[0].scored.first + 1, last), last


def _shuffled_order(groups: list[Group]) -> list[int]:
    """An order that looks random, and is the same on every machine."""
    hashes = list(map(_name_hash, groups))
    return sorted(range(len(groups)), key=hashes.__getitem__)


def _name_hash(group: Group) -> bytes:
    name = without_suffix(min([video.entry.name for video in group]))
    if name[-4:-2] == "_c" and (clip := UCF_CLIP.search(name)):
        name = name[: clip.end(1)]
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()
