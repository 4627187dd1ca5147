"""Questions that the read tables answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Any

from sqlalchemy import ColumnElement, Select, any_, func, literal, select

from leafscar.access.permissions import Permissions
from leafscar.audit import listing
from leafscar.corpus import documents
from leafscar.corpus.catalog import Corpus
from leafscar.harness.fold import fold
from leafscar.ledger.descriptions import describe
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.projections.statements import compiled
from leafscar.projections.tables import INTEGERS, TEXTS, callers, exposures, runs, versions
from leafscar.v1.audit_pb2 import Exposure, ListRunsRequest
from leafscar.v1.common_pb2 import RunState
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run


@dataclass(frozen=True)
class Queries:
    ledger: Ledger
    sealer: Sealer
    permissions: Permissions

    async def runs(self, corpus: Corpus | None, asked: ListRunsRequest, before: str, limit: int) -> list[Run]:
        """Newest first, from the run named `before` on."""
        return await listing.page(self.ledger, self.sealer, self._filters(corpus, asked), before, limit)

    async def run(self, name: str) -> Run:
        return await describe(self.ledger, fold(await self.ledger.read_history(name)))

    async def events(self, stream: str, after: int, limit: int) -> Sequence[Event]:
        async with self.ledger.database.connection() as connection:
            events = await self.ledger.events(connection, stream, after=after, limit=limit)
        actors = literal(list({event.actor for event in events}), TEXTS)
        query = select(callers.c.actor, callers.c.name).where(callers.c.actor == any_(actors))
        names: dict[str, str] = dict(await self.ledger.database.rows(*compiled(query)))
        for event in events:
            event.actor_name = names.get(event.actor, "")
        return events

    async def exposures(
        self, corpus: Corpus, document_id: str, *, candidates: bool, after: str, limit: int
    ) -> list[Exposure]:
        await self.sealer.catch_up(corpus.id)
        key = documents.document_key(self.ledger.keys, corpus, document_id)
        of_document = select(versions.c.version).filter_by(document_key=key)
        if not (found := [version for (version,) in await self.ledger.database.rows(*compiled(of_document))]):
            raise documents.not_found(corpus, document_id)
        query = _exposed_to(found, candidates=candidates, after=after, limit=limit)
        return [
            Exposure(
                run=run, caller=caller, create_time=created, shown=shown, pruned=pruned, returned=returned
            )
            for run, shown, pruned, returned, caller, created in await self.ledger.database.rows(
                *compiled(query)
            )
        ]

    def _filters(self, corpus: Corpus | None, asked: ListRunsRequest) -> Iterator[ColumnElement[bool]]:
        if corpus:
            yield runs.c.corpus == corpus.id
        if asked.caller:
            yield runs.c.actor == self.permissions.key_of(asked.caller)
        if asked.state:
            yield runs.c.state == RunState.Name(asked.state).removeprefix("RUN_STATE_").lower()
        if asked.policy:
            yield runs.c.policy == asked.policy
        if asked.HasField("since"):
            yield runs.c.created >= asked.since.ToDatetime(UTC)
        if asked.HasField("until"):
            yield runs.c.created < asked.until.ToDatetime(UTC)
        if asked.suspect:
            yield runs.c.suspects > 0


def _exposed_to(wanted: list[int], *, candidates: bool, after: str, limit: int) -> Select[*tuple[Any, ...]]:
    """The runs that met any of these versions, and how."""
    shown, pruned, returned, passed_over = (
        exposures.c[how].overlap(literal(wanted, INTEGERS))
        for how in ("shown", "pruned", "returned", "passed_over")
    )
    page = (
        select(exposures.c.run, *map(func.bool_or, (shown, pruned, returned)))
        .where(shown | passed_over if candidates else shown, exposures.c.run > after)
        .group_by(exposures.c.run)
        .order_by(exposures.c.run)
        .limit(limit)
        .subquery()
    )
    return (
        select(page, callers.c.name, runs.c.created)
        .join_from(page, runs, runs.c.name == page.c.run)
        .outerjoin(callers, callers.c.actor == runs.c.actor)
        .order_by(page.c.run)
    )
