"""The Merkle tree of RFC 6962.

A *node* `(level, index)` is the perfect subtree over leaves `index << level` up to
`(index + 1) << level`. It never changes once complete, so a log stores it once. Any other
hash that a root or a proof needs covers a *range* of leaves, and is `combine` of its `peaks`.
"""

import hashlib
from collections.abc import Sequence

from leafscar.proof import ProofError

__all__ = [
    "EMPTY_ROOT",
    "Frontier",
    "ProofError",
    "combine",
    "consistency_ranges",
    "inclusion_ranges",
    "leaf_hash",
    "node_hash",
    "peaks",
    "verify_consistency",
    "verify_inclusion",
]

Node = tuple[int, int]
Range = tuple[int, int]  # Leaves from the first number up to, but without, the second.

HASH_SIZE = 32
EMPTY_ROOT = hashlib.sha256().digest()


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


def peaks(start: int, end: int) -> list[Node]:
    """The fewest nodes that cover the range, from left to right."""
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        if start:
            level = min(level, (start & -start).bit_length() - 1)
        nodes.append((level, start >> level))
        start += 1 << level
    return nodes


def combine(hashes: Sequence[bytes]) -> bytes:
    """The hash of a range, from the hashes of its peaks."""
    if not hashes:
        return EMPTY_ROOT
    root = hashes[-1]
    for left in reversed(hashes[:-1]):
        root = node_hash(left, root)
    return root


class Frontier:
    """The right edge of a tree: enough to grow it and give its root, in logarithmic space."""

    def __init__(self, size: int = 0, hashes: Sequence[bytes] = ()) -> None:
        """`hashes` are those of `peaks(0, size)`."""
        if size < 0 or len(hashes) != size.bit_count():
            raise ProofError(f"A tree of {size} leaves has {size.bit_count()} peaks, not {len(hashes)}.")
        self.size = size
        self.hashes = list(hashes)

    def root(self) -> bytes:
        return combine(self.hashes)

    def append(self, digest: bytes, level: int = 0) -> list[tuple[int, int, bytes]]:
        """Adds the hash of a leaf, or of the next node of that level.

        Returns the nodes that it completes, itself first, as (level, index, hash).
        """
        index, self.size = self.size >> level, self.size + (1 << level)
        completed = [(level, index, digest)]
        while index & 1:
            level, index, digest = level + 1, index >> 1, node_hash(self.hashes.pop(), digest)
            completed.append((level, index, digest))
        self.hashes.append(digest)
        return completed


def inclusion_ranges(index: int, size: int) -> list[Range]:
    """The range behind each hash of the proof that leaf `index` is in the tree of `size` leaves."""
    if not 0 <= index < size:
        raise ProofError(f"A tree of {size} leaves has no leaf {index}.")
    start, end, siblings = 0, size, []
    while end - start > 1:
        middle = _split(start, end)
        siblings.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return siblings[::-1]


def consistency_ranges(old: int, new: int) -> list[Range]:
    """The range behind each hash of the proof that the tree of `new` leaves extends that of `old`."""
    if not 0 < old <= new:
        raise ProofError(f"There is no consistency proof from {old} leaves to {new}.")
    start, end, ranges = 0, new, []
    while end != old:
        middle = _split(start, end)
        ranges.append((middle, end) if old <= middle else (start, middle))
        start, end = (start, middle) if old <= middle else (middle, end)
    if start:  # Else this range is the old tree, whose root the verifier has.
        ranges.append((start, end))
    return ranges[::-1]


def verify_inclusion(index: int, size: int, leaf: bytes, proof: Sequence[bytes], root: bytes) -> None:
    """Raises `ProofError` unless the leaf hash `leaf` is at `index` of the tree with this size and root."""
    if len(leaf) != HASH_SIZE:
        raise ProofError(f"A leaf hash has {HASH_SIZE} bytes, not {len(leaf)}.")
    digest = leaf
    for (start, _), sibling in _paired(inclusion_ranges(index, size), proof):
        digest = node_hash(sibling, digest) if start < index else node_hash(digest, sibling)
    if digest != root:
        raise ProofError(f"The proof does not lead from leaf {index} to the root of {size} leaves.")


def verify_consistency(old: int, new: int, proof: Sequence[bytes], old_root: bytes, new_root: bytes) -> None:
    """Raises `ProofError` unless the new tree starts with the old one, which must not be empty."""
    steps = _paired(consistency_ranges(old, new), proof)
    before = after = old_root
    if steps and steps[0][0][1] == old:  # The proof opens with the old tree's last peak.
        before = after = steps.pop(0)[1]
    for (start, _), sibling in steps:
        if start < old:
            before, after = node_hash(sibling, before), node_hash(sibling, after)
        else:
            after = node_hash(after, sibling)
    if before != old_root or after != new_root:
        raise ProofError(f"The tree of {new} leaves does not extend the tree of {old} leaves.")


def _split(start: int, end: int) -> int:
    """Where a subtree's right child starts: after the largest power of two below its size."""
    return start + (1 << ((end - start - 1).bit_length() - 1))


def _paired(ranges: list[Range], proof: Sequence[bytes]) -> list[tuple[Range, bytes]]:
    if len(proof) != len(ranges) or any(len(digest) != HASH_SIZE for digest in proof):
        raise ProofError(f"The proof should be {len(ranges)} hashes of {HASH_SIZE} bytes.")
    return list(zip(ranges, proof, strict=True))
