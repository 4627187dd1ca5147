"""Passages as they are stored. Each has a MAC, so that a search never commits to tampered text."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from typing import NamedTuple, Self

from psycopg import sql

from leafscar.errors import LedgerBroken
from leafscar.harness.state import index_of, version_of
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres import Connection, copy_into, int_array, rows
from leafscar.record import bundle
from leafscar.record.format import Salted, attach, chunks_of
from leafscar.v1.common_pb2 import Chunk, Passage
from leafscar.v1.events_pb2 import Event

ALL_CHUNKS = range(2**31 - 1)
_PAGE = 500
_SELECT = "SELECT version, chunk, key_id, mac, salt, body FROM passages"
_NAMED = f"""SELECT p.* FROM unnest(%s::int[], %s::int[]) AS wanted (number, at),
             LATERAL ({_SELECT} WHERE (version, chunk) = (number, at) LIMIT 1) p"""
_IN_RANGES = f"""
    SELECT at, p.* FROM unnest(%s::int[], %s::int[], %s::int[]) WITH ORDINALITY AS wanted (number, first, stop, at),
    LATERAL ({_SELECT} WHERE version = number AND chunk >= first AND chunk < stop ORDER BY chunk OFFSET 0) p"""
OF_PICKED = (
    f"LATERAL ({_SELECT} WHERE picked.wanted AND (version, chunk) = (picked.version, picked.chunk) LIMIT 1)"
)
"""Saves a search one round trip. Joined to a subquery `picked (version, chunk, wanted)`, it gives a `StoredPassage`."""


class StoredPassage(NamedTuple):
    version: int
    chunk: int
    key_id: int
    mac: bytes
    salt: bytes
    body: bytes

    @classmethod
    def of(cls, keys: Keyring, version: int, chunk: int, text: Salted) -> Self:
        key_id = keys.key_id
        return cls(
            version, chunk, key_id, keys.mac(key_id, _claim(f"{version}_{chunk}", text.commitment())), *text
        )

    @property
    def id(self) -> str:
        return f"{self.version}_{self.chunk}"

    @property
    def text(self) -> Salted:
        return Salted(self.salt, self.body)

    def open(self, keys: Keyring) -> Chunk:
        commitment = self.text.commitment()
        if not keys.authentic(self.key_id, _claim(self.id, commitment), self.mac):
            raise LedgerBroken(f"Passage {self.id} was edited or forged. Run `leafscar audit verify`.")
        passage = self.peek()
        return Chunk(id=self.id, tokens=passage.tokens, commitment=commitment, passage=passage)

    def peek(self) -> Passage:
        """Reads the passage without checking its MAC. That is enough for an index, which only proposes candidates."""
        return self.text.read(Passage)

    def bundle_line(self) -> bytes:
        return bundle.passage_line(self.id, self.text)


async def write(connection: Connection, passages: Iterable[StoredPassage]) -> None:
    await copy_into(connection, sql.Identifier("passages"), ("int4",) * 3 + ("bytea",) * 3, passages)


async def named(connection: Connection, chunk_ids: Collection[str]) -> dict[str, StoredPassage]:
    """The stored passages of these chunks. Erased chunks are left out."""
    found = await rows(connection, _NAMED, chunk_keys(chunk_ids)) if chunk_ids else []
    return {passage.id: passage for passage in map(StoredPassage._make, found)}


async def attach_to(connection: Connection, events: Sequence[Event]) -> None:
    """Joins in the passages that the events point to, each checked against the event's commitment."""
    found = await named(connection, {chunk.id for event in events for chunk in chunks_of(event)})
    texts = {chunk_id: passage.text for chunk_id, passage in found.items()}
    for event in events:
        attach(event, texts)


async def of_version(
    connection: Connection, version: int, chunks: range = ALL_CHUNKS
) -> AsyncIterator[StoredPassage]:
    """A version's passages in order, read a page at a time."""
    query = f"{_SELECT} WHERE version = %s AND chunk > %s AND chunk < %s ORDER BY chunk LIMIT {_PAGE}"
    last = chunks.start - 1
    while True:
        page = await rows(connection, query, (version, last, chunks.stop))
        for passage in map(StoredPassage._make, page):
            last = passage.chunk
            yield passage
        if len(page) < _PAGE:
            return


async def in_ranges(
    connection: Connection, wanted: Sequence[tuple[int, int, int]]
) -> AsyncIterator[list[tuple[int, StoredPassage]]]:
    """Pages of passages, each with the index of its (version, first chunk, stop). It needs a transaction."""
    async with connection.cursor("passages", binary=True) as cursor:
        await cursor.execute(_IN_RANGES, [*map(int_array, zip(*wanted, strict=True))])
        while page := await cursor.fetchmany(_PAGE):
            yield [(at - 1, StoredPassage(*row)) for at, *row in page]


def chunk_keys(chunk_ids: Collection[str]) -> tuple[str, str]:
    """The two parameters of `unnest(%s::int[], %s::int[])`."""
    return int_array(map(version_of, chunk_ids)), int_array(map(index_of, chunk_ids))


def _claim(chunk_id: str, commitment: bytes) -> bytes:
    """The MAC's input. It is longer than a record's hash, so that neither kind of MAC can pass for the other."""
    return f"passage {chunk_id} ".encode() + commitment
