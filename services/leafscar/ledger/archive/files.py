"""The archive's Parquet files. Rows are in the order of their runs, so that one run takes one row group to read."""

import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from cachetools import TTLCache
from pyarrow.parquet import encryption

from leafscar.errors import LedgerBroken, Unavailable
from leafscar.ledger.archive.reading import Row, Segment, run_of_stream
from leafscar.ledger.checkpoints.stores import ArchiveStore, Folder, Unpublished, in_store_thread
from leafscar.ledger.keys import Keyring
from leafscar.record.archive import CONTENTS, name_of
from leafscar.v1.service_facts_pb2 import ArchivedFile

_GROUP = 1000
_CACHED_BYTES, _CACHED_SECONDS = 64 << 20, 10
_HEAD, _SALT = 4, 12
_ENCRYPTED = b"PARE"  # How an encrypted Parquet file ends.
_ABOUT = pa.schema([("run", pa.string()), ("stream", pa.string()), ("seq", pa.int32())])
_TEXT = pa.schema([*_ABOUT, ("salt", pa.binary()), ("body", pa.string())])
_STORED = ["position", "stream", "seq", "key_id", "mac", "record"]


class Archive:
    def __init__(self, store: ArchiveStore, keys: Keyring) -> None:
        self.store, self._keys = store, keys
        self._recent: TTLCache[str, Any] = TTLCache(_CACHED_BYTES, _CACHED_SECONDS, getsizeof=len)
        self._lock = Lock()

    async def of_runs(self, segment: Segment, runs: Collection[str]) -> list[Row]:
        """The rows of these runs. A page reads one run several times, so the files are kept for a moment."""
        return await in_store_thread(self._rows, segment, self._cached, runs)

    async def whole(self, segment: Segment, *, with_text: bool) -> list[Row]:
        return await in_store_thread(self._rows, segment, self.read, None, with_text)

    def read(self, name: str) -> bytes:
        """A write-once file's first version is ours, and a file of text's last."""
        with self.reaching():
            if not (file := self.store.file(name)):
                if not self.store.folders(""):
                    raise Unpublished(f"{self.store} is empty, or is not mounted.")
                raise LedgerBroken(f"The archive's file {name} is missing.")
            return file.versions[-1 if name.startswith(CONTENTS) else 0]()

    def has(self, name: str) -> bool:
        with self.reaching():
            return bool(self.store.file(name))

    def faults_of(self, files: Iterable[ArchivedFile]) -> Iterator[str]:
        for each in files:
            with self.reaching():
                file = self.store.file(each.name)
            if sha256(self.read(each.name)).digest() != each.sha256:
                yield f"the archive's file {each.name} was altered"
            elif file and file.hidden:
                yield f"a delete marker or another version hides {each.name} from other engines. Remove it"

    def text_of(self, segment: Segment) -> pa.Table:
        name = name_of(CONTENTS, segment.day, segment.number)
        with _readable(name):
            return self._open(name, self.read(name)).read()

    def runs_shown(self, segment: Segment, versions: Collection[int]) -> set[str]:
        name = name_of("exposures", segment.day, segment.number)
        with _readable(name):
            table = self._open(name, self.read(name)).read()
        return set(
            table["run"].filter(pc.is_in(table["version"], pa.array(versions, pa.int32()))).to_pylist()
        )

    def write_text(self, segment: Segment, rows: Iterable[Row]) -> None:
        """Each version of the file has a key of its own, from the ledger's key and the file's first bytes."""
        with_text = [
            (run_of_stream(r.stream), r.stream, r.seq, r.salt, r.body) for r in rows if r.body is not None
        ]
        name, head = name_of(CONTENTS, segment.day, segment.number), self._keys.key_id.to_bytes(_HEAD)
        head += secrets.token_bytes(_SALT)
        properties = encryption.create_encryption_properties(self._key(name, head))
        data = to_parquet(table_of(_TEXT, with_text), encryption_properties=properties)
        with self.reaching():
            self.store.replace(name, head + data)
        with self._lock:
            self._recent.pop(name, None)

    def runs_that_may_hold(self, segment: Segment, pattern: str, may_hold: Callable[[str], bool]) -> set[str]:
        """The runs with a text that matches the pattern, which is RE2, and then passes the test."""
        text = self.text_of(segment)
        text = text.filter(pc.match_substring_regex(text["body"], pattern))
        return {run for run, body in zip(*_lists(text, ["run", "body"]), strict=True) if may_hold(body)}

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except Unpublished as trouble:
            raise Unavailable(f"This needs the archive, which cannot be reached. {trouble}") from None

    def _rows(
        self,
        segment: Segment,
        read: Callable[[str], bytes],
        runs: Collection[str] | None,
        with_text: bool = True,
    ) -> list[Row]:
        def columns(table: str, names: Sequence[str]) -> list[list[Any]]:
            with _readable(name := name_of(table, segment.day, segment.number)):
                return _lists(
                    _of(self._open(name, read(name)), runs, names), names, as_bytes=("record", "body")
                )

        events = columns("events", _STORED)
        streams, seqs, salts, bodies = columns(CONTENTS, _TEXT.names[1:]) if with_text else [[]] * 4
        texts = dict(zip(zip(streams, seqs, strict=True), zip(salts, bodies, strict=True), strict=True))
        return [Row(*event, *texts.get(event[1:3], ())) for event in zip(*events, strict=True)]

    def _cached(self, name: str) -> bytes:
        with self._lock:
            data: bytes | None = self._recent.get(name)
        if data is None:
            data = self.read(name)
            with self._lock, suppress(ValueError):  # It is too large to keep.
                self._recent[name] = data
        return data

    def _open(self, name: str, data: bytes) -> pq.ParquetFile:
        if not name.startswith(CONTENTS):
            return pq.ParquetFile(pa.BufferReader(data))
        if not data.endswith(_ENCRYPTED):
            raise LedgerBroken(f"The archive's file {name} was altered, and cannot be read.")
        properties = encryption.create_decryption_properties(self._key(name, data[: _HEAD + _SALT]))
        return pq.ParquetFile(
            pa.BufferReader(memoryview(data)[_HEAD + _SALT :]), decryption_properties=properties
        )

    def _key(self, name: str, head: bytes) -> bytes:
        key_id = int.from_bytes(head[:_HEAD])
        if not key_id or (
            self._keys.lacks(key_id) and not (self._keys.look_again() and not self._keys.lacks(key_id))
        ):
            raise LedgerBroken(
                f"The archive's file {name} was altered, or names a key that this replica lacks."
            )
        return self._keys.mac(key_id, b"archive " + name.encode() + head)


def at(url: str, endpoint: str | None, lock_days: int | None, keys: Keyring) -> Archive:
    if not url.startswith("s3://"):
        return Archive(Folder(Path(url), sys.maxsize), keys)
    from leafscar.ledger.checkpoints.bucket import Bucket  # boto3 is slow to load.

    return Archive(Bucket(url, endpoint, lock_days, sys.maxsize), keys)


def table_of(schema: pa.Schema, rows: Sequence[Sequence[Any]]) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * len(schema)
    return pa.Table.from_arrays(
        [pa.array(c, f.type) for c, f in zip(columns, schema, strict=True)], schema=schema
    )


def to_parquet(table: pa.Table, group: int = _GROUP, **options: Any) -> bytes:
    few = [
        f.name
        for f in table.schema
        if f.name not in ("record", "body", "mac", "salt", "proof", "position", "time")
    ]
    out = pa.BufferOutputStream()
    pq.write_table(
        table,
        out,
        row_group_size=group,
        compression="zstd",
        use_dictionary=few,
        write_statistics=[*few, "position", "time"],
        **options,
    )
    return bytes(out.getvalue())


def _of(file: pq.ParquetFile, runs: Collection[str] | None, names: Sequence[str]) -> pa.Table:
    if runs is None:
        return file.read(names, use_threads=False)
    bounds = (file.metadata.row_group(group).column(0).statistics for group in range(file.num_row_groups))
    groups = [at for at, its in enumerate(bounds) if its and any(its.min <= run <= its.max for run in runs)]
    table = file.read_row_groups(groups, ["run", *names], use_threads=False)
    return table.filter(pc.is_in(table["run"], pa.array(list(runs))))


def _lists(table: pa.Table, names: Sequence[str], as_bytes: Collection[str] = ()) -> list[list[Any]]:
    columns = (table[name].cast(pa.binary()) if name in as_bytes else table[name] for name in names)
    return [column.to_numpy(zero_copy_only=False).tolist() for column in columns]


@contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, KeyError):
        raise LedgerBroken(f"The archive's file {name} was altered, and cannot be read.") from None
