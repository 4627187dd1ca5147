"""Whether the stored state can be served: the ledger, the log and each corpus. It changes nothing."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from leafscar.corpus import catalog
from leafscar.corpus.catalog import Corpus
from leafscar.corpus.index.indexer import index_name
from leafscar.corpus.index.opensearch import Indexes
from leafscar.errors import LeafscarError, LedgerBroken
from leafscar.ledger import log, stored, verifications
from leafscar.ledger.checkpoints import Published, Unpublished
from leafscar.ledger.checkpoints.checkpointer import trusted_edge
from leafscar.ledger.keys import KeyAwaited
from leafscar.ledger.postgres import Connection, Database, rows
from leafscar.record.format import NotYet
from leafscar.v1.maintenance_pb2 import Check, GetHealthResponse

LEDGER, LOG, CORPORA, VERIFICATION = PARTS = "ledger", "log", "corpora", "verification"
"""Each part has one check, or several if it fails in several ways."""

_SEALING_SECONDS = 10  # Sealing usually takes a quarter of a second.
_INDEXING_SECONDS = 5
_INDEXES = """SELECT c.id, generation, coalesce(i.version, 0), trouble,
                     to_regclass(format('vectors.%%I', coalesce(c.vectors, substr(c.id, length('corpora/') + 1))))
                     IS NOT NULL
              FROM corpora c LEFT JOIN search_indexes i ON i.corpus = c.id"""
# The chunk count of each corpus whose index is up to date. Earlier versions are indexed too, until they are erased.
_CHUNKS = """SELECT c.id, c.version, generation, sum(v.chunks) FROM corpora c
             JOIN search_indexes i ON (i.corpus, i.version) = (c.id, c.version) JOIN versions v ON v.corpus = c.id
             WHERE NOT c.deleted AND NOT v.erased GROUP BY c.id, generation"""


@dataclass(frozen=True)
class _IndexState:
    generation: str | None
    version: int
    trouble: str | None
    has_vectors: bool


@dataclass(frozen=True)
class Health:
    database: Database
    published: Published
    opensearch: Indexes
    embedder: str
    """The name of the embedder in use. Empty if that is not known."""
    counts_chunks: bool = False
    """Counting reads a row for each version of each document, which is too slow for a replica's frequent checks."""

    async def report(self) -> GetHealthResponse:
        report = GetHealthResponse()
        async with self.database.session() as connection:
            report.checks.append(await self._ledger(connection))
            report.checks.append(await self._log(connection, report))
            report.checks.extend(await self._corpora(connection, report))
            report.checks.append(await self._verification(connection))
        return report

    async def _ledger(self, connection: Connection) -> Check:
        try:
            _, _, edge = await trusted_edge(connection, self.published)
        except KeyAwaited:
            return Check(name=LEDGER, ok=True, detail="It waits for a new key to arrive.")
        except Unpublished as trouble:
            return failed(LEDGER, trouble, about="Searches go on, under no new checkpoint")
        except LedgerBroken as broken:
            check = failed(LEDGER, broken)
            check.detail = f"The service halts. {check.detail}"
            return check
        return Check(
            name=LEDGER, ok=True, detail=f"It agrees with the last checkpoint, of {edge.size:,} events."
        )

    async def _verification(self, connection: Connection) -> Check:
        try:
            last = await verifications.last(self.published.keys, connection)
        except NotYet:
            return Check(name=VERIFICATION, ok=True, detail="This replica cannot read the last one yet.")
        if (standing := last.ledger_verified).failed_seq:
            return Check(
                name=VERIFICATION,
                detail=f"The ledger does not verify. {standing.content.problem}",
                remedy="Run `leafscar audit verify`, and keep its output. This clears when that passes.",
            )
        when = f"{last.time.ToDatetime():%Y-%m-%d %H:%M:%SZ}"
        found = f"The last pass, at {when}, found no problem in {standing.events:,} events."
        return Check(name=VERIFICATION, ok=True, detail=found if last.seq else "None has run yet.")

    async def _log(self, connection: Connection, report: GetHealthResponse) -> Check:
        waiting, seconds, stream, seq = await log.backlog(connection)
        report.unsealed_events, report.unsealed_seconds = waiting, seconds
        if seconds > _SEALING_SECONDS:
            lag = f"The log and the audit tables lack {waiting:,} events, the oldest for {seconds:,.0f} s."
            return Check(name=LOG, detail=lag, remedy=await self._why_unsealed(connection, stream, seq))
        return Check(name=LOG, ok=True, detail="It and the audit tables are up to date.")

    async def _why_unsealed(self, connection: Connection, stream: str, seq: int) -> str:
        try:
            for row in await stored.of_stream(connection, stream, after=seq - 1, limit=1):
                row.open(self.published.keys)
        except NotYet as unreadable:
            return str(unreadable)
        except LedgerBroken as broken:
            return f"{broken} Run `leafscar audit verify`."
        return "See that a replica is running, and neither halted nor rebuilding. Else run `leafscar audit verify`."

    async def _corpora(self, connection: Connection, report: GetHealthResponse) -> list[Check]:
        corpora = await catalog.every(connection)
        indexes = await _indexes_after_a_while(connection, corpora)
        report.index_lag = max(
            (max(each.version - indexes[each.id].version, 0) for each in corpora), default=0
        )
        try:
            obstacles = await self.opensearch.obstacles()
            if self.counts_chunks:
                obstacles = await self._short_indexes(connection, corpora) | obstacles
        except LeafscarError as error:
            return [failed(CORPORA, error)]
        found = ((corpus, self._trouble(corpus, indexes[corpus.id], obstacles)) for corpus in corpora)
        checks = [failed(CORPORA, trouble, about=corpus.name) for corpus, trouble in found if trouble]
        live = sum(not corpus.deleted for corpus in corpora)
        return checks or [Check(name=CORPORA, ok=True, detail=f"Up to date and searchable: {live:,}.")]

    async def _short_indexes(self, connection: Connection, corpora: list[Corpus]) -> dict[str, str]:
        """By name, each index that has fewer chunks than were written to it."""
        by_id = {corpus.id: corpus for corpus in corpora}
        before = [row for row in await rows(connection, _CHUNKS) if row[0] in by_id]
        counts, short = await self.opensearch.counts(), {}
        for row in before:
            corpus, _, generation, chunks = row
            index = index_name(by_id[corpus], generation)
            if (lacks := chunks - counts.get(index, 0)) > 0:
                short[row] = index, f"Its index lacks {lacks:,} of {chunks:,} chunks. Run `leafscar rebuild`."
        # An erasure or a rebuild may have come between the two counts.
        return dict(short[row] for row in await rows(connection, _CHUNKS) if row in short) if short else {}

    def _trouble(self, corpus: Corpus, indexes: _IndexState, obstacles: Mapping[str, str]) -> str:
        """The cause, and then the remedy. A deleted corpus matters only until its index has gone."""
        if obstacle := obstacles.get(index_name(corpus, indexes.generation or "")):
            return obstacle
        if (lag := corpus.version - indexes.version) > 0:
            waits = "It is being brought up to date if a replica is running, and its searches wait for that."
            return f"Its index lacks {lag:,} of its changes. {indexes.trouble or waits}"
        if corpus.deleted:
            return ""
        if self.embedder not in ("", corpus.embedder):
            return (
                f"It was embedded with {corpus.embedder} and not {self.embedder}, and cannot be searched wherever "
                "that one cannot be loaded too. Set that embedder again, or run `leafscar corpus reindex`."
            )
        return "" if indexes.has_vectors else "Its vectors are gone. Run `leafscar rebuild`."


def failed(name: str, error: LeafscarError | str, about: str = "") -> Check:
    """Our messages give the cause, and then the remedy."""
    cause, stop, remedy = str(error).partition(". ")
    return Check(name=name, detail=(f"{about}: " if about else "") + cause + stop.strip(), remedy=remedy)


async def _indexes_after_a_while(connection: Connection, corpora: list[Corpus]) -> dict[str, _IndexState]:
    """An index is a moment behind after each change. It lags if it has not caught up in a few seconds."""
    give_up = time.monotonic() + _INDEXING_SECONDS
    while True:
        found = {corpus: _IndexState(*state) for corpus, *state in await rows(connection, _INDEXES)}
        at_work = (
            each for each in corpora if found[each.id].version < each.version and not found[each.id].trouble
        )
        if not any(at_work) or time.monotonic() > give_up:
            return found
        await asyncio.sleep(0.1)
