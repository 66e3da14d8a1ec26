"""The order in which `pairs()` visits a table's string keys in Torch's own LuaJIT."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]
EMPTY = -1


def pairs_order(keys: Sequence[str]) -> list[int]:
    """Indices into `keys` (distinct, in order of insertion), as `pairs()` visits them."""
    hashes = _hashes([key.encode("utf-8", "surrogatepass") for key in keys])
    size, inserted = 2, 0
    slots: list[int] = []
    # A table doubles exactly when it is full, so each size takes the old keys, then as many new as fit.
    while inserted < len(keys):
        until = min(size, len(keys))
        slots = _fill(size, [*slots, *range(inserted, until)], (hashes[:until] % size).tolist())
        size, inserted = size * 2, until
    return [key for key in slots if key != EMPTY]


def _fill(size: int, keys: list[int], homes: list[int]) -> list[int]:
    slots, cursor = [EMPTY] * size, size
    for key in keys:
        home = homes[key]
        occupant = slots[home]
        if occupant == EMPTY:
            slots[home] = key
            continue
        cursor -= 1
        while slots[cursor] != EMPTY:
            cursor -= 1
        if homes[occupant] == home:
            slots[cursor] = key
        else:
            slots[cursor], slots[home] = occupant, key
    return slots


def _hashes(keys: list[bytes]) -> Words:
    """Bob Jenkins' lookup3 `hashlittle`, for all keys with the same number of 12-byte blocks at once."""
    lengths = np.fromiter(map(len, keys), np.uint32, len(keys))
    n_blocks = (lengths + 11) // 12
    hashes = lengths + np.uint32(0xDEADBEEF)
    for count in np.unique(n_blocks[n_blocks > 0]).tolist():
        members = np.flatnonzero(n_blocks == count)
        padded = np.array([keys[i] for i in members.tolist()], dtype=f"S{12 * count}")
        blocks = padded.view("<u4").reshape(-1, count, 3).transpose(1, 2, 0)
        state = np.tile(hashes[members], (3, 1))
        for block in blocks[:-1]:
            state += block
            _mix(state)
        state += blocks[-1]
        hashes[members] = _finish(state)
    return hashes


def _rotate(words: Words, bits: int) -> Words:
    return (words << np.uint32(bits)) | (words >> np.uint32(32 - bits))


def _mix(state: Words) -> None:
    for step, bits in enumerate((4, 6, 8, 16, 19, 4)):
        a, b, c = step % 3, (step + 1) % 3, (step + 2) % 3
        state[a] = (state[a] - state[c]) ^ _rotate(state[c], bits)
        state[c] += state[b]


def _finish(state: Words) -> Words:
    for step, bits in enumerate((14, 11, 25, 16, 4, 14, 24)):
        target, source = (step + 2) % 3, (step + 1) % 3
        state[target] = (state[target] ^ state[source]) - _rotate(state[source], bits)
    return state[2]
