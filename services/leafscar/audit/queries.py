"""Questions that the read tables answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from psycopg import sql

from leafscar.access.permissions import Permissions
from leafscar.corpus import documents
from leafscar.corpus.catalog import Corpus
from leafscar.errors import LedgerBroken, NotFound
from leafscar.harness.fold import fold
from leafscar.ledger.descriptions import describe
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger
from leafscar.record.format import NotYet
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
        conditions: dict[str, str | datetime | int | None] = {
            "corpus = %s": corpus.id if corpus else None,
            "actor = %s": asked.caller and self.permissions.key_of(asked.caller),
            "state = %s": asked.state and RunState.Name(asked.state).removeprefix("RUN_STATE_").lower(),
            "policy = %s": asked.policy,
            "created >= %s": asked.since.ToDatetime(UTC) if asked.HasField("since") else None,
            "created < %s": asked.until.ToDatetime(UTC) if asked.HasField("until") else None,
            "suspects >= %s": int(asked.suspect),
            "(created, name) < (SELECT created, name FROM runs WHERE name = %s)": before,
        }
        given = {clause: value for clause, value in conditions.items() if value}
        query = sql.SQL("SELECT name FROM runs WHERE {} ORDER BY created DESC, name DESC LIMIT %s")
        where = sql.SQL(" AND ").join(map(sql.SQL, ["true", *given]))
        names = await self.ledger.database.rows(query.format(where), (*given.values(), limit))
        return [await self._listed(name) for (name,) in names]

    async def _listed(self, name: str) -> Run:
        """A run that was tampered with, or cannot be read here, is listed as such, and hides no other."""
        try:
            run = await self.run(name)
        except (LedgerBroken, NotFound, NotYet) as error:
            return Run(name=name, failure_message=str(error))
        run.ClearField("results")
        return run

    async def run(self, name: str) -> Run:
        return await describe(self.ledger, fold(await self.ledger.read_history(name)))

    async def events(self, stream: str, after: int, limit: int) -> Sequence[Event]:
        async with self.ledger.database.connection() as connection:
            events = await self.ledger.events(connection, stream, after=after, limit=limit)
        query = "SELECT actor, name FROM callers WHERE actor = ANY (%s)"
        actors = list({event.actor for event in events})
        names: dict[str, str] = dict(await self.ledger.database.rows(query, (actors,)))
        for event in events:
            event.actor_name = names.get(event.actor, "")
        return events

    async def exposures(
        self, corpus: Corpus, document_id: str, *, candidates: bool, after: str, limit: int
    ) -> list[Exposure]:
        await self.sealer.catch_up(corpus.id)
        key = documents.document_key(self.ledger.keys, corpus, document_id)
        found = await self.ledger.database.rows(
            "SELECT version FROM versions WHERE document_key = %s", (key,)
        )
        if not found:
            raise documents.not_found(corpus, document_id)
        also = "OR passed_over && %(versions)s::int[]" if candidates else ""
        query = f"""
            SELECT run, callers.name, created, shown, pruned, returned
            FROM (SELECT run, bool_or(shown && %(versions)s::int[]) AS shown,
                         bool_or(pruned && %(versions)s::int[]) AS pruned,
                         bool_or(returned && %(versions)s::int[]) AS returned
                  FROM exposures WHERE (shown && %(versions)s::int[] {also}) AND run > %(after)s
                  GROUP BY run ORDER BY run LIMIT %(limit)s) e
            JOIN runs ON runs.name = run LEFT JOIN callers USING (actor) ORDER BY run"""
        parameters = {"versions": [v for (v,) in found], "after": after, "limit": limit}
        return [
            Exposure(
                run=run, caller=caller, create_time=created, shown=shown, pruned=pruned, returned=returned
            )
            for run, caller, created, shown, pruned, returned in await self.ledger.database.rows(
                query, parameters
            )
        ]
