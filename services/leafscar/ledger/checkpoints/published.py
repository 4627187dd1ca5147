"""What is kept outside the database: in a folder, in a bucket, or during a move in both.

log-1/000000/000000001234.note            epoch 1's checkpoint of size 1,234
stamps-1/000000/000000001234-ID.json      a time stamp of that checkpoint
rules/0001/000000000987-HASH.json         a hold, a revocation or the like, at that position of that epoch
documents/0001/ID-0000000042-HASH.json    the readers and deletions of a corpus's documents, from that seq on
erasures/ID.json                          an erasure's record, with its reason encrypted
archive/00000012.note                     the hashes of a segment's files in the archive
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from cryptography.exceptions import InvalidTag

from leafscar.errors import LedgerBroken
from leafscar.ledger.checkpoints.stores import BlobStore, File, Folder, Mirrored, lacking
from leafscar.ledger.keys import Keyring
from leafscar.ledger.stored import StoredEvent
from leafscar.proof import ProofError
from leafscar.proof.notes import Checkpoint, UnknownSigner, open_note
from leafscar.record.format import SALT_BYTES, Salted, envelope
from leafscar.v1.events_pb2 import Event

T = TypeVar("T")

_SHARD = 10_000
_NOTE = re.compile(r"log-([0-9]{1,9})/[0-9]{6,}/([0-9]{12})\.note")
_REMEDY = "Check that this replica has the newest key file, then run `leafscar audit verify`."
_GARBLED = ValueError, LookupError, TypeError, AttributeError, RecursionError, InvalidTag


@dataclass(frozen=True)
class Signed:
    epoch: int
    checkpoint: Checkpoint
    note: str


def place(kind: str, epoch: int, size: int) -> str:
    """The prefix of a checkpoint's or a stamp's file name. Names sort by tree size."""
    return f"{kind}-{epoch}/{size // _SHARD:06}/{size:012}"


def size_of(file: File) -> int:
    """The size that a checkpoint's name claims."""
    return int(file.name.removesuffix(".note")[-12:])


@dataclass(frozen=True)
class Published:
    """Reads and writes the published files. Every method blocks, so call it through `in_store_thread`."""

    folder: Path | None
    keys: Keyring
    bucket: BlobStore | None = None
    _newest_seen: dict[int, int] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def store(self) -> BlobStore:
        return Mirrored([each for each in (self.bucket, self.folder and Folder(self.folder)) if each])

    def origin(self, epoch: int) -> str:
        return f"{self.keys.name}/{epoch}"

    def epochs(self) -> list[int]:
        names = (re.fullmatch(r"log-([1-9][0-9]{0,8})/", name) for name in self.store.folders(""))
        return sorted(int(name[1]) for name in names if name)

    def latest(self) -> Signed | None:
        newest_first = (file for epoch in self.epochs()[::-1] if (file := self._newest(epoch)))
        return next(map(self.signed, newest_first), None)

    def newest_sizes(self) -> dict[int, int]:
        """For each epoch, the size that its newest checkpoint's name claims."""
        return {epoch: size_of(file) for epoch in self.epochs() if (file := self._newest(epoch))}

    def notes(self, epoch: int, smallest: int = 0) -> Iterator[File]:
        """An epoch's checkpoints by size."""
        files = self.store.files(f"log-{epoch}/", after=place("log", epoch, smallest))
        return (file for file in files if _NOTE.fullmatch(file.name))

    def notes_backwards(self, epoch: int) -> Iterator[File]:
        for shard in reversed(self.store.folders(f"log-{epoch}/")):
            yield from reversed([file for file in self.store.files(shard) if _NOTE.fullmatch(file.name)])

    def signed(self, file: File) -> Signed:
        """The first checkpoint that was signed under the file's name."""
        return next(self.statements(file))

    def statements(self, file: File) -> Iterator[Signed]:
        """Every checkpoint that our keys have signed under the file's name."""
        return _authentic(file, partial(self._open_note, file.name))

    def sign(self, epoch: int, size: int, root: bytes) -> Signed:
        checkpoint = Checkpoint(self.origin(epoch), size, root)
        note = self.keys.signer.sign(checkpoint.text())
        self.store.write_once(f"{place('log', epoch, size)}.note", note.encode())
        return Signed(epoch, checkpoint, note)

    def add_erasure(self, erasure_id: str, row: StoredEvent) -> None:
        fields = {"stream": row.stream, "seq": row.seq, "keyId": row.key_id, "mac": row.mac.hex()}
        text = json.dumps(fields | {"record": row.record.decode()} | self.encrypted_content(row))
        self.store.write_once(f"erasures/{erasure_id}.json", text.encode())

    def erasures(self) -> Iterator[Event]:
        for file in self.store.files("erasures/"):
            if file.name.endswith(".json"):
                yield next(_authentic(file, partial(self._open_erasure, file.name)))

    def put(self, name: str, body: dict[str, Any]) -> None:
        """Publishes JSON under a MAC, which also covers the name."""
        key_id, text = self.keys.key_id, json.dumps(body)
        mac = self.keys.mac(key_id, _claim(name, text))
        self.store.write_once(name, json.dumps({"keyId": key_id, "mac": mac.hex(), "body": text}).encode())

    def get(self, file: File) -> dict[str, Any]:
        return next(_authentic(file, partial(self._open_json, file.name)))

    def encrypted_content(self, row: StoredEvent) -> dict[str, Any]:
        """The fields of a published event that hold its content, if it has any."""
        if not (content := row.content):
            return {}
        encrypted = self.keys.encrypt(row.key_id, content.salt + content.body)
        return {"keyId": row.key_id, "content": b64encode(encrypted).decode()}

    def content_in(self, fields: dict[str, Any]) -> Salted | None:
        """None if the published event has no content, or if that had been edited in the database."""
        if "content" not in fields:
            return None
        plain = self.keys.decrypt(fields["keyId"], b64decode(fields["content"]))
        content = Salted(plain[:SALT_BYTES], plain[SALT_BYTES:])
        event = envelope(fields["stream"], fields["seq"], fields["record"].encode(), None)
        return content if content.commitment() == event.commitment else None

    def copy_from(self, source: BlobStore, target: BlobStore) -> Iterator[tuple[str, bool]]:
        """Yields each name that the target lacked, and whether the file was authentic and so was copied."""
        for file in lacking(source, target):
            if not file.name.startswith("probes/"):
                data = next(
                    (data for read in file.versions if self._is_ours(file.name, data := read())), None
                )
                if data:
                    target.write_once(file.name, data)
                yield file.name, bool(data)

    def _newest(self, epoch: int) -> File | None:
        """A bucket lists only forwards, so the listing resumes from the newest checkpoint seen last time."""
        seen = self._newest_seen.get(epoch)
        later = () if seen is None else self.notes(epoch, seen)
        if file := max(later, key=size_of, default=None) or next(self.notes_backwards(epoch), None):
            self._newest_seen[epoch] = size_of(file)
        return file

    def _is_ours(self, name: str, data: bytes) -> bool:
        openers = {"log": self._open_note, "erasures": self._open_erasure, "archive": self._open_manifest}
        with suppress(LedgerBroken, ProofError):
            return bool(openers.get(re.split("[-/]", name)[0], self._open_json)(name, data))
        return False

    def _open_manifest(self, name: str, data: bytes) -> str:
        return open_note(data.decode(errors="replace"), self.keys.verifier_keys)

    def _open_note(self, name: str, data: bytes) -> Signed:
        note = data.decode(errors="replace")
        try:
            checkpoint = Checkpoint.parse(open_note(note, self.keys.verifier_keys))
        except ProofError as error:
            if isinstance(error, UnknownSigner) and self.keys.look_again():
                return self._open_note(name, data)
            raise LedgerBroken(
                f"The checkpoint {name} in {self.store} cannot be trusted. {error} {_REMEDY}"
            ) from None
        epoch = int(named[1]) if (named := _NOTE.fullmatch(name)) else 0
        if checkpoint.origin != self.origin(epoch) or name != f"{place('log', epoch, checkpoint.size)}.note":
            raise LedgerBroken(
                f"The checkpoint {name} in {self.store} belongs elsewhere. Run `leafscar audit verify`."
            )
        return Signed(epoch, checkpoint, note)

    def _open_erasure(self, name: str, data: bytes) -> Event:
        with suppress(*_GARBLED, LedgerBroken):
            f = json.loads(data)
            stored = f["stream"], f["seq"], f["keyId"], bytes.fromhex(f["mac"]), f["record"].encode()
            row = StoredEvent(*stored, *(self.content_in(f) or ()))
            if (event := row.open(self.keys)).HasField("erasure_applied"):
                return event
        raise LedgerBroken(f"The erasure record {name!r} in {self.store} cannot be trusted.")

    def _open_json(self, name: str, data: bytes) -> dict[str, Any]:
        with suppress(*_GARBLED):
            f = json.loads(data)
            if self.keys.authentic(f["keyId"], _claim(name, f["body"]), bytes.fromhex(f["mac"])):
                return dict(json.loads(f["body"]))
        raise LedgerBroken(f"The file {name!r} in {self.store} cannot be trusted. {_REMEDY}")


def _authentic(file: File, open_: Callable[[bytes], T]) -> Iterator[T]:
    """Yields the file's authentic versions, and ignores the others. Raises if there is no authentic version."""
    faults = []
    for read in file.versions:
        try:
            yield open_(read())
        except LedgerBroken as fault:
            faults.append(fault)
    if len(faults) == len(file.versions):
        raise faults[0]


def _claim(name: str, text: str) -> bytes:
    """The MAC's input. It differs from a record's hash and a passage's claim, so no MAC can be reused across them."""
    return f"published by Leafscar as the file {name}\n{text}".encode()
