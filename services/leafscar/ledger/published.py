"""The folder outside the database that holds checkpoints and erasure records.

Each file is written once and never changed, so the folder can be write-once storage:

    log-1/000000/000000001234.note    epoch 1's checkpoint of size 1,234
    erasures/ID.json                  an erasure's record, which holds no text
"""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from leafscar.errors import LedgerBroken, Unavailable
from leafscar.ledger.keys import Keyring
from leafscar.ledger.store import Row
from leafscar.proof import ProofError
from leafscar.proof.notes import Checkpoint, UnknownSigner, open_note
from leafscar.record.format import short_id
from leafscar.v1.events_pb2 import Event

_SHARD = 10_000
_REMEDY = "Check that this replica has the newest key file, then run `leafscar audit verify`."


class Unpublished(Unavailable):
    """The folder cannot be written."""


@dataclass(frozen=True)
class Signed:
    epoch: int
    checkpoint: Checkpoint
    note: str


@dataclass(frozen=True)
class Published:
    folder: Path
    keys: Keyring

    def origin(self, epoch: int) -> str:
        return f"{self.keys.name}/{epoch}"

    def epochs(self) -> list[int]:
        numbers = (path.name.removeprefix("log-") for path in self.folder.glob("log-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def latest(self) -> Signed | None:
        newest_first = (
            self.open(e, path) for e in self.epochs()[::-1] for path in self.paths(e, reverse=True)
        )
        return next(newest_first, None)

    def newest_sizes(self) -> dict[int, int]:
        """For each epoch, the size that its newest checkpoint's file name claims."""
        newest = ((epoch, next(self.paths(epoch, reverse=True), None)) for epoch in self.epochs())
        return {epoch: int(path.stem) for epoch, path in newest if path}

    def paths(self, epoch: int, *, reverse: bool = False) -> Iterator[Path]:
        """An epoch's checkpoints by size."""
        for shard in sorted((self.folder / f"log-{epoch}").glob("*"), reverse=reverse):
            yield from sorted(shard.glob("[0-9]" * 12 + ".note"), reverse=reverse)

    def open(self, epoch: int, path: Path) -> Signed:
        try:
            note = path.read_text("utf-8", "replace")
            checkpoint = Checkpoint.parse(open_note(note, self.keys.verifier_keys))
        except (ProofError, OSError) as error:
            if isinstance(error, UnknownSigner) and self.keys.look_again():
                return self.open(epoch, path)
            raise LedgerBroken(f"The checkpoint {path} cannot be trusted. {error} {_REMEDY}") from None
        if checkpoint.origin != self.origin(epoch) or path != self._path(epoch, checkpoint.size):
            raise LedgerBroken(f"The checkpoint {path} belongs elsewhere. Run `leafscar audit verify`.")
        return Signed(epoch, checkpoint, note)

    def sign(self, epoch: int, size: int, root: bytes) -> Signed:
        checkpoint = Checkpoint(self.origin(epoch), size, root)
        note = self.keys.signer.sign(checkpoint.text())
        _write_once(self._path(epoch, size), note)
        return Signed(epoch, checkpoint, note)

    def add_erasure(self, erasure_id: str, row: Row) -> None:
        fields = {"stream": row.stream, "seq": row.seq, "keyId": row.key_id, "mac": row.mac.hex()}
        text = json.dumps(fields | {"record": row.record.decode()})
        _write_once(self.folder / "erasures" / f"{erasure_id}.json", text)

    def erasures(self) -> Iterator[Event]:
        for path in sorted((self.folder / "erasures").glob("*.json")):
            try:
                f = json.loads(path.read_bytes())
                row = Row(
                    f["stream"],
                    f["seq"],
                    f["keyId"],
                    bytes.fromhex(f["mac"]),
                    f["record"].encode(),
                    None,
                    None,
                )
                yield row.open(self.keys)
            except (OSError, ValueError, KeyError, TypeError, LedgerBroken) as error:
                raise LedgerBroken(f"The erasure record {path} cannot be trusted.") from error

    def _path(self, epoch: int, size: int) -> Path:
        return self.folder / f"log-{epoch}" / f"{size // _SHARD:06}" / f"{size:012}.note"


def _write_once(path: Path, text: str) -> None:
    """Replicas that race write the same statement, so it does not matter whose stays."""
    if path.exists():
        return
    draft = path.with_name(f".{short_id()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8") as out:
            out.write(text)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise Unpublished(
            f"Cannot publish to {path.parent}: {error.strerror}. Let the service write there."
        ) from None
