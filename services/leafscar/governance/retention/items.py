"""Lists the items that can be erased, a page at a time."""

from collections.abc import AsyncIterator, Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, tuple_

from leafscar.corpus import originals
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Version, select_versions
from leafscar.governance.access.reading import Reader
from leafscar.governance.retention.plan import Subject
from leafscar.ledger import Ledger, stored
from leafscar.ledger.postgres import compiled, rows
from leafscar.ledger.projections.tables import governed_by, runs, user_named
from leafscar.record import answers
from leafscar.record.format import name_of
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import Item

PAGE = 200

_VERSIONS = "corpus = %s AND version > %s AND NOT erased ORDER BY version LIMIT %s"
_NOTES = """SELECT stream, seq FROM notes WHERE corpus IS NOT DISTINCT FROM %s AND (stream, seq) > (%s, %s)
            ORDER BY stream, seq LIMIT %s"""
_KINDS = {
    "user_seen": Item.KIND_USER,
    "record_read": Item.KIND_REQUEST,
    "hold_scoped": Item.KIND_HOLD,
    "glossary_set": Item.KIND_GLOSSARY,
}


class Found(NamedTuple):
    item: Item
    subject: Subject


def key_of(item: Item) -> str:
    """Tells an item apart from all others, and holds no text."""
    if item.kind == Item.KIND_ANSWER:
        return answers.stream_of(item.run)
    return item.event or item.run or f"versions/{item.version}"


def is_request(item: Item) -> bool:
    """Whether the item is only a trace of someone looking for the text."""
    return item.kind == Item.KIND_REQUEST


@dataclass(frozen=True)
class Inventory:
    """One corpus's versions and runs, without those that are already erased."""

    ledger: Ledger
    corpus: Corpus
    reader: Reader

    async def size(self) -> int:
        query = """SELECT (SELECT count(*) FROM versions WHERE corpus = %(corpus)s AND NOT erased)
                        + (SELECT count(*) FROM runs WHERE is_governed_by(runs, %(corpus)s)
                           AND erased IS DISTINCT FROM 'whole')"""
        [(size,)] = await self.ledger.database.rows(query, {"corpus": self.corpus.id})
        return int(size)

    async def versions(self) -> AsyncIterator[list[tuple[Item, Version]]]:
        after = 0
        while True:
            async with self.ledger.database.connection() as connection:
                page = await select_versions(
                    connection, self.ledger.keys, _VERSIONS, (self.corpus.id, after, PAGE)
                )
                hidden = await self.reader.hidden(connection, (each.described.version for each in page))
                await originals.add_to(connection, self.ledger.keys, [each.described for each in page])
            if not page:
                return
            yield [(self._document(each, hidden), each) for each in page]
            after = page[-1].described.version

    async def runs(self, conditions: Iterable[ColumnElement[bool]] = ()) -> AsyncIterator[list[Item]]:
        query = rest = (
            select(runs.c.created, runs.c.name, user_named(runs.c.user_id))
            .where(governed_by(self.corpus.id), runs.c.erased.is_distinct_from("whole"), *conditions)
            .order_by(runs.c.created, runs.c.name)
            .limit(PAGE)
        )
        while page := await self.ledger.database.rows(*compiled(rest)):
            yield [
                Item(kind=Item.KIND_RUN, corpus=self.corpus.name, run=name, user=user, create_time=created)
                for created, name, user in page
            ]
            rest = query.where(tuple_(runs.c.created, runs.c.name) > tuple_(*page[-1][:2]))

    def _document(self, version: Version, hidden: Container[int]) -> Item:
        described = version.described
        return Item(
            kind=Item.KIND_DOCUMENT,
            corpus=self.corpus.name,
            document_id=described.id,
            title="" if described.version in hidden else described.title,
            version=described.version,
            current=not described.valid_to,
            create_time=described.create_time,
        )


async def notes(ledger: Ledger, corpus: Corpus | None) -> AsyncIterator[list[tuple[Found, Event]]]:
    """A corpus's notes or, with None, the notes of requests that were about every corpus."""
    after = "", 0
    while True:
        async with ledger.database.connection() as connection:
            page = await rows(connection, _NOTES, (corpus and corpus.id, *after, PAGE))
            found = await stored.at(connection, page)
        if not page:
            return
        events = (each.open(ledger.keys) for _, each in sorted(found.items()) if each.content)
        yield [(_note(corpus, event), event) for event in events]
        after = page[-1][:2]


def _note(corpus: Corpus | None, event: Event) -> Found:
    item = Item(
        kind=_KINDS[str(event.WhichOneof("fact"))],
        corpus=corpus.name if corpus else "",
        user=event.user_seen.content.name,
        event=name_of(event.stream, event.seq),
        create_time=event.time,
    )
    return Found(item, Subject(note=item.event))
