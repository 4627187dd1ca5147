"""The erasures and the holds that are on record, newest first."""

from dataclasses import dataclass
from typing import Any, LiteralString

from leafscar.corpus import catalog, documents
from leafscar.corpus.catalog import Corpus
from leafscar.errors import NotFound
from leafscar.governance.access.users import name_actors
from leafscar.governance.retention.erasure import describe
from leafscar.governance.retention.holds import scope_of, stream_of
from leafscar.ledger import Ledger
from leafscar.ledger.postgres import Connection, rows, value
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import Hold, PastErasure

_ERASURES = "SELECT corpus, seq FROM erasures WHERE %(previewed)s IN ('', previewed)"
_HOLDS = "SELECT corpus, seq, released_seq FROM hold_history WHERE (%(released)s OR released_seq IS NULL)"
_PAGE = """AND corpus = coalesce(%(corpus)s, corpus) AND (%(before)s = '' OR (created, corpus, seq) < (
               SELECT created, corpus, seq FROM {} WHERE id = %(before)s ORDER BY seq LIMIT 1))
           ORDER BY created DESC, corpus DESC, seq DESC LIMIT %(limit)s"""


@dataclass(frozen=True)
class History:
    """Each list starts after the entry whose id is `before`. With no corpus, it covers them all."""

    ledger: Ledger

    async def erasures(
        self, corpus: Corpus | None, previewed: str, before: str, limit: int
    ) -> list[PastErasure]:
        async with self.ledger.database.connection() as connection:
            query = f"{_ERASURES} {_PAGE.format('erasures')}"
            found = await _page(connection, query, corpus, before, limit, previewed=previewed)
            return [await self._erasure(connection, *row) for row in found]

    async def holds(self, corpus: Corpus | None, before: str, limit: int, *, released: bool) -> list[Hold]:
        async with self.ledger.database.connection() as connection:
            query = f"{_HOLDS} {_PAGE.format('hold_history')}"
            found = await _page(connection, query, corpus, before, limit, released=released)
            return [await self._hold(connection, *row) for row in found]

    async def hold(self, corpus: Corpus, hold_id: str) -> Hold:
        query = "SELECT seq, released_seq FROM hold_history WHERE (id, corpus) = (%s, %s) ORDER BY seq DESC"
        async with self.ledger.database.connection() as connection:
            for seq, released_seq in await rows(connection, query, (hold_id, corpus.id)):
                return await self._hold(connection, corpus, seq, released_seq)
        raise NotFound(f"There is no hold {hold_id[:40]!r} in {corpus.name}.")

    async def in_brief(self, corpus: Corpus, hold_id: str) -> Hold:
        """A hold without its selectors, which may be large. If it is another corpus's, without its reason too."""
        query = """SELECT CASE WHEN deleted THEN c.id ELSE name END FROM hold_history h JOIN corpora c ON c.id = corpus
                   WHERE h.id = %s AND corpus <> %s"""
        for (other,) in await self.ledger.database.rows(query, (hold_id, corpus.id)):
            return Hold(id=hold_id, corpus=other)
        hold = await self.hold(corpus, hold_id)
        return Hold(id=hold.id, corpus=hold.corpus, reason=hold.reason)

    async def _erasure(self, connection: Connection, corpus: Corpus, seq: int) -> PastErasure:
        event = await self._event(connection, corpus.id, seq)
        fact = event.erasure_applied
        return PastErasure(
            erasure=await describe(connection, corpus, fact),
            seq=event.seq,
            create_time=event.time,
            caller=event.actor_name,
            reason=fact.content.reason,
            override_retention=fact.content.override_retention if fact.retention_overridden else "",
            disposal=fact.disposal,
            purge_time=await value(connection, "SELECT time FROM purged WHERE erasure = %s", (fact.id,)),
        )

    async def _hold(self, connection: Connection, corpus: Corpus, seq: int, released_seq: int | None) -> Hold:
        event = await self._event(connection, stream_of(corpus), seq)
        placed = event.hold_placed
        hold = Hold(
            id=placed.hold,
            corpus=corpus.address,
            caller=event.actor_name,
            run=placed.run,
            reason=placed.content.reason,
            create_time=event.time,
            with_runs=placed.with_runs,
        )
        if released_seq:
            end = await self._event(connection, stream_of(corpus), released_seq)
            reason = end.hold_released.content.reason
            hold.release.CopyFrom(Hold.Release(create_time=end.time, caller=end.actor_name, reason=reason))
            hold.erased = placed.scoped and (await self._event(connection, stream_of(corpus), seq - 1)).erased
        if placed.scoped and not hold.erased:
            scope = await scope_of(self.ledger, connection, corpus, seq)
            hold.MergeFrom(Hold(**{field.name: selector for field, selector in scope.ListFields()}))
        if placed.document_key:
            latest = "document_key = %s ORDER BY version DESC LIMIT 1"
            for version in await documents.select_versions(
                connection, self.ledger.keys, latest, (placed.document_key,)
            ):
                hold.document_id = version.described.id
            hold.erased = not hold.document_id
        return hold

    async def _event(self, connection: Connection, stream: str, seq: int) -> Event:
        await name_actors(connection, [event := await self.ledger.event(connection, stream, seq)])
        event.actor_name = event.actor_name or event.actor
        return event


async def _page(
    connection: Connection,
    query: LiteralString,
    corpus: Corpus | None,
    before: str,
    limit: int,
    **more: object,
) -> list[tuple[Any, ...]]:
    """The query's rows, each with its corpus in place of that corpus's id."""
    found = await rows(
        connection, query, {"corpus": corpus and corpus.id, "before": before, "limit": limit, **more}
    )
    corpora = {each.id: each for each in ([corpus] if corpus else await catalog.every(connection))}
    return [(corpora[id_], *rest) for id_, *rest in found]
