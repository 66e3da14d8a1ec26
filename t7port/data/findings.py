"""What a run says about its data at the start."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from t7port.console import counted
from t7port.data.annotations.entries import TRAINING, VALIDATION, some_of
from t7port.data.groups import find_groups, named_groups
from t7port.data.samples import Video
from t7port.data.splits import Splitter


def noun_for(videos: Iterable[Video]) -> str:
    return "segment" if any(video.is_segment and video.scored.video.n_frames for video in videos) else "video"


def split_notes(groups: list[list[Video]], splitter: Splitter, originals: Mapping[str, str]) -> list[str]:
    videos = [video for group in groups for video in group]
    held = [video for video in videos if splitter.subsets[video.entry.key] == VALIDATION]
    fold, notes = splitter.earlier.fold, []
    if originals:
        copy = max(originals, key=lambda path: (path != originals[path], path))
        n_copies = len(originals) - len(set(originals.values()))
        notes.append(
            f"copies or re-encodes of another video, kept on its side: {n_copies:,} "
            f"(such as {copy} of {originals[copy]})"
        )
    if not held:
        if splitter.options.val_fraction and videos:
            notes.append(f"nothing can be held out of {counted(len(groups), 'group')} without losing a class")
        return notes
    text = f"held out for validation: {len(held):,} of {counted(len(videos), noun_for(videos))}"
    if any(splitter.held_out_frames.values()):
        parts = [f"frames {a}-{b} of {path}" for path, own in splitter.held_out_frames.items() for a, b in own]
        text += f", by time ({some_of(parts)})"
    elif len(groups) < len(videos):
        n_held = sum(splitter.subsets[group[0].entry.key] == VALIDATION for group in groups)
        names = {name for video in held for name in video.entry.group.split("\n") if name}
        names = names or {video.entry.name for video in held if video.is_segment}
        text += f", in {n_held:,} of {counted(len(groups), 'group')}"
        text += f" ({some_of(sorted(names))})" if names else ""
    return [*notes, f"fold {fold} of {splitter.options.folds}: {text}" if fold else text]


def leaks(videos: Sequence[Video], originals: Mapping[str, str]) -> list[str]:
    """A line for each validation or test video that is tied to a training video, and how."""
    found = []
    for group in find_groups(videos, originals):
        if len(group) == 1:
            continue
        trained = [video for video in group if video.entry.subset == TRAINING]
        paths = {video.path for video in trained}
        by_original = {originals[path]: path for path in sorted(paths) if path in originals}
        by_source = {video.entry.source: video.path for video in trained if video.entry.source}
        by_name = {name: video.path for video in trained for name in named_groups(video.entry)}
        for video in group:
            if video.entry.subset == TRAINING:
                continue
            if video.path in paths:
                found.append(f"{video.path} is in {video.entry.subset} and in training")
            elif twin := by_original.get(originals.get(video.path, "")):
                found.append(f"{video.path} is a copy of {twin}")
            elif twin := by_source.get(video.entry.source):
                found.append(f"{video.path} was prepared from the same file as {twin}")
            elif name := next((name for name in named_groups(video.entry) if name in by_name), None):
                found.append(f"{video.path} shares the {name} with {by_name[name]}")
    return sorted(set(found))


def leak_notes(found: list[str]) -> list[str]:
    if not found:
        return []
    return [
        f"the split leaks, so accuracy will look better than it is: {counted(len(found), 'held-out video')} "
        f"also seen in training. For example, {found[0]}. `t7port check` lists them"
    ]


def class_notes(videos: Mapping[str, list[Video]], labels: list[str], split_here: bool) -> list[str]:
    if TRAINING not in videos or VALIDATION not in videos:
        return []
    trained, held = (
        Counter(sample.label for video in videos[subset] for sample in video.samples)
        for subset in (TRAINING, VALIDATION)
    )
    kinds = {
        "classes with validation samples and no training ones, which cannot be learnt": held.keys() - trained.keys(),
        "classes with no samples": set(range(len(labels))) - trained.keys() - held.keys() if trained else set(),
        "classes with too few groups to be validated": trained.keys() - held.keys() if split_here and held else set(),
    }
    return [f"{title}: {some_of([labels[i] for i in sorted(found)])}" for title, found in kinds.items() if found]
