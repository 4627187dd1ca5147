"""The archive's format, and its check with no service. docs/archive.md describes both.

A segment's file of events proves itself: between its records, it has the hashes of the rest of the log.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from leafscar.errors import InvalidArgument, LedgerBroken
from leafscar.proof import ProofError
from leafscar.proof.merkle import HASH_SIZE, Frontier, Node, leaf_hash, peaks
from leafscar.proof.notes import Checkpoint, open_note
from leafscar.record.format import check_link, envelope
from leafscar.v1.events_pb2 import Event

WRITE_ONCE = "events", "runs", "exposures", "prunes"
CONTENTS, MANIFESTS = "contents", "archive"
CHECKPOINT, LAST_PROOF = b"leafscar.checkpoint", b"leafscar.proof"
"""Keys in the metadata of a file of events."""
_MANIFEST = re.compile(
    r"leafscar archive 1\nsegment (\d+)\n((?:[0-9a-f]{64} [a-z]+/day=[\d-]+/\d+\.parquet\n)+)"
)


def name_of(table: str, day: object, segment: int) -> str:
    return f"{table}/day={day}/{segment:08}.parquet"


def manifest_name(segment: int) -> str:
    """In the checkpoint store, so that whoever can write to the archive cannot hide a segment."""
    return f"{MANIFESTS}/{segment:08}.note"


def manifest(segment: int, hashes: Mapping[str, bytes]) -> str:
    """The text of the signed note that lists a segment's write-once files."""
    return f"leafscar archive 1\nsegment {segment}\n" + "".join(
        f"{h.hex()} {name}\n" for name, h in hashes.items()
    )


def gaps(positions: Sequence[int], size: int) -> list[list[Node]]:
    """The nodes that cover the log before each of these positions, which rise, and after the last."""
    return [peaks(before + 1, at) for before, at in pairwise([-1, *positions, size])]


@dataclass
class VerifiedArchive:
    segments: int = 0
    runs: int = 0
    events: int = 0
    checkpoints: int = 0
    """How many times a checkpoint of the records' own time was found to agree with them."""


class _Published(NamedTuple):
    folder: Path
    keys: Sequence[str]
    sizes: Mapping[str, Sequence[int]]
    """By epoch, those of its checkpoints."""

    @classmethod
    def of(cls, folder: Path, keys: Sequence[str]) -> "_Published":
        sizes = defaultdict[str, list[int]](list)
        for path in sorted(folder.glob("log-*/*/[0-9]*.note")):
            sizes[path.parts[-3].removeprefix("log-")].append(int(path.stem))
        if not sizes:
            raise InvalidArgument(f"{folder} holds no checkpoints. It should have a folder log-1 in it.")
        return cls(folder, keys, sizes)

    def checkpoint(self, epoch: str, size: int) -> Checkpoint:
        note = (self.folder / f"log-{epoch}/{size // 10_000:06}/{size:012}.note").read_text()
        return Checkpoint.parse(open_note(note, self.keys))


def verify_archive(folder: Path, checkpoints: Path, keys: Sequence[str]) -> VerifiedArchive:
    """Raises at the first file that is missing, altered or not accounted for."""
    published, done, listed = _Published.of(checkpoints, keys), VerifiedArchive(), set[Path]()
    for done.segments, path in enumerate(sorted((checkpoints / MANIFESTS).glob("*.note")), 1):
        found = _MANIFEST.fullmatch(open_note(path.read_text(), keys))
        if not found or int(found[1]) != done.segments:
            raise LedgerBroken(f"The checkpoints lack {manifest_name(done.segments)}.")
        for digest, name in map(str.split, found[2].splitlines()):
            data = _read(folder, name)
            if sha256(data).hexdigest() != digest:
                raise LedgerBroken(f"The archive's file {name} was altered.")
            if name.startswith("events/"):
                _check_events(name, pq.read_table(pa.BufferReader(data)), published, done)
                _read(folder, CONTENTS + name.removeprefix("events"))
            listed.add(folder / name)
    for path in (
        each for table in WRITE_ONCE for each in (folder / table).rglob("[!.]*.*") if each not in listed
    ):
        raise LedgerBroken(
            f"No manifest lists {path.relative_to(folder)}. If a move is under way or was interrupted, let "
            "`leafscar archive` finish it, and check with the newest checkpoints."
        )
    if not done.segments:
        raise InvalidArgument(f"{checkpoints} lists no segment, so there is nothing to check.")
    return done


def _read(folder: Path, name: str) -> bytes:
    try:
        return (folder / name).read_bytes()
    except FileNotFoundError:
        raise LedgerBroken(f"The archive's file {name} is missing.") from None


def _check_events(name: str, table: pa.Table, published: _Published, done: VerifiedArchive) -> None:
    streams, seqs, positions, records, proofs = (
        table[column].to_pylist() for column in ("stream", "seq", "position", "record", "proof")
    )
    events: list[Event] = []
    for stream, seq, record in zip(streams, seqs, records, strict=True):
        event = envelope(stream, seq, record.encode(), None)
        check_link(event, events[-1] if events and events[-1].stream == stream else None)
        events.append(event)
    done.events, done.runs = (
        done.events + len(events),
        done.runs + sum(e.HasField("run_started") for e in events),
    )

    signed = Checkpoint.parse(open_note(table.schema.metadata[CHECKPOINT].decode(), published.keys))
    logged = sorted(zip(positions, (leaf_hash(record.encode()) for record in records), proofs, strict=True))
    epoch, last = signed.origin.rpartition("/")[2], bytes.fromhex(table.schema.metadata[LAST_PROOF].decode())
    sizes = published.sizes.get(epoch, [])
    span = (logged[0][0], logged[-1][0] + 1) if logged else (0, 0)
    theirs = {*sizes[bisect_left(sizes, span[0]) : bisect_right(sizes, span[1])]}
    edge = Frontier()
    for level, digest in _nodes(logged, last, signed.size):
        edge.append(digest, level)
        if edge.size in theirs:
            done.checkpoints += 1
            if published.checkpoint(epoch, edge.size).root != edge.root():
                raise LedgerBroken(f"{name} contradicts the published checkpoint of size {edge.size}.")
    if (edge.size, edge.root()) != (signed.size, signed.root):
        raise LedgerBroken(f"The records in {name} are not those of the log that was signed.")


def _nodes(
    logged: Sequence[tuple[int, bytes, bytes | None]], last: bytes, size: int
) -> Iterator[tuple[int, bytes]]:
    """The whole log from left to right, each part as a level and a hash."""
    rows: Iterable[tuple[int, bytes, bytes | None]] = [*logged, (size, b"", last)]
    for nodes, (_, leaf, proof) in zip(gaps([row[0] for row in logged], size), rows, strict=True):
        if len(proof := proof or b"") != HASH_SIZE * len(nodes):
            raise ProofError("A proof in the archive has the wrong length.")
        for at, (level, _) in enumerate(nodes):
            yield level, proof[at * HASH_SIZE :][:HASH_SIZE]
        if leaf:
            yield 0, leaf
