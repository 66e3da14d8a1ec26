"""Dealing groups out so that each class is spread evenly. A group is given as its number of samples by class."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

Counts = Mapping[int, int]


def summed(groups: Sequence[Counts]) -> Counter[int]:
    total: Counter[int] = Counter()
    for counts in groups:
        for label, n in counts.items():
            total[label] += n
    return total


def hold_out(free: Sequence[Counts], held: Sequence[Counts], trained: Sequence[Counts], fraction: float) -> set[int]:
    """Which of the `free` groups to add to those `held` out, preferring the first.

    Each class gets as near to `fraction` as its groups allow, and none loses its last training sample.
    """
    if fraction == 0:
        return set()
    totals, taken = summed([*free, *held, *trained]), summed(held)
    targets = {label: min(max(round(n * fraction), 1), n - 1) for label, n in totals.items()}
    sizes = [sum(counts.values()) for counts in free]
    chosen: set[int] = set()

    def can_spare(i: int) -> bool:
        return all(taken[label] + n < totals[label] for label, n in free[i].items())

    def cost(i: int) -> float:
        """The change in the squared distance from the targets."""
        return sum(n * (n + 2 * (taken[label] - targets[label])) / totals[label] for label, n in free[i].items())

    def take(i: int) -> None:
        chosen.add(i)
        taken.update(free[i])

    # A group that is larger than the whole validation set comes last, or it would be all that is validated.
    wanted = sum(targets.values())
    for i in sorted(range(len(free)), key=lambda i: sizes[i] > wanted):
        if cost(i) < 0 and can_spare(i):
            take(i)

    # Classes that still have nothing held out take their cheapest group, unless that costs half of the data.
    candidates = defaultdict(list)
    for i, counts in enumerate(free):
        for label in counts:
            if not taken[label]:
                candidates[label].append(i)
    most = max(fraction, 0.5) * totals.total()
    for label, holders in sorted(candidates.items()):
        room = most - taken.total() if taken else totals.total()
        spare = [i for i in holders if can_spare(i) and sizes[i] <= room]
        if spare and not taken[label]:
            take(min(spare, key=cost))
    return chosen


def deal_folds(groups: Sequence[Counts], n_folds: int) -> list[int]:
    """The fold of each group, from 1. The largest go first, each to the fold that has least of its classes."""
    totals = summed(groups)
    contents: list[Counter[int]] = [Counter() for _ in range(n_folds)]
    sizes = [0] * n_folds
    folds = [0] * len(groups)
    for i in sorted(range(len(groups)), key=lambda i: -sum(groups[i].values())):
        crowding = [sum(n * content[label] / totals[label] for label, n in groups[i].items()) for content in contents]
        _, _, fold = min(zip(crowding, sizes, range(n_folds)))
        contents[fold].update(groups[i])
        sizes[fold] += sum(groups[i].values())
        folds[i] = fold + 1
    return folds
