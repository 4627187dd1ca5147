"""Passages as they are stored. Each has a MAC, or a search would commit to text that someone had edited."""

from collections.abc import AsyncIterator, Collection
from typing import NamedTuple, Self

from leafscar.errors import LedgerBroken
from leafscar.harness.state import index_of, version_of
from leafscar.ledger.keys import Keyring
from leafscar.ledger.postgres.database import Connection, rows
from leafscar.record.format import Salted
from leafscar.v1.common_pb2 import Chunk, Passage

_PAGE = 500


class PassageRow(NamedTuple):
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
        passage = self.text.read(Passage)
        return Chunk(id=self.id, tokens=passage.tokens, commitment=commitment, passage=passage)


PASSAGE_ROW = ", ".join(PassageRow._fields)


async def passage_rows(connection: Connection, chunk_ids: Collection[str]) -> dict[str, PassageRow]:
    """Those of the chunks that have not been erased."""
    if not chunk_ids:
        return {}
    query = f"""SELECT {PASSAGE_ROW}
                FROM unnest(%b::int[], %b::int[]) AS wanted (version, chunk) JOIN passages USING (version, chunk)"""
    return {
        row.id: row for row in map(PassageRow._make, await rows(connection, query, chunk_keys(chunk_ids)))
    }


async def passages(connection: Connection, chunk_ids: Collection[str]) -> dict[str, Salted]:
    """Their text alone, for those who hold a commitment to check it against."""
    return {chunk_id: row.text for chunk_id, row in (await passage_rows(connection, chunk_ids)).items()}


async def passages_of(
    connection: Connection, version: int, chunks: range = range(2**31 - 1)
) -> AsyncIterator[PassageRow]:
    """A version's passages in order, a page at a time."""
    query = f"""SELECT {PASSAGE_ROW} FROM passages WHERE version = %s AND chunk > %s AND chunk < %s
                ORDER BY chunk LIMIT %s"""
    last = chunks.start - 1
    while True:
        page = await rows(connection, query, (version, last, chunks.stop, _PAGE))
        for row in map(PassageRow._make, page):
            last = row.chunk
            yield row
        if len(page) < _PAGE:
            return


def chunk_keys(chunk_ids: Collection[str]) -> tuple[list[int], list[int]]:
    return [version_of(id_) for id_ in chunk_ids], [index_of(id_) for id_ in chunk_ids]


def _claim(chunk_id: str, commitment: bytes) -> bytes:
    """Longer than a record's hash, so that neither kind of MAC can stand in for the other."""
    return f"passage {chunk_id} ".encode() + commitment
