"""Questions that the read tables answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Select, any_, func, literal, select

from leafscar import selection
from leafscar.access.permissions import Permissions
from leafscar.audit import listing
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.documents import Documents
from leafscar.errors import NotFound
from leafscar.harness.fold import fold
from leafscar.ledger.descriptions import describe, name_actors, with_answers
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.projections.statements import compiled
from leafscar.projections.tables import INTEGERS, callers, exposures, runs, user_named
from leafscar.v1.audit_pb2 import Exposure, ListRunsRequest
from leafscar.v1.common_pb2 import RunSelector
from leafscar.v1.events_pb2 import Event
from leafscar.v1.search_pb2 import Run


@dataclass(frozen=True)
class Queries:
    ledger: Ledger
    sealer: Sealer
    permissions: Permissions

    async def runs(self, corpus: Corpus | None, asked: ListRunsRequest, before: str, limit: int) -> list[Run]:
        """Newest first, from the run named `before` on."""
        if corpus and asked.selector.document_id:
            await self.sealer.catch_up(corpus.id)
        filters = list(self._filters(corpus, asked))
        return await listing.page(
            self.ledger, self.sealer, filters, before, limit, with_documents=asked.with_documents
        )

    async def run(self, name: str) -> Run:
        return await with_answers(
            self.ledger, await describe(self.ledger, fold(await self.ledger.read_history(name)))
        )

    async def events(self, stream: str, after: int, limit: int) -> Sequence[Event]:
        async with self.ledger.database.connection() as connection:
            events = await self.ledger.events(connection, stream, after=after, limit=limit)
            await name_actors(connection, events)
        return events

    async def exposures(
        self, corpus: Corpus, document_id: str, *, candidates: bool, after: str, limit: int, version: int = 0
    ) -> list[Exposure]:
        await self.sealer.catch_up(corpus.id)
        found = await Documents(self.ledger).numbers(corpus, document_id)
        if version and version not in found:
            raise NotFound(f"The document has no version {version}. `leafscar audit versions` lists them.")
        query = _exposed_to([version] if version else found, candidates=candidates, after=after, limit=limit)
        return [
            Exposure(
                run=run,
                caller=caller,
                user=user,
                create_time=created,
                shown=shown,
                pruned=pruned,
                returned=returned,
                versions=sorted(met),
            )
            for run, shown, pruned, returned, met, caller, user, created in await self.ledger.database.rows(
                *compiled(query)
            )
        ]

    def _filters(self, corpus: Corpus | None, asked: ListRunsRequest) -> Iterator[ColumnElement[bool]]:
        plain = {
            field.name: value
            for field, value in asked.ListFields()
            if field.name in ("state", "since", "until")
        }
        yield from selection.run_conditions(self.ledger, corpus, asked.selector)
        for name, value in plain.items():  # The request's own fields, which a selector also has.
            yield from selection.run_conditions(self.ledger, None, RunSelector(**{name: value}))
        if asked.caller:
            yield runs.c.actor == self.permissions.key_of(asked.caller)
        if asked.policy:
            yield runs.c.policy == asked.policy
        if asked.suspect:
            yield runs.c.suspects > 0


def _exposed_to(wanted: list[int], *, candidates: bool, after: str, limit: int) -> Select[*tuple[Any, ...]]:
    """The runs that met any of these versions, and how."""
    shown, pruned, returned, passed_over = (
        exposures.c[how].overlap(literal(wanted, INTEGERS))
        for how in ("shown", "pruned", "returned", "passed_over")
    )
    met = func.unnest(
        exposures.c.shown + exposures.c.passed_over if candidates else exposures.c.shown
    ).column_valued("met")
    page = (
        select(exposures.c.run, *map(func.bool_or, (shown, pruned, returned)), func.array_agg(met.distinct()))
        .where(
            shown | passed_over if candidates else shown,
            exposures.c.run > after,
            met == any_(literal(wanted, INTEGERS)),
        )
        .group_by(exposures.c.run)
        .order_by(exposures.c.run)
        .limit(limit)
        .subquery()
    )
    return (
        select(page, callers.c.name, user_named(runs.c.user_id), runs.c.created)
        .join_from(page, runs, runs.c.name == page.c.run)
        .outerjoin(callers, callers.c.actor == runs.c.actor)
        .order_by(page.c.run)
    )
