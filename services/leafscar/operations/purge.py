"""After an erasure, takes its remains out of the files of Postgres, OpenSearch and the archive. Searches go on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from leafscar.corpus import catalog, storage
from leafscar.corpus.index.indexer import Indexer
from leafscar.ledger import Author, Ledger, purging
from leafscar.ledger.postgres import Connection, rewriting, rows
from leafscar.operations.archiving import Archiver
from leafscar.v1.events_pb2 import Event
from leafscar.v1.service_facts_pb2 import RemainsPurged

_PENDING = """SELECT corpus, seq, created <= now() - make_interval(secs => %s) FROM erasures
              WHERE NOT EXISTS (SELECT FROM purged WHERE erasure = id) ORDER BY created LIMIT 10000"""


@dataclass
class Purger:
    ledger: Ledger
    """With the erasing role."""
    indexer: Indexer
    archiver: Archiver
    seconds: float

    @cached_property
    def lease(self) -> rewriting.Lease:
        return rewriting.Lease(self.ledger.database)

    async def when_due(self) -> None:
        """One replica purges at a time. It takes every erasure so far, so that many share one purge."""
        if any(is_due for *_, is_due in await self.ledger.database.rows(_PENDING, (self.seconds,))):
            await self.lease.run(self._purge)

    async def purge_archive_again(self) -> None:
        """Of every erasure so far, for an archive whose files came back from a backup."""
        async with self.ledger.database.session() as connection:
            places = await rows(connection, "SELECT corpus, seq FROM erasures")
            await self._rewrite_archive(
                connection, [await self.ledger.event(connection, *each) for each in places]
            )

    async def _purge(self, connection: Connection) -> None:
        pending = await rows(connection, _PENDING, (0,))
        if not (events := [await self.ledger.event(connection, corpus, seq) for corpus, seq, _ in pending]):
            return
        erasures = [event.erasure_applied for event in events]
        for id_ in {event.stream for event in events if event.erasure_applied.versions}:
            if corpus := await catalog.find(connection, id_):
                await self._rebuild_index(corpus)
                for name in await storage.vector_tables(connection, corpus):
                    await rewriting.rewrite_vectors(connection, name)
        for table in purging.tables_changed_by(erasures):
            await rewriting.rewrite(connection, table)
        beyond_reach = await purging.clear_the_rest(connection)
        await self._rewrite_archive(connection, events)
        fact = RemainsPurged(erasures=[each.id for each in erasures], beyond_reach=beyond_reach)
        await self.ledger.append(purging.STREAM, Author(), Event(remains_purged=fact))

    async def _rebuild_index(self, corpus: catalog.Corpus) -> None:
        """A merge may keep a deleted passage's terms, and a new index never had them."""
        await self.indexer.catch_up(corpus)
        if not corpus.deleted:
            async for _ in self.indexer.build_beside(Author(), corpus, afresh=True):
                pass

    async def _rewrite_archive(self, connection: Connection, events: Sequence[Event]) -> None:
        erased = {run: "redacted" for event in events for run in event.erasure_applied.redacted_runs}
        erased |= {run: "whole" for event in events for run in event.erasure_applied.erased_runs}
        versions = [version for event in events for version in event.erasure_applied.versions]
        if not (erased or versions):
            return
        if connection.archive:
            await self.archiver.finish_what_was_begun()
        for segment in await purging.segments_holding(connection, erased):
            await purging.rewrite_text(self.ledger, segment, erased, versions)
