"""Erasure: the one exception to keeping.

Everything in Postgres goes in one transaction, so a crash leaves all or nothing. What follows the
commit (the index, and the published record) is driven by the event, so any replica finishes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from psycopg.errors import InsufficientPrivilege

from leafscar.corpus import catalog, documents, storage
from leafscar.corpus.catalog import Corpus
from leafscar.errors import ErasureBlocked, FailedPrecondition
from leafscar.ledger.database import Connection, erasure_lock, execute_all, lock, rows, value
from leafscar.ledger.sealer import Sealer
from leafscar.ledger.store import Ledger, requested
from leafscar.ledger.writer import Author
from leafscar.record.format import short_id
from leafscar.retention import holds
from leafscar.v1.common_pb2 import FAILURE_ERASED
from leafscar.v1.events_pb2 import Event
from leafscar.v1.retention_pb2 import Erasure
from leafscar.v1.run_facts_pb2 import RunFailed
from leafscar.v1.service_facts_pb2 import ErasureApplied, ErasureRefused

_LISTED_RUNS = 1000

# A fork goes on from its parent's text, and a run that fuses rollouts quotes them. Where whole runs
# go, so do all of that run's rollouts, for they hold the same query.
_REACHED = """
    WITH RECURSIVE reached (name) AS (
        SELECT run FROM exposures WHERE shown && %(versions)s::int[]
        UNION SELECT name FROM runs WHERE name = ANY (%(runs)s)
        UNION SELECT next.name FROM reached, LATERAL (
            SELECT name FROM runs WHERE fork_of = reached.name
            UNION ALL SELECT rollout_of FROM runs WHERE name = reached.name AND rollout_of IS NOT NULL
            UNION ALL SELECT name FROM runs WHERE rollout_of = reached.name AND %(whole)s) next)
    SELECT name FROM reached ORDER BY name"""
# The SQL twin of `format.is_opening`.
_RUN_CONTENTS = """
    DELETE FROM contents c WHERE stream = ANY (%(erased)s) OR (stream = ANY (%(redacted)s) AND seq > 1 AND NOT EXISTS (
        SELECT FROM events e WHERE (e.stream, e.seq) = (c.stream, c.seq)
        AND convert_from(record, 'UTF8')::json -> 'promptIssued' ->> 'turn' = '1'))"""


@dataclass(frozen=True)
class Eraser:
    ledger: Ledger
    """On a database role that may delete text."""
    sealer: Sealer

    def of_document(self, corpus: Corpus, document_id: str, *, whole_runs: bool) -> ErasureApplied:
        key = documents.document_key(self.ledger.keys, corpus, document_id)
        return ErasureApplied(document_key=key, whole_runs=whole_runs)

    def of_run(self, run: str) -> ErasureApplied:
        return ErasureApplied(run=run, whole_runs=True)

    async def namesakes_holding(self, corpus: Corpus, document_id: str) -> list[str]:
        """A deleted corpus keeps its text, and its name may since have gone to another."""
        async with self.ledger.database.connection() as connection:
            others = [
                c for c in await catalog.every(connection) if c.name == corpus.name and c.id != corpus.id
            ]
            keys = [documents.document_key(self.ledger.keys, other, document_id) for other in others]
            query = "SELECT DISTINCT corpus FROM versions WHERE document_key = ANY (%s) AND NOT erased"
            return [other for (other,) in await rows(connection, query, (keys,))]

    async def preview(self, corpus: Corpus, asked: ErasureApplied) -> Erasure:
        await self.sealer.catch_up(corpus.id)
        async with self.ledger.database.connection() as connection:
            plan = await self._plan(connection, corpus, asked)
            described = await _describe(connection, plan)
            described.blocked_by = _explain(await _refusal(connection, corpus, plan))
            return described

    async def erase(
        self, author: Author, corpus: Corpus, asked: ErasureApplied, *, again: bool = False
    ) -> Erasure:
        """With `again`, `asked` was allowed and done before a restore, so nothing blocks it now."""
        await self.sealer.catch_up(corpus.id)  # If it cannot, the corpus is not held up to find that out.
        async with self.ledger.database.transaction(corpus.id, holds.stream_of(corpus)) as connection:
            if earlier := await self.ledger.repeated(connection, author):
                return await _describe(connection, earlier.erasure_applied)
            writer = await self.ledger.writer(connection, corpus.id, author)
            retention = await self.ledger.writer(connection, holds.stream_of(corpus), author)
            await lock(connection, erasure_lock(corpus.id))  # No run of the corpus commits from here on.
            await self.sealer.catch_up(corpus.id)  # So the exposures are now complete.
            plan = await self._plan(connection, corpus, asked)
            if refusal := None if again else await _refusal(connection, corpus, plan):
                retention.add(Event(erasure_refused=refusal))
                await retention.flush(connection)
            else:
                plan.id = asked.id or short_id()
                await self._stop_live_runs(connection, author, [*plan.erased_runs, *plan.redacted_runs])
                writer.add(requested(Event(erasure_applied=plan), author))
                await writer.flush(connection)
                await _remove_text(connection, corpus, plan)
                return await _describe(connection, plan)
        raise ErasureBlocked(f"Nothing was erased: {_explain(refusal)}. The refusal is on record.")

    async def _plan(self, connection: Connection, corpus: Corpus, asked: ErasureApplied) -> ErasureApplied:
        plan = ErasureApplied(
            document_key=asked.document_key, run=asked.run, whole_runs=asked.whole_runs, content=asked.content
        )
        query = "SELECT version FROM versions WHERE document_key = %s AND corpus = %s ORDER BY version"
        plan.versions.extend(
            version for (version,) in await rows(connection, query, (asked.document_key, corpus.id))
        )
        # After a restore, the runs that it reached the first time may no longer show why.
        runs = [asked.run, *asked.erased_runs, *asked.redacted_runs]
        parameters = {"versions": list(plan.versions), "runs": runs, "whole": asked.whole_runs}
        reached = [name for (name,) in await rows(connection, _REACHED, parameters)]
        (plan.erased_runs if asked.whole_runs else plan.redacted_runs).extend(reached)
        return plan

    async def _stop_live_runs(self, connection: Connection, author: Author, runs: Sequence[str]) -> None:
        """The failure fences the run's worker, which can then never write the text back."""
        query = "SELECT name FROM runs WHERE name = ANY (%s) AND state = 'running'"
        for (name,) in await rows(connection, query, (runs,)):
            writer = await self.ledger.writer(connection, name, author)
            # This is erased with the rest, which marks even a run that had written nothing else.
            content = RunFailed.Content(message="Erased.")
            writer.add(Event(run_failed=RunFailed(failure=FAILURE_ERASED, content=content)))
            await writer.flush(connection)


async def _remove_text(connection: Connection, corpus: Corpus, plan: ErasureApplied) -> None:
    versions = (list(plan.versions),)
    described = """DELETE FROM contents
                   WHERE (stream, seq) IN (SELECT corpus, valid_from FROM versions WHERE version = ANY (%s))"""
    try:
        await execute_all(
            connection,
            [
                (described, versions),
                (_RUN_CONTENTS, {"erased": list(plan.erased_runs), "redacted": list(plan.redacted_runs)}),
                ("DELETE FROM passages WHERE version = ANY (%s)", versions),
            ],
        )
        await storage.unindex(connection, await storage.vector_tables(connection, corpus), plan.versions)
    except InsufficientPrivilege:
        raise FailedPrecondition(
            "This replica's database role may not erase. Set LEAFSCAR_ERASURE_DATABASE_URL to one in leafscar_erase."
        ) from None


async def _refusal(connection: Connection, corpus: Corpus, plan: ErasureApplied) -> ErasureRefused | None:
    runs = [*plan.erased_runs, *plan.redacted_runs]
    held, too_young = await holds.blockers(connection, corpus, plan.document_key, plan.versions, runs)
    refusal = ErasureRefused(
        document_key=plan.document_key,
        run=plan.run,
        holds=held,
        within_retention=too_young,
        content=plan.content,
    )
    return refusal if held or too_young else None


def _explain(refusal: ErasureRefused | None) -> str:
    causes = [f"legal hold {hold} covers it" for hold in refusal.holds] if refusal else []
    if refusal and refusal.within_retention:
        causes.append("it, or a run that saw it, is within the retention period")
    return "; ".join(causes)


async def _describe(connection: Connection, plan: ErasureApplied) -> Erasure:
    runs = [*plan.erased_runs, *plan.redacted_runs]
    query = "SELECT coalesce(sum(first_chunk + chunks), 0) FROM versions WHERE version = ANY (%s)"
    passages = await value(connection, query, (list(plan.versions),))
    return Erasure(
        id=plan.id,
        versions=len(plan.versions),
        passages=passages,
        run_count=len(runs),
        runs=runs[:_LISTED_RUNS],
        queries=len(plan.erased_runs),
    )
